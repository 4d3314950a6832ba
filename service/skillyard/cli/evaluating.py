"""The commands that evaluate a skill, and the gate that other commands put before a release."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skillyard.cli.connection import with_client
from skillyard.cli.eval_objections import objection, release_objection
from skillyard.cli.output import Failure, json_option, print_json, print_table, progress, say, warn, warn_of, when
from skillyard.errors import NotFound, Unavailable

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.base import Json
    from skillyard.client.types.evals import Evaluation

F = TypeVar("F", bound=Callable[..., Any])

_FILE = click.Path(dir_okay=False, path_type=Path)


def _options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


_run_options = _options(
    click.option("--model", help="The agent under test. Default: the server's model."),
    click.option("--judge-model", help="The model that grades assertions. Default: --model."),
    click.option("--trials", type=click.IntRange(1, 20), help="How often each case runs on each side. Default: 3."),
    click.option("--cases", type=_FILE, help="A file like evals.json, in place of the skill's own cases."),
)
_report_options = _options(
    click.option(
        "--format",
        "form",
        type=click.Choice(["table", "json", "junit", "benchmark"]),
        default="table",
        help="`junit` is JUnit XML, and `benchmark` the Agent Skills guide's benchmark.json.",
    ),
    click.option("--output", type=_FILE, help="Write that format to this file, and print the table."),
    json_option,
)
gate_options = _options(
    click.option("--if-not-worse", is_flag=True, help="First evaluate it against the version that it replaces."),
    _run_options,
)


@click.command("eval")
@click.argument("target", metavar="SKILL[@VERSION]|DIR")
@click.option("--version", help='The version to evaluate. Default: "latest". With it, the argument is never a folder.')
@click.option("--baseline", help='A version, or "none" for no skill. Default: the default version, if that is another.')
@_run_options
@_report_options
@with_client
def eval_command(
    client: Client, target: str, version: str | None, form: str, output: Path | None, as_json: bool, **options: Any
) -> None:
    """Run a skill's test cases for it and for a baseline, and compare the two.

    A local folder is evaluated without being published. The command fails if the verdict is `worse`, or if too few
    trials could be graded. Ctrl-C cancels the evaluation.
    """
    local = version is None and Path(target).exists()
    if not local and (named := re.fullmatch(r"([^@/]+)@([^/]+)", target)):
        if version is not None:
            raise click.UsageError("Give either SKILL@VERSION or --version.")
        target, version = named.groups()
    try:
        evaluation = _evaluate(client, Path(target) if local else target, version or "latest", **options)
    except NotFound as error:
        if error.code == "skill_not_found" and version is None and not local:
            error.message = f"The folder '{target}' does not exist, and no skill has that id or name."
        raise
    _report(evaluation, "json" if as_json else form, output)
    if reason := objection(evaluation):
        raise Failure(reason)


@click.command("evals")
@click.argument("skill")
@click.argument("evaluation_id", metavar="[EVALUATION]", required=False)
@click.option("--cancel", is_flag=True, help="Stop it.")
@click.option("--delete", is_flag=True, help="Stop it, and erase it with its trials' sessions.")
@_report_options
@with_client
def evals_command(
    client: Client,
    skill: str,
    evaluation_id: str | None,
    cancel: bool,
    delete: bool,
    form: str,
    output: Path | None,
    as_json: bool,
) -> None:
    """List a skill's evaluations, or show, cancel or delete one."""
    form = "json" if as_json else form
    if evaluation_id is None:
        if cancel or delete or output or form not in ("table", "json"):
            raise click.UsageError("That option needs an EVALUATION.")
        _list(list(client.evals.list(skill)), form == "json")
    elif not delete:
        _report((client.evals.cancel if cancel else client.evals.get)(skill, evaluation_id), form, output)
    elif form == "json":
        print_json(client.evals.delete(skill, evaluation_id))
    else:
        say(f"Deleted {client.evals.delete(skill, evaluation_id).id}.")


def gate(client: Client, skill: str, version: str, replaced: str | None, *, if_not_worse: bool, **options: Any) -> str:
    """The version to release. After an evaluation that is a number, since `latest` may have moved meanwhile."""
    if not if_not_worse:
        if given := [name for name, value in options.items() if value is not None]:
            raise click.UsageError(f"--{given[0].replace('_', '-')} needs --if-not-worse.")
        return version
    number = client.skills.version(skill, version).version
    if number != replaced:
        evaluation = _evaluate(client, skill, number, baseline=replaced or "none", **options)
        with redirect_stdout(sys.stderr):
            _report(evaluation, "table", None)
        if reason := release_objection(evaluation):
            raise Failure(f"Version {number} was not released. {reason}")
    return number


def _evaluate(client: Client, skill: str | Path, version: str, *, cases: Path | None, **options: Any) -> Evaluation:
    from skillyard.cli.eval_reports import name_of

    started = client.evals.start(skill, version, cases=_read_cases(cases) if cases else None, **options)
    warn_of(started.warnings)
    total, sides = started.progress.total, f"{name_of(started.candidate)} against {name_of(started.baseline)}"
    say(f"Evaluating {started.name}, {sides}, in {total:,} trials: {started.id}", err=True)
    try:
        with progress() as bars:
            bar = bars.add_task("Trials", total=total)

            def advance(now: Evaluation) -> None:
                if bars.disable and now.progress.done > bars.tasks[bar].completed:
                    say(f"{now.progress.done:,} of {total:,} trials done", err=True)
                bars.update(bar, completed=now.progress.done)

            return client.evals.wait(started, on_progress=advance)
    except KeyboardInterrupt:
        client.evals.cancel(started.skill_id or started.name, started.id)
        say(f"Cancelled {started.id}.", err=True)
        raise
    except Unavailable:
        warn(f"The evaluation was not cancelled. See it later with: skillyard skills evals {started.name} {started.id}")
        raise


def _read_cases(path: Path) -> list[Json]:
    import msgspec

    from skillyard.skills import cases

    cases.check_size(str(path), path.stat().st_size)
    file = cases.parse(str(path), path.read_bytes())
    for notice in file.warnings:
        warn(notice.message)
    return [msgspec.to_builtins(case) for case in file.cases]


def _report(evaluation: Evaluation, form: str, output: Path | None) -> None:
    from skillyard.cli import eval_reports

    if output:
        _report(evaluation, "table", None)
        with output.open("w", encoding="utf-8") as file, redirect_stdout(file):
            _report(evaluation, form, None)
    elif form == "table":
        eval_reports.print_report(evaluation)
    elif form == "junit":
        click.echo(eval_reports.junit(evaluation))
    else:
        print_json(evaluation if form == "json" else eval_reports.benchmark(evaluation))


def _list(evaluations: list[Evaluation], as_json: bool) -> None:
    from skillyard.cli.eval_reports import name_of

    if as_json:
        print_json(evaluations)
        return
    rows = [
        [one.id, when(one.created_at), name_of(one.candidate), name_of(one.baseline), one.verdict or one.status]
        for one in evaluations
    ]
    print_table(["ID", "STARTED", "CANDIDATE", "BASELINE", "RESULT"], rows)
