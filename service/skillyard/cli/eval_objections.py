"""Why an evaluation fails a command, or holds back a release."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skillyard.client.types.evals import Evaluation

_PAIRS_TO_TELL = 3  # With fewer, the verdict is `unclear` even for a case that always fails.


def objection(evaluation: Evaluation) -> str | None:
    if evaluation.status != "completed":
        return evaluation.error.message if evaluation.error else f"The evaluation's status is `{evaluation.status}`."
    return "The candidate is worse than the baseline." if evaluation.verdict == "worse" else None


def release_objection(evaluation: Evaluation) -> str | None:
    """A broken case must not pass for `unclear` because few of its trials were run, or graded."""
    if (reason := objection(evaluation)) or evaluation.verdict != "unclear":
        return reason
    for case in evaluation.cases:
        pairs = [
            (ours.status, theirs.status)
            for ours, theirs in zip(case.candidate, case.baseline, strict=False)
            if ours.graded and theirs.graded
        ]
        if set(pairs) == {("failed", "passed")} and len(pairs) < _PAIRS_TO_TELL:
            return (
                f"Case {case.id} passed only with the baseline, and too few of its trials were graded to rule out "
                f"chance. That takes --trials {_PAIRS_TO_TELL} or more, without errors."
            )
    return None
