"""From a request to a run that is ready for its first step. Nothing is changed until the request is valid."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from skillyard.errors import InvalidRequest
from skillyard.fairness import compute, in_turns
from skillyard.ids import new_id
from skillyard.models.prompt import Prompt
from skillyard.notices import Notice
from skillyard.projects.callers import Caller
from skillyard.runs.loop.recorder import Recorder
from skillyard.runs.loop.run import Run
from skillyard.runs.prepare.attachments import Attachments
from skillyard.runs.prepare.initial_events import record_initial_events
from skillyard.runs.prepare.inputs import InputReader, agent_of
from skillyard.runs.prepare.parent import Parent, add_to_session, find_parent
from skillyard.runs.prepare.runner import Runner, RunnerFactory
from skillyard.runs.prepare.validate import validate
from skillyard.runs.store.leases import RunLease
from skillyard.runs.tools.shell import local_catalogue
from skillyard.runs.wire.request import ResponseRequest
from skillyard.runs.wire.tool_options import AutoContainer
from skillyard.sessions import events
from skillyard.sessions.containers import may_hide_container
from skillyard.sessions.context import CATALOGUE
from skillyard.sessions.events import ROOT
from skillyard.sessions.items import InContainer
from skillyard.sessions.records import StoredResponse
from skillyard.workspaces.operations.skills import resolve


class Preparation:
    def __init__(self, runners: RunnerFactory, caller: Caller, request: ResponseRequest) -> None:
        self._runners = runners
        self._deps = runners.deps
        self._catalog = runners.deps.storage.catalog
        self._caller = caller
        self._request = request
        default = runners.deps.settings.store_default if caller.store_default is None else caller.store_default
        self._stores = request.stores(default)

    async def preview(self) -> Prompt:
        """What the first step would be sent, except for the workspace map. Starts nothing."""
        project = self._caller.project
        parent = await find_parent(self._catalog, project, self._request, to_write=False)
        runner = await self._runner(RunLease(id=new_id("resp"), project=project, epoch=0, background=False), parent)
        trial = await validate(runner, await self._read_input(runner, await self._reader(runner)))
        if not trial.agents[ROOT].note(CATALOGUE) and (catalogue := await self._catalogue(runner.container.wanted)):
            trial.agents[ROOT].add_note(CATALOGUE, catalogue)
        return await compute(len(trial.agents[ROOT].items), trial.prompt)

    async def open(self, lease: RunLease, *, keyed: bool) -> Runner:
        parent = await find_parent(self._catalog, lease.project, self._request, to_write=True)
        runner = await self._runner(lease, parent, keyed=keyed)
        run, reader = runner.run, await self._reader(runner)
        shown = await reader.deliver_pending_files()
        inputs = await self._read_input(runner, reader)
        named = (await validate(runner, inputs)).container_id
        earlier = parent.workspace(named) if named else None
        if not named:
            await compute(len(inputs), _warn_of_new_container, runner, inputs)
        try:
            async with self._deps.storage.blobs.pinned(run.project) as pins:
                provisioned = await runner.container.provision(earlier, reader.attachments.for_container, pins)
                await compute(len(run.past) + len(inputs), record_initial_events, run, shown, inputs, provisioned)
                await runner.open()
                await self._begin(run, parent)
        except BaseException as error:
            run.recorder.stop()
            await run.stack.aclose()
            # A commit that has begun finishes even if this task is cancelled. That response needs its container.
            if isinstance(error, Exception) or not run.recorder.acted:
                await runner.container.discard()
            raise
        return runner

    async def _runner(self, lease: RunLease, parent: Parent, *, keyed: bool = False) -> Runner:
        session_id = (parent.session.id if parent.session else new_id("sess")) if self._stores else None
        make = partial(Recorder, self._catalog, lease, session_id, parent.past, parent.head)
        runner = self._runners.make(
            self._request, await asyncio.to_thread(make) if parent.past else make(), keyed=keyed
        )
        runner.select_tools()
        return runner

    async def _reader(self, runner: Runner) -> InputReader:
        deps, project = self._deps, self._caller.project
        attachments = Attachments(project, deps.files, deps.storage, has_container=runner.container.wanted is not None)
        return await compute(len(runner.run.past), InputReader, project, deps.sessions, attachments, runner.run.past)

    async def _read_input(self, runner: Runner, reader: InputReader) -> list[events.Input]:
        """The inputs to log. Those that the client's own log holds go straight into the history."""
        request, run = self._request, runner.run
        inputs = await reader.read(request.input[:-1] if request.only_compacts else request.input)
        known = request.parent_event.items if request.parent_event else 0
        if known > len(inputs):
            raise InvalidRequest(
                f"`parent_event.items` is {known}, and `input` has only {len(inputs)} items.",
                code="invalid_value",
                param="parent_event.items",
            )
        async for replayed in in_turns(inputs[:known]):
            run.history.add(agent_of(replayed.item), replayed.item, replayed.seen)
        # The request is validated with the tools that its input loads, before that input is recorded.
        async for one in in_turns(inputs[known:]):
            run.history.load_tools(one.item)
        if run.history.loaded_tools:
            runner.select_tools()
        return inputs[known:]

    async def _catalogue(self, wanted: AutoContainer | InContainer | None) -> str:
        project = self._caller.project
        if isinstance(wanted, AutoContainer):
            async with self._deps.storage.blobs.pinned(project) as pins:
                _, _, loaded = await resolve(self._deps.skills, pins, wanted.skills or [])
                return loaded.context
        if isinstance(wanted, InContainer):
            return (await (await self._deps.workspaces.open(project, wanted.container_id)).loaded()).context
        return local_catalogue(self._request)

    async def _begin(self, run: Run, parent: Parent) -> None:
        """Start the stream, and commit the first events of a stored response."""
        session_id = run.recorder.session_id
        retention = parent.session.retention_seconds if parent.session else self._deps.sessions.retention_seconds
        if session_id:
            run.retain_session(session_id, retention)
        run.output.begin(run.response())
        await run.stream_events(past=True)
        if session_id:
            stored = StoredResponse(
                id=run.id,
                session_id=session_id,
                previous_response_id=self._request.previous_response_id,
                status="in_progress",
                created_at=int(time.time()),
                first_event=run.recorder.events[0].id,
                head=run.recorder.events[0].id,
            )
            if self._request.background:
                run.recorder.mark_acted()
            await run.recorder.commit(lambda db: add_to_session(db, self._caller, parent, stored, retention))


def _warn_of_new_container(runner: Runner, inputs: Sequence[events.Input]) -> None:
    wanted = runner.container.wanted
    if wanted and wanted.container_id is None and any(may_hide_container(one.item) for one in inputs):
        message = (
            "The earlier turns in `input` name no container, so this run has a new one, without any files that they "
            "made. To keep a container, name it in a container_reference, or go on with `previous_response_id`."
        )
        runner.run.warn(Notice(code="container_not_named", message=message))
