"""From a request to a run that is ready for its first step. Refusals come before side effects."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from skillyard.errors import Conflict, InvalidRequest, NotFound
from skillyard.files.files import Files
from skillyard.ids import new_id
from skillyard.models.prompt import Prompt
from skillyard.models.routing import Models
from skillyard.projects.callers import Caller
from skillyard.runs.attachments import Attachments
from skillyard.runs.claims import Claim
from skillyard.runs.computer import Computer, Furnished
from skillyard.runs.feed import Feed
from skillyard.runs.intake import Intake, agent_of
from skillyard.runs.output import Output
from skillyard.runs.recorder import Recorder
from skillyard.runs.request import ResponseRequest
from skillyard.runs.run import Run, ToolFactory
from skillyard.runs.settings import RunSettings
from skillyard.runs.shell import EMPTY_MAP, local_catalogue
from skillyard.runs.tool_options import AutoContainer, LocalEnvironment, ShellTool
from skillyard.runs.toolbox import equip, root_agent
from skillyard.runs.tools import HostedTool
from skillyard.sessions import events, ledger
from skillyard.sessions.context import CATALOGUE, WORKSPACE_MAP, Context, is_system
from skillyard.sessions.events import ROOT, Fact
from skillyard.sessions.history import History
from skillyard.sessions.items import FunctionCall, FunctionOutput, InContainer, Message
from skillyard.sessions.records import Session, StoredResponse
from skillyard.sessions.sessions import Sessions
from skillyard.storage.storage import Storage
from skillyard.workspaces.tables.tables import Tables
from skillyard.workspaces.workspaces import Workspaces


class Services(Struct, frozen=True, kw_only=True):
    """What runs are made with."""

    settings: RunSettings
    storage: Storage
    files: Files
    workspaces: Workspaces
    tables: Tables
    models: Models
    sessions: Sessions
    factories: list[ToolFactory]

    def run(self, request: ResponseRequest, recorder: Recorder, feed: Feed | None, next_index: int = 0) -> Run:
        names_agents = bool(request.multi_agent and request.multi_agent.enabled)
        output = Output(feed, names_agents=names_agents, next_index=next_index)
        if feed and request.background:
            recorder.store_frames(feed)
        return Run(request, recorder, output, self.models, self.settings)

    def equip(self, run: Run) -> Computer:
        computer = Computer(run, self.workspaces, self.tables, self.files)
        equip(run, computer, self.factories)
        return computer


class _Origin(Struct, frozen=True):
    """Where a response goes on from."""

    session: Session | None
    head: str | None
    past: list[Fact]


class Opening:
    def __init__(self, services: Services, caller: Caller, request: ResponseRequest) -> None:
        self._services = services
        self._caller = caller
        self._request = request
        self._stores = request.stores(services.settings.store_default)
        self._environment = request.shell.environment if request.shell else None

    async def preview(self) -> Prompt:
        """What the first step would be sent, but for what only a container can tell. Changes nothing."""
        claim = Claim(id=new_id("resp"), project=self._caller.project, epoch=0, background=False)
        run = await self._run(claim, await self._origin(continuing=False))
        self._services.equip(run)
        inputs = await self._read_input(run, self._attachments())
        return self._rehearse(run, inputs).prompt()

    async def open(self, claim: Claim) -> Run:
        origin = await self._origin(continuing=True)
        run = await self._run(claim, origin)
        computer, attachments = self._services.equip(run), self._attachments()
        inputs = await self._read_input(run, attachments)
        rehearsal = self._rehearse(run, inputs)
        _refuse_unanswered(run, rehearsal)
        try:
            async with self._services.storage.blobs.pinned(run.project) as pins:
                furnished = None
                if isinstance(self._environment, AutoContainer | InContainer):
                    earlier = await self._earlier_container(origin, rehearsal)
                    furnished = await computer.furnish(self._environment, earlier, attachments.for_container, pins)
                self._record(run, inputs, furnished)
                for tool in run.hosted:
                    await tool.open()
                await self._announce(run, origin)
        except BaseException:
            run.recorder.stop()
            await run.stack.aclose()
            await computer.discard()
            raise
        return run

    async def _origin(self, *, continuing: bool) -> _Origin:
        request, project = self._request, self._caller.project

        def read(db: sa.Connection) -> _Origin:
            if request.conversation_id is not None:
                session = ledger.conversation(db, project, request.conversation_id)
                if continuing:
                    ledger.require_idle(db, session.id)
                head = session.head
            else:
                previous = _previous(db, project, request.previous_response_id or "")
                session, head = ledger.session(db, project, previous.session_id), previous.head
            return _Origin(session, head, ledger.history(db, project, session.id, head))

        if request.conversation is None and request.previous_response_id is None:
            return _Origin(None, request.parent_event.hash if request.parent_event else None, [])
        return await self._services.storage.catalog.read(read)

    async def _run(self, claim: Claim, origin: _Origin) -> Run:
        session_id = (origin.session.id if origin.session else new_id("sess")) if self._stores else None
        make = partial(Recorder, self._services.storage.catalog, claim, session_id, origin.past, origin.head)
        recorder = await asyncio.to_thread(make) if origin.past else make()
        return self._services.run(self._request, recorder, Feed() if self._request.stream else None)

    def _attachments(self) -> Attachments:
        hosted = isinstance(self._environment, AutoContainer | InContainer)
        return Attachments(self._caller.project, self._services.files, self._services.storage, has_container=hosted)

    async def _read_input(self, run: Run, attachments: Attachments) -> list[events.Input]:
        """The inputs to log. Those that the client's own log holds go straight into the history."""
        request = self._request
        intake = Intake(run.project, self._services.sessions, attachments, run.recorder.past)
        inputs = await intake.read(request.input[:-1] if request.only_compacts else request.input)
        known = request.parent_event.items if request.parent_event else 0
        if known > len(inputs):
            raise InvalidRequest(
                f"`parent_event.items` is {known}, and `input` has only {len(inputs)} items.",
                code="invalid_value",
                param="parent_event.items",
            )
        for replayed in inputs[:known]:
            run.history.add(agent_of(replayed.item), replayed.item, replayed.seen)
        return inputs[known:]

    def _rehearse(self, run: Run, inputs: Sequence[events.Input]) -> History:
        """Try the inputs on a copy of the history, and the result on the model."""
        rehearsal = History()
        rehearsal.instructions, rehearsal.container_id = self._request.instructions, run.history.container_id
        context = rehearsal.agents[ROOT]
        context.items, context.configured = list(run.history.agents[ROOT].items), root_agent(run).configuration
        for given in inputs:
            if agent_of(given.item) == ROOT:
                _refuse_stray(given, context)
                rehearsal.add(ROOT, given.item, given.seen)
        if not context.items:
            raise InvalidRequest("Give the model some `input`.", code="missing_field", param="input")
        first = events.ModelCalled(
            model=run.model.name,
            issuer=run.model.issuer,
            tool_choice=root_agent(run).first_choice,
            max_output_tokens=self._request.max_output_tokens,
        )
        run.model.check(rehearsal.prompt(ROOT, first))
        return rehearsal

    async def _earlier_container(self, origin: _Origin, rehearsal: History) -> str | None:
        """An imported log names the containers of its first home, which may be this server. It gets only its own."""
        session, earlier = origin.session, rehearsal.container_id
        if session and session.imported and earlier:
            own = [one.id for one in await self._services.workspaces.of_session(self._caller.project, session.id)]
            return earlier if earlier in own or not own else own[0]
        return earlier

    def _record(self, run: Run, inputs: Sequence[events.Input], furnished: Furnished | None) -> None:
        request = self._request
        tools = [
            replace(tool, environment=InContainer(furnished.opened.container_id))
            if furnished and isinstance(tool, ShellTool)
            else tool
            for tool in request.tools
        ]
        logged = replace(
            request, input=request.input[-1:] if request.only_compacts else [], instructions=None, tools=tools
        )
        started = events.ResponseStarted(
            response_id=run.id,
            created_at=int(time.time()),
            model=run.model.name,
            instructions=request.instructions,
            request=msgspec.to_builtins(logged),
        )
        run.record(ROOT, started)
        if request.parent_event:
            digest = run.history.agents[ROOT].digest()
            run.record(ROOT, events.Replayed(items=request.parent_event.items, digest=digest))

        # The catalogue goes first and what changes goes last, so that a replayed history keeps the longest prefix.
        requests = [at for at, one in enumerate(inputs) if isinstance(one.item, Message) and one.item.role == "user"]
        first = next((at for at, one in enumerate(inputs) if not is_system(one.item)), len(inputs))
        last = requests[-1] if requests else len(inputs)
        if run.history.agents[ROOT].unanswered():
            first = last
        for at in range(len(inputs) + 1):
            if at == first:
                self._note_catalogue(run, inputs[at:], furnished)
            if at == last and furnished:
                _note_workspace(run, furnished)
            if at < len(inputs):
                run.record(agent_of(inputs[at].item), inputs[at])
        if furnished:
            run.record(ROOT, furnished.opened)

    def _note_catalogue(self, run: Run, coming: Sequence[events.Input], furnished: Furnished | None) -> None:
        local = isinstance(self._environment, LocalEnvironment) and self._environment.skills
        text = furnished.catalogue if furnished else local_catalogue(local or [])
        if any(isinstance(one.item, Message) and one.item.text == text for one in coming):
            return
        if text or (furnished and run.history.agents[ROOT].note(CATALOGUE)):
            run.note(ROOT, CATALOGUE, text or "No skills are installed now.")

    async def _announce(self, run: Run, origin: _Origin) -> None:
        session_id, request, caller = run.recorder.session_id, self._request, self._caller
        retention = origin.session.retention_seconds if origin.session else self._services.sessions.retention_seconds
        if session_id:
            run.keep(session_id, retention)
        run.output.begin(run.response())
        run.stream_events(past=True)
        if not session_id:
            return
        stored = StoredResponse(
            id=run.id,
            session_id=session_id,
            previous_response_id=request.previous_response_id,
            status="in_progress",
            created_at=int(time.time()),
            first_event=run.recorder.events[0].id,
            head=run.recorder.events[0].id,
        )

        def enter(db: sa.Connection) -> None:
            if origin.session is None:
                ledger.create(db, caller.project, session_id, caller.key_id, retention)
            elif request.conversation is None:
                ledger.lock(db, caller.project, session_id)
            elif ledger.lock_idle(db, caller.project, session_id).head != origin.head:
                raise Conflict(f"{session_id} changed as this response began. Try again.", code="conversation_locked")
            ledger.touch(db, session_id)
            ledger.add_response(db, caller.project, stored)

        run.recorder.acted = request.background
        await run.recorder.commit(enter)


