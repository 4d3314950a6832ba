"""One trial: the agent's run, then the checks, then the judge. Each step is saved, so another process can go on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from skillyard.errors import (
    Damaged,
    Forbidden,
    NotFound,
    RateLimited,
    SkillyardError,
    Unauthenticated,
    Unavailable,
)
from skillyard.evals import judge, queries
from skillyard.evals.context import EvalContext, require_budget, when_there_is_room
from skillyard.evals.planning import Package
from skillyard.evals.records import EvalError
from skillyard.evals.state import Evidence, StoredTrial
from skillyard.projects.usage import Account
from skillyard.runs.wire.request import ResponseRequest
from skillyard.runs.wire.response import Response
from skillyard.runs.wire.tool_options import ShellTool
from skillyard.sessions import events
from skillyard.sessions.events import Body, Fact
from skillyard.sessions.items import InContainer
from skillyard.sessions.skill_usage import opened_skills
from skillyard.skills.cases import FOLDER, Case
from skillyard.workspaces import calls
from skillyard.workspaces.builds import layout
from skillyard.workspaces.builds.queries import hold_builds
from skillyard.workspaces.records import Upload
from skillyard.workspaces.service import NewContainer
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.cancellation import uninterrupted

_TRIGGER_TOOL_CALLS = 5
"""A model decides early whether to open a skill, so a case that asks nothing else need not run to its end."""
_MAX_STDIN = 1_000_000


class TrialRun:
    def __init__(self, context: EvalContext, package: Package, case: Case, stored: StoredTrial) -> None:
        self._context = context
        self._deps = context.deps.runs.deps
        self._project, self._plan = context.evaluation.project, context.evaluation.plan
        self._package = package
        self._case = case
        self._state, self._evidence = stored.state, stored.evidence
        self._subject = self._plan.subject(self._state.side)

    async def run(self) -> None:
        """Raises only what is no fault of this one trial: an outage, a revoked key, or a quota."""
        try:
            if self._state.response_id is None:
                await self._start()
            work, bodies = await self._wait()
            if self._state.checks is None:
                await self._check(work, bodies)
            await self._release_container()
            judgements = await self._judge(work) if self._case.assertions else []
        except SkillyardError as error:
            if _stops_evaluation(error):
                raise
            await self._save_error(error)
        else:
            assertions = [one.passed for one in judgements]
            passed = all([*(self._state.checks or ()), *assertions]) and self._state.triggered_as_wanted is not False
            evidence = replace(self._evidence, assertions=[one.evidence for one in judgements])
            await self._save(evidence, status="passed" if passed else "failed", assertions=assertions)
        await self._release_container()

    async def _start(self) -> None:
        await self._context.deps.quotas.check_storage(self._project)
        if self._state.container_id is None:
            subject = self._subject
            locks = {subject.attached.digest: subject.lock_digest} if subject and subject.lock_digest else {}
            await self._create_container(skills=[subject.attached] if subject else [], locks=locks)
        workspace = await self._workspace()
        if self._state.status == "queued":
            placed = await workspace.place(self._uploads(self._case.files))
            await self._deps.tables.import_placed(workspace, placed)
            await self._save(status="in_progress")
        limit, evaluation = self._context.deps.settings.trial_max_tool_calls, self._context.evaluation
        request = ResponseRequest(
            model=self._plan.model,
            input=self._case.prompt,
            tools=[ShellTool(environment=InContainer(workspace.id))],
            max_tool_calls=min(limit, _TRIGGER_TOOL_CALLS) if self._case.only_triggers else limit,
            background=True,
            metadata={"evaluation": evaluation.id, "side": self._state.side},
        )

        async def begin() -> None:
            started = await self._context.respond(request, once_as=f"{evaluation.id}/{self._state.position}")
            await self._save(response_id=started.id)

        await when_there_is_room(lambda: uninterrupted(begin()))

    async def _wait(self) -> tuple[Response, list[Body]]:
        assert self._state.response_id
        stored = self._context.deps.runs.stored
        await stored.wait(self._project, self._state.response_id)
        work = await stored.get(self._project, self._state.response_id, ["events"])
        bodies = [body for event in work.events or () if (body := Fact.of(event).body)]
        for body in bodies:
            if isinstance(body, events.ResponseFinished) and body.error:
                raise SkillyardError(body.error.message, code=body.error.code)
        require_budget(work)
        if work.status == "cancelled":
            raise SkillyardError("The trial's response was cancelled.", code="trial_cancelled")
        if any(warning.code in ("command_interrupted", "command_stopped") for warning in work.warnings):
            raise _interrupted()
        return work, bodies

    async def _check(self, work: Response, bodies: Sequence[Body]) -> None:
        results = await self._run_checks(judge.answer_of(work)) if self._case.checks else []
        opened, wanted = bool(opened_skills(bodies)), self._case.should_trigger
        milliseconds = sum(one.duration_ms for one in bodies if isinstance(one, events.ModelReplied | events.ShellRan))
        await self._save(
            Evidence(checks=[_describe(result) for result in results]),
            checks=[result.outcome == calls.Exit(0) for result in results],
            opened=opened,
            triggered_as_wanted=opened == wanted if self._subject and wanted is not None else None,
            tokens=work.usage.total_tokens if work.usage else 0,
            seconds=milliseconds / 1000,
        )

    async def _run_checks(self, answer: str) -> list[calls.CommandOutput]:
        workspace = await self._workspace()
        if any(f"{FOLDER}/" in command for command in self._case.checks):
            files = self._package.cases.below(FOLDER)
            await workspace.place(self._uploads({f"{FOLDER}/{name}": path for name, path in files.items()}))
        results = []
        for command in self._case.checks:
            call = calls.ShellCall(commands=[command], stdin=answer[:_MAX_STDIN], max_output_length=judge.MAX_EVIDENCE)
            results += (await workspace.shell(call, by=Account(self._context.evaluation.key_id))).output
        if any(result.ending not in ("exited", "timed_out") for result in results):
            raise _interrupted()
        return results

    async def _judge(self, work: Response) -> list[judge.Judgement]:
        """The judge gets a copy of the files as the agent left them, with no skill and no trace of the checks."""
        case, model = self._case, self._plan.judge_model
        await self._create_container(snapshot=work.snapshot, session_id=work.session_id)
        limit = self._context.deps.settings.trial_max_tool_calls
        answer = await self._ask(judge.inspection(model, case, work, (await self._workspace()).id, limit))
        if judgements := judge.read_judgements(case, answer):
            return judgements
        if judgements := judge.read_judgements(case, await self._ask(judge.restatement(model, case, work, answer))):
            return judgements
        raise SkillyardError(
            f"The judge, {model}, did not grade every assertion with evidence. Try another `judge_model`.",
            code="judge_gave_no_grades",
        )

    async def _ask(self, request: ResponseRequest) -> str:
        try:
            return judge.answer_of(await when_there_is_room(partial(self._context.respond, request)))
        except SkillyardError as error:
            if isinstance(error, Unavailable | Unauthenticated) or error.code == "token_budget_exceeded":
                raise
            raise SkillyardError(f"The judge failed. {error.message}", code="judge_failed") from error

    async def _create_container(self, **fields: Any) -> None:
        evaluation_id = self._context.evaluation.id
        new = NewContainer(name=evaluation_id, transient=True, **fields)

        async def create() -> None:
            workspace = await self._context.create_container(new)
            await self._save(container_id=workspace.id)
            # A build that no version holds would go with this container, and be made again for the next trial.
            if builds := list(layout.folders(await workspace.loaded()).values()):
                await self._context.write(lambda db: hold_builds(db, self._project, evaluation_id, builds))

        await when_there_is_room(lambda: uninterrupted(create()))

    async def _workspace(self) -> Workspace:
        return await self._deps.workspaces.open(self._project, self._state.container_id or "")

    async def _release_container(self) -> None:
        """The session has the files. A container that stayed would hold a sandbox, and count against the quota."""
        if self._state.container_id:
            await self._context.delete_container(self._state.container_id)
            await self._save(container_id=None)

    def _uploads(self, paths: Mapping[str, str]) -> list[Upload]:
        entries = self._package.entries
        return [Upload(name=name, digest=entries[path].digest, size=entries[path].size) for name, path in paths.items()]

    async def _save_error(self, error: SkillyardError) -> None:
        """Once there is a run, the message may quote it, and so is kept with the evidence."""
        kept = EvalError(code=error.code, message=error.message)
        if self._state.response_id:
            kept = EvalError(code="trial_erased", message="The trial's session was erased before it was graded.")
            with suppress(NotFound):
                await self._deps.sessions.response(self._project, self._state.response_id)
                kept = EvalError(code=error.code, message="The message was erased with the trial's session.")
        await self._save(Evidence(error=error.message), status="error", error=kept)

    async def _save(self, evidence: Evidence | None = None, **changes: Any) -> None:
        state = replace(self._state, **changes)
        await self._context.write(lambda db: queries.save_trial(db, self._context.evaluation.id, state, evidence))
        self._state, self._evidence = state, evidence or self._evidence


def _stops_evaluation(error: SkillyardError) -> bool:
    return isinstance(error, Unavailable | Unauthenticated | Forbidden | RateLimited | Damaged)


def _interrupted() -> SkillyardError:
    return SkillyardError("A command was cut off, since its sandbox or server stopped.", code="trial_interrupted")


def _describe(result: calls.CommandOutput) -> str:
    ending = f"Exit code {result.outcome.exit_code}." if isinstance(result.outcome, calls.Exit) else "It timed out."
    return "\n".join(filter(None, (ending, result.stdout.rstrip(), result.stderr.rstrip())))
