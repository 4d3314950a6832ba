"""How two pass rates differ, and what may be concluded from that."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import NormalDist

from skillyard.evals.records import Difference, Verdict

CONFIDENCE = 0.95
MIN_PAIRS = 3
"""With two, the interval would call equal skills different one time in eight."""
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


def difference(pairs: Sequence[tuple[bool, bool]]) -> Difference | None:
    """Each pair says whether a trial passed for the candidate and for the baseline.

    The interval is method 10 of Newcombe (1998), Statistics in Medicine 17, 873-890. Unlike the usual one, it does
    not shrink to a point when all trials agree, which is common with few of them.
    """
    if not pairs:
        return None
    ours, theirs = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    (our_low, our_high), (their_low, their_high) = _wilson(ours, len(pairs)), _wilson(theirs, len(pairs))
    return Difference(
        estimate=round(ours - theirs, 4),
        low=round(ours - theirs - hypot(ours - our_low, their_high - theirs), 4),
        high=round(ours - theirs + hypot(our_high - ours, theirs - their_low), 4),
        confidence=CONFIDENCE,
        pairs=len(pairs),
    )


def verdict(found: Difference | None) -> Verdict:
    if found is None or found.pairs < MIN_PAIRS or found.low <= 0 <= found.high:
        return "unclear"
    return "better" if found.low > 0 else "worse"


def explain(found: Difference | None) -> str:
    if found is None:
        return "No trial was graded on both sides."
    too_few = f" A verdict needs at least {MIN_PAIRS} pairs." if found.pairs < MIN_PAIRS else ""
    return (
        f"The candidate's pass rate differs from the baseline's by {found.estimate * 100:+.0f} points "
        f"({found.confidence:.0%} interval: {found.low * 100:+.0f} to {found.high * 100:+.0f}; "
        f"pairs of trials: {found.pairs:,}).{too_few}"
    )


def _wilson(rate: float, count: int) -> tuple[float, float]:
    centre = rate + _Z**2 / (2 * count)
    spread = _Z * sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    scale = 1 + _Z**2 / count
    return (centre - spread) / scale, (centre + spread) / scale