def _previous(db: sa.Connection, project: str, id: str) -> StoredResponse:
    previous = ledger.response(db, project, id)
    if previous is None:
        raise NotFound(
            f"No stored response has the id {id!r}. Responses are not stored unless you ask: send `store: true` with "
            "the first request (or start the server with SKILLYARD_STORE_DEFAULT=true), or send the earlier items as "
            "`input` in place of `previous_response_id`.",
            code="previous_response_not_found",
            param="previous_response_id",
        )
    if previous.running:
        raise Conflict(
            f"The response {id} is still running. Wait for it, or cancel it.",
            code="response_running",
            param="previous_response_id",
        )
    return previous


def _refuse_stray(given: events.Input, context: Context) -> None:
    result = (given.seen or [given.item])[0]
    if isinstance(result, FunctionOutput) and not any(
        isinstance(item, FunctionCall) and item.call_id == result.call_id for item in reversed(context.items)
    ):
        raise InvalidRequest(
            f"No tool call found for the output with call_id {result.call_id!r}.", code="unknown_call", param="input"
        )


def _refuse_unanswered(run: Run, rehearsal: History) -> None:
    """A call of ours that has no result was cut off, and the model is told so. The client must answer its own."""
    clients = {one.name for tool in run.tools if not isinstance(tool, HostedTool) for one in tool.definitions}
    for call in rehearsal.agents[ROOT].unanswered():
        if call.name in clients:
            raise InvalidRequest(
                f"No tool output found for the call {call.call_id!r} of {call.name}.",
                code="missing_tool_output",
                param="input",
            )


def _note_workspace(run: Run, furnished: Furnished) -> None:
    if furnished.changes:
        run.record(ROOT, events.Note(topic="changes", text=furnished.changes))
    if furnished.map or run.history.agents[ROOT].note(WORKSPACE_MAP):
        run.note(ROOT, WORKSPACE_MAP, furnished.map or EMPTY_MAP)
