"""Starting, repeating and cancelling responses."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from skillyard.errors import Conflict, InvalidRequest, SkillyardError
from skillyard.fairness import compute
from skillyard.ids import new_id
from skillyard.models import tokens
from skillyard.projects.callers import Caller
from skillyard.projects.erasures import Erasures, Mark
from skillyard.projects.retries import Attempt, ResultCache
from skillyard.runs.dependencies import Dependencies
from skillyard.runs.prepare.prepare import Preparation
from skillyard.runs.prepare.runner import RunnerFactory
from skillyard.runs.scheduler.scheduler import Scheduler
from skillyard.runs.scheduler.task import RunTask
from skillyard.runs.store.leases import RunLease, RunLeases
from skillyard.runs.stored import StoredResponses
from skillyard.runs.tools.mcp.endpoint import encrypt_servers
from skillyard.runs.wire.feed import Frame
from skillyard.runs.wire.output import as_stream
from skillyard.runs.wire.request import CompactionTrigger, CompactRequest, ContextManagement, ResponseRequest
from skillyard.runs.wire.response import Response, ResponseUsage
from skillyard.sessions.items import Item, user_message

_SUCCEEDED = ("completed", "incomplete")
_POLL_SECONDS = 0.1


class CompactedResponse(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["response.compaction"] = "response.compaction"
    created_at: int
    output: list[Item]
    usage: ResponseUsage


class InputTokens(Struct, frozen=True, kw_only=True):
    object: Literal["response.input_tokens"] = "response.input_tokens"
    input_tokens: int


class Runs:
    def __init__(self, deps: Dependencies) -> None:
        self.deps = deps
        self.leases = RunLeases(deps.storage.catalog, deps.settings)
        self._runners = RunnerFactory(deps)
        self.scheduler = Scheduler(self._runners, self.leases)
        self.stored = StoredResponses(deps.storage.catalog, deps.workspaces)
        self.results: ResultCache[Response] = ResultCache(
            Erasures(deps.storage.catalog), max_bytes=16 << 20, seconds=600
        )
        """Unstored responses that an Idempotency-Key may ask for again."""

    async def respond(
        self, caller: Caller, request: ResponseRequest, attempt: Attempt, *, sends_webhooks: bool = True
    ) -> Response:
        """A background response as it starts, or any other as it ends. Cancelling this ends a foreground run."""
        started = await self._start(caller, request, attempt, sends_webhooks=sends_webhooks)
        if isinstance(started, Response):
            return started
        if request.background:
            return started.run.response()
        try:
            response = await asyncio.shield(started.ended)
        finally:
            started.stop()
        if started.error:
            raise _with_consequences(started.error, started)
        assert response
        return response

    async def stream(self, caller: Caller, request: ResponseRequest, attempt: Attempt) -> AsyncGenerator[Frame]:
        """Refusals are raised here. Closing the generator ends a foreground run."""
        started = await self._start(caller, request, attempt)
        if request.background:
            return await self.stored.stream(
                caller.project, started.run.id if isinstance(started, RunTask) else started.id
            )
        return _follow(started)

    async def compact(self, caller: Caller, wanted: CompactRequest, attempt: Attempt) -> CompactedResponse:
        given = [user_message(wanted.input)] if isinstance(wanted.input, str) else wanted.input
        request = ResponseRequest(
            model=wanted.model,
            input=[*given, CompactionTrigger()],
            previous_response_id=wanted.previous_response_id,
            context_management=[ContextManagement(type="compaction", instructions=wanted.instructions)],
            store=False,
        )
        response = await self.respond(caller, request, attempt)
        assert response.usage
        return CompactedResponse(
            id=response.id, created_at=response.created_at, output=response.output, usage=response.usage
        )

    async def count_tokens(self, caller: Caller, request: ResponseRequest) -> InputTokens:
        prompt = await Preparation(self._runners, caller, request).preview()
        return InputTokens(input_tokens=await compute(len(prompt.messages), tokens.estimate, prompt))

    async def cancel(self, project: str, id: str) -> Response:
        if not (await self.stored.get(project, id)).background:
            raise InvalidRequest(
                "Only a background response can be cancelled. To end another, close its connection.",
                code="not_background",
            )
        await self.halt(project, id)
        return await self.stored.get(project, id)

    async def halt(self, project: str, id: str) -> None:
        """End a stored response on whichever replica has it, and wait for that."""
        if (await self.deps.sessions.response(project, id)).running:
            await self.leases.ask_to_cancel(id)
            if task := self.scheduler.running.get(id):
                task.stop()
                await asyncio.wait([task.ended])
            await self.stored.wait(project, id)

    async def commit_recorded(self, project: str, session_id: str) -> None:
        """Runs commit their events after a short delay. This ends it for the session's runs in this process."""
        for task in list(self.scheduler.running.values()):
            if (task.run.project, task.run.recorder.session_id) == (project, session_id):
                await task.run.recorder.catch_up()

    async def _start(
        self, caller: Caller, request: ResponseRequest, attempt: Attempt, *, sends_webhooks: bool = True
    ) -> RunTask | Response:
        preparation = Preparation(self._runners, caller, request)
        id = new_id("resp")
        credentials = encrypt_servers(request.mcp_servers, self.deps.cipher, id) if request.background else None
        lease = RunLease(
            id=id,
            project=caller.project,
            key_id=caller.key_id,
            epoch=1,
            background=request.background,
            sends_webhooks=sends_webhooks,
            credentials=credentials,
        )
        while (admitted := await self.leases.admit(lease, attempt)) is not lease:
            if first := await self._first_result(admitted, request):
                return first
        keyed = attempt.idempotency_key is not None
        try:
            with self.scheduler.preparing(lease):
                await self.deps.budgets.check(caller.project)
                mark = await self.results.mark(caller.project) if keyed else None
                runner = await preparation.open(lease, keyed=keyed)
        except BaseException:
            with suppress(SkillyardError):  # The lease then expires by itself.
                await self.leases.withdraw(lease)
            raise
        task = self.scheduler.launch(runner)
        if mark and not task.run.stored:
            task.ended.add_done_callback(lambda ended: self._cache_result(mark, ended.result()))
        return task

    async def _first_result(self, earlier: RunLease, request: ResponseRequest) -> Response | None:
        """What a repeated request is answered with. None if the first attempt came to nothing."""
        task = None if earlier.background else self.scheduler.running.get(earlier.id)
        if (
            task
            and (first := await asyncio.shield(task.ended))
            and first.status in _SUCCEEDED
            and task.run.recorder.acted
        ):
            return first
        lease: RunLease | None = earlier
        while lease and lease.finished_at is None and not (lease.background and lease.stored_as):
            await asyncio.sleep(_POLL_SECONDS)
            lease = (await self.leases.current([lease.id])).get(lease.id)
        if lease is None or not lease.acted:
            return None
        if cached := await self.results.get(lease.project, lease.id):
            return cached
        if lease.stored_as:
            first = await self.stored.get(lease.project, lease.id, request.include)
            if first.background or first.status in _SUCCEEDED:
                return first
        raise Conflict(
            f"This request was already carried out as {lease.id}, and is not run again, since its commands may have "
            "had effects. Its result was not kept, or it did not finish. For long runs use `background`, `stream` or "
            "a longer timeout.",
            code="already_started",
            retry=False,
        )

    def _cache_result(self, mark: Mark, response: Response | None) -> None:
        if response and response.status in _SUCCEEDED:
            containers = [kept.id for kept in response.retention if kept.kind == "container"]
            self.results.put(mark, response.id, response, len(msgspec.json.encode(response)), containers)


async def _follow(started: RunTask | Response) -> AsyncGenerator[Frame]:
    feed = started.run.output.feed if isinstance(started, RunTask) else as_stream(started)
    assert feed
    try:
        async for frame in feed.follow():
            yield frame
    finally:
        if isinstance(started, RunTask):
            started.stop()


def _with_consequences(error: SkillyardError, task: RunTask) -> SkillyardError:
    if task.run.recorder.acted:
        # The SDK retries POSTs with no idempotency key, and these commands have already run.
        error.retry = False
        kept = ", ".join(f"{kept.kind} {kept.id}" for kept in task.run.retained)
        error.message += f" Tools had already run; see {kept}." if kept else " Tools had already run."
    return error
