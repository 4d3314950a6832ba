"""How two pass rates differ, and what may be concluded from that."""

from collections import Counter
from collections.abc import Iterable
from math import acos, copysign, cos, pi, sqrt
from statistics import NormalDist
from typing import NamedTuple

from skillyard.evals.records import Difference, Verdict

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_HALVINGS = 24


class Tally(NamedTuple):
    """One case: how many pairs of trials were graded, and how many of those each side passed."""

    pairs: int
    candidate: int
    baseline: int


def difference(tallies: Iterable[Tally]) -> Difference | None:
    """The interval is Miettinen and Nurminen's score interval, stratified by case.

    The usual interval shrinks to a point when all trials agree, which is common with few of them. An unstratified one
    takes the differences between cases for noise, and so lets a few easy cases hide one that a change has broken.
    """
    cases = Counter(tally for tally in tallies if tally.pairs)
    pairs = sum(count * tally.pairs for tally, count in cases.items())
    if not pairs:
        return None
    estimate = sum(count * (tally.candidate - tally.baseline) for tally, count in cases.items()) / pairs

    def is_plausible(true: float) -> bool:
        variance = sum(count * _variance(tally, true) for tally, count in cases.items())
        return abs(estimate - true) * pairs <= _Z * sqrt(variance)

    def bound(outside: float) -> float:
        inside = estimate
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if is_plausible(middle) else (inside, middle)
        return round(inside, 6)

    return Difference(estimate=round(estimate, 6), low=bound(-1), high=bound(1), confidence=CONFIDENCE, pairs=pairs)


def verdict(found: Difference | None) -> Verdict:
    if found is None or found.low <= 0 <= found.high:
        return "unclear"
    return "better" if found.low > 0 else "worse"


def explain(found: Difference | None) -> str:
    if found is None:
        return "No trial was graded on both sides."
    return (
        f"The candidate's pass rate differs from the baseline's by {found.estimate * 100:+.1f} points "
        f"({found.confidence:.0%} interval: {found.low * 100:+.1f} to {found.high * 100:+.1f}; "
        f"pairs of trials: {found.pairs:,})."
    )


def _variance(tally: Tally, true: float) -> float:
    """Of the case's difference in passes, if the two rates differ by `true`."""
    ours = _likeliest_rate(tally.candidate / tally.pairs, tally.baseline / tally.pairs, true)
    theirs, trials = ours - true, 2 * tally.pairs
    return max(0, ours * (1 - ours) + theirs * (1 - theirs)) * tally.pairs * trials / (trials - 1)


def _likeliest_rate(ours: float, theirs: float, true: float) -> float:
    """The candidate's maximum-likelihood rate, given the difference. It is the middle root of x³ + bx² + cx + d."""
    b = -(2 + ours + theirs + 3 * true) / 2
    c = (true**2 + 2 * true * (ours + 1) + ours + theirs) / 2
    d = -ours * true * (1 + true) / 2
    v = b**3 / 27 - b * c / 6 + d / 2
    u = copysign(sqrt(max(0, b**2 / 9 - c / 3)), v)
    cosine = min(1, v / u**3) if u else 0
    return 2 * u * cos((pi + acos(cosine)) / 3) - b / 3
