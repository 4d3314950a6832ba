"""The Evaluation object. It is never stored: it is computed from the evaluation's trials."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean

from msgspec.structs import replace

from skillyard.evals.records import CaseResult, EvalError, Evaluation, Grade, Progress, Side, SideName, Trial
from skillyard.evals.state import Plan, StoredEvaluation, StoredTrial, TrialState
from skillyard.evals.verdict import Tally, difference, explain, verdict
from skillyard.skills.cases import Case


def summary(stored: StoredEvaluation, states: Sequence[TrialState]) -> Evaluation:
    plan = stored.plan
    completed = stored.status == "completed"
    found = difference(_tallies(states)) if completed or stored.status == "failed" else None
    return Evaluation(
        id=stored.id,
        created_at=stored.created_at,
        finished_at=stored.finished_at,
        created_by=stored.key_id,
        skill_id=stored.skill_id,
        name=stored.skill_name,
        status=stored.status,
        error=stored.error,
        model=plan.model,
        judge_model=plan.judge_model,
        trials=plan.trials,
        progress=Progress(done=sum(one.graded or one.status == "error" for one in states), total=len(states)),
        candidate=_side(plan, "candidate", states),
        baseline=_side(plan, "baseline", states),
        verdict=verdict(found) if completed else None,
        difference=found,
        explanation=explain(found) if completed else None,
        cases=[],
        warnings=plan.warnings,
    )


def in_full(stored: StoredEvaluation, cases: Sequence[Case], trials: Sequence[StoredTrial]) -> Evaluation:
    results = [
        CaseResult(
            id=case.id,
            name=case.name,
            prompt=case.prompt,
            expected_output=case.expected_output,
            candidate=[],
            baseline=[],
        )
        for case in cases
    ]
    for one in trials:
        result = results[one.state.case]
        side = result.candidate if one.state.side == "candidate" else result.baseline
        side.append(_trial(cases[one.state.case], one))
    return replace(summary(stored, [one.state for one in trials]), cases=results)


def too_few_graded(cases: Sequence[Case], states: Sequence[TrialState]) -> EvalError | None:
    """Why these finished trials allow no verdict. Without this, an outage would pass for `unclear`."""
    errors = [one.error.code for one in states if one.error]
    ungraded = {(one.case, one.side) for one in states} - {(one.case, one.side) for one in states if one.graded}
    if 2 * len(errors) > len(states):
        reason = f"{len(errors):,} of {len(states):,} trials ended in an error"
    elif ungraded:
        case, side = min(ungraded)
        reason = f"Case {cases[case].id} could not be graded, since each of the {side}'s trials ended in an error"
    else:
        return None
    message = f"{reason} ({', '.join(sorted(set(errors)))}). Each trial's `error` has its cause."
    return EvalError(code="too_few_trials_graded", message=message)


def _tallies(states: Sequence[TrialState]) -> list[Tally]:
    """A trial counts only with its partner, or errors on one side would leave the sides with different cases."""
    passed = {(one.case, one.number, one.side): one.status == "passed" for one in states if one.graded}
    pairs: defaultdict[int, list[tuple[bool, bool]]] = defaultdict(list)
    for (case, number, side), outcome in passed.items():
        if side == "candidate" and (case, number, "baseline") in passed:
            pairs[case].append((outcome, passed[case, number, "baseline"]))
    return [Tally(len(own), *map(sum, zip(*own, strict=True))) for own in pairs.values()]


def _side(plan: Plan, name: SideName, states: Sequence[TrialState]) -> Side:
    subject, own = plan.subject(name), [one for one in states if one.side == name]
    graded, counts = [one for one in own if one.graded], Counter(one.status for one in own)
    return Side(
        version=subject.version if subject else None,
        digest=subject.digest if subject else None,
        passed=counts["passed"],
        failed=counts["failed"],
        errors=counts["error"],
        pass_rate=_mean([one.status == "passed" for one in graded]),
        opened_rate=_mean([bool(one.opened) for one in graded]),
        tokens=_mean([one.tokens or 0 for one in graded]),
        seconds=_mean([one.seconds or 0 for one in graded]),
    )


def _mean(values: Sequence[float]) -> float | None:
    return round(fmean(values), 4) if values else None


def _trial(case: Case, stored: StoredTrial) -> Trial:
    state, error = stored.state, stored.state.error
    return Trial(
        number=state.number,
        status=state.status,
        session_id=stored.session_id,
        response_id=state.response_id if stored.session_id else None,
        erased=state.response_id is not None and stored.session_id is None,
        opened=state.opened,
        tokens=state.tokens,
        seconds=state.seconds,
        grades=_grades(case, stored) if state.graded else [],
        error=replace(error, message=stored.evidence.error or error.message) if error else None,
    )


def _grades(case: Case, stored: StoredTrial) -> list[Grade]:
    state, evidence = stored.state, stored.evidence
    grades = []
    if state.triggered_as_wanted is not None:
        grades.append(
            Grade(
                kind="trigger",
                text=f"The model should {'open' if case.should_trigger else 'not open'} the skill.",
                passed=state.triggered_as_wanted,
                evidence="It opened the skill." if state.opened else "It did not open the skill.",
                model_labelled=False,
            )
        )
    grades += [
        Grade(kind="check", text=text, passed=bool(passed), evidence=shown, model_labelled=False)
        for text, passed, shown in zip_longest(case.checks, state.checks or (), evidence.checks)
    ]
    grades += [
        Grade(kind="assertion", text=text, passed=bool(passed), evidence=shown, model_labelled=True)
        for text, passed, shown in zip_longest(case.assertions, state.assertions, evidence.assertions)
    ]
    return grades
