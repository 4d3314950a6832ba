"""An evaluation as a table, as JUnit XML and as the Agent Skills guide's benchmark.json."""

from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean, stdev
from typing import Any
from xml.etree import ElementTree

from skillyard.cli.eval_objections import objection
from skillyard.cli.output import plain, print_table, say
from skillyard.client.types.base import Json
from skillyard.client.types.evals import Case, Evaluation, Grade, Side, Trial

_COLOURS = {"better": "green", "worse": "red"}
_MAX_TITLE = 100
_MEASURES = ("pass_rate", "time_seconds", "tokens")


def name_of(side: Side) -> str:
    return f"version {side.version}" if side.version else "unpublished" if side.digest else "no skill"


def title_of(case: Case) -> str:
    title = " ".join((case.name or case.prompt).split())
    return f"{case.id}. {title[:_MAX_TITLE]}{'…' if len(title) > _MAX_TITLE else ''}"


def print_report(evaluation: Evaluation) -> None:
    rows = [[_tally(case.candidate), _tally(case.baseline), title_of(case)] for case in evaluation.cases]
    print_table(["CANDIDATE", "BASELINE", "CASE"], rows)
    for case in evaluation.cases:
        _print_faults(case)
    say()
    print_table(
        ["SIDE", "SKILL", "PASSED", "OPENED", "TOKENS", "SECONDS", "ERRORS"],
        [_side_row("candidate", evaluation.candidate), _side_row("baseline", evaluation.baseline)],
    )
    say()
    if any(grade.model_labelled for case in evaluation.cases for grade in _grades(case)):
        say(f"The assertions' grades are model-labelled, by {evaluation.judge_model}.")
    if evaluation.verdict:
        say(f"Verdict: {evaluation.verdict}. {evaluation.explanation}", fg=_COLOURS.get(evaluation.verdict))
    else:
        say(f"Status: {evaluation.status}. {evaluation.error.message if evaluation.error else ''}".strip())


def _tally(trials: Sequence[Trial]) -> str:
    statuses = [trial.status for trial in trials]
    tally = f"{statuses.count('passed')}/{sum(trial.graded for trial in trials)}" if trials else "-"
    return f"{tally} (errors: {statuses.count('error')})" if "error" in statuses else tally


def _side_row(label: str, side: Side) -> list[object]:
    figures = [(side.pass_rate, ".0%"), (side.opened_rate, ".0%"), (side.tokens, ",.0f"), (side.seconds, ".1f")]
    return [label, name_of(side), *("-" if one is None else format(one, spec) for one, spec in figures), side.errors]


def _print_faults(case: Case) -> None:
    """One example of each: the candidate's failure, and an error on either side."""
    failures = (trial for trial in case.candidate if trial.status == "failed")
    failed = min(failures, key=lambda trial: trial.session_id is None, default=None)  # An erased one has no evidence.
    broken = next((trial for trial in (*case.candidate, *case.baseline) if trial.error), None)
    for trial in filter(None, (failed, broken)):
        say(f"\nCase {case.id}, trial {trial.number}: {trial.status} {trial.session_id or ''}".rstrip(), fg="yellow")
        for line in _faults(trial).splitlines():
            say(f"  {line}")


def _faults(trial: Trial) -> str:
    if trial.error:
        return trial.error.message
    return "\n".join(f"{_label(grade)}\n{grade.evidence or ''}".strip() for grade in trial.grades if not grade.passed)


def _label(grade: Grade) -> str:
    return f"{grade.kind}{' (model-labelled)' if grade.model_labelled else ''}: {grade.text}"


def _grades(case: Case) -> list[Grade]:
    return [grade for trial in (*case.candidate, *case.baseline) for grade in trial.grades]


def junit(evaluation: Evaluation) -> str:
    """A test for each of the candidate's trials, and one for the verdict. The baseline's failures are not faults."""

    def add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag, {name: _xml(str(value)) for name, value in attributes.items()})
        element.text = _xml(text)
        return element

    root = ElementTree.Element("testsuites")
    suite = add(root, "testsuite", name=evaluation.name)
    for case in evaluation.cases:
        for trial in case.candidate:
            name = f"{title_of(case)} [trial {trial.number}]"
            test = add(suite, "testcase", classname=evaluation.name, name=name, time=trial.seconds or 0)
            if trial.status != "passed":
                tag, faults = {"failed": "failure", "error": "error"}.get(trial.status, "skipped"), _faults(trial)
                add(test, tag, faults, message=faults.partition("\n")[0] or trial.status)
            add(test, "system-out", trial.session_id or "")
    test = add(suite, "testcase", classname=evaluation.name, name=f"not worse than {name_of(evaluation.baseline)}")
    if evaluation.verdict == "worse":
        add(test, "failure", message=evaluation.explanation)
    elif reason := objection(evaluation):
        add(test, "error", message=reason)
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(len(list(suite.iter(tag)))) for name, tag in counted.items()}
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode")


def _xml(text: str) -> str:
    """XML 1.0 cannot hold control characters, nor these two."""
    return plain(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def benchmark(evaluation: Evaluation) -> Json:
    """As in the guide, a run's `pass_rate` is the share of its grades that passed. Errors are left out."""
    theirs = "old_skill" if evaluation.baseline.digest else "without_skill"
    runs = [
        _run(case, configuration, trial)
        for case in evaluation.cases
        for configuration, trials in (("with_skill", case.candidate), (theirs, case.baseline))
        for trial in trials
        if trial.graded
    ]
    summary: dict[str, Any] = {}
    for name in ("with_skill", theirs):
        if results := [run["result"] for run in runs if run["configuration"] == name]:
            summary[name] = {measure: _spread([result[measure] for result in results]) for measure in _MEASURES}
    if len(summary) == 2:
        ours, other = summary.values()
        summary["delta"] = {measure: round(ours[measure]["mean"] - other[measure]["mean"], 4) for measure in _MEASURES}
    return {
        "metadata": {
            "skill_name": evaluation.name,
            "executor_model": evaluation.model,
            "analyzer_model": evaluation.judge_model,
            "timestamp": f"{datetime.fromtimestamp(evaluation.created_at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "evals_run": [case.id for case in evaluation.cases],
            "runs_per_configuration": evaluation.trials,
        },
        "runs": runs,
        "run_summary": summary,
        "notes": [f"Verdict: {evaluation.verdict}. {evaluation.explanation}"] if evaluation.verdict else [],
    }


def _run(case: Case, configuration: str, trial: Trial) -> Json:
    passed, total = sum(grade.passed for grade in trial.grades), len(trial.grades)
    return {
        "eval_id": case.id,
        "eval_name": case.name or title_of(case),
        "configuration": configuration,
        "run_number": trial.number,
        "result": {
            "pass_rate": round(passed / total, 4),
            "passed": passed,
            "failed": total - passed,
            "total": total,
            "time_seconds": trial.seconds,
            "tokens": trial.tokens,
        },
        "expectations": trial.grades,
    }


def _spread(values: Sequence[float]) -> Json:
    deviation = stdev(values) if len(values) > 1 else 0
    return {"mean": round(fmean(values), 4), "stddev": round(deviation, 4), "min": min(values), "max": max(values)}
