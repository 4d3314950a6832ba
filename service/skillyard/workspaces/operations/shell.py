"""Running a shell call, at most once, and committing its result with the files that it changed."""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.errors import SkillyardError
from skillyard.ids import new_id
from skillyard.notices import Notice
from skillyard.projects import usage
from skillyard.skills import usage as skill_usage
from skillyard.storage.prepared import Prepared, insert_missing
from skillyard.workspaces import events
from skillyard.workspaces.calls import CommandOutput, Emit, ShellCall, ShellResult, Status, Timeout
from skillyard.workspaces.capture import DATA
from skillyard.workspaces.listing import ChangedFiles, shallow_first, shown
from skillyard.workspaces.live import LiveContainer
from skillyard.workspaces.operations.base import Operation, Repeatable
from skillyard.workspaces.operations.command import CallLimits, CommandRun
from skillyard.workspaces.records import Artifact, ContainerFile
from skillyard.workspaces.schema import calls
from skillyard.workspaces.skill_usage import uses_of_call
from skillyard.workspaces.state import State, pack, unpack
from skillyard.workspaces.tasks import together
from skillyard_workers.cancellation import uninterrupted
from skillyard_workers.channel.errors import GuestLost

MAX_ARTIFACTS = 1000

_RESTORED = Notice(
    code="container_restored",
    message="The container's sandbox was lost, and it goes on from its last capture. Its processes have ended, and "
    "what they changed in /mnt/data since the last shell call, or in $HOME since the last snapshot, is gone.",
)
_INTERRUPTED = "[Interrupted: the server stopped during this call. The command may have run, and was not run again.]\n"

_CALL = (calls.c.container_id == sa.bindparam("of")) & (calls.c.id == sa.bindparam("call"))
_RESULT = sa.select(calls.c.result).where(_CALL)
_INSERT_CALL = insert_missing(calls)
_FINISH = Prepared(sa.update(calls).where(_CALL))


class Shell(Operation[ShellResult], frozen=True):
    call: ShellCall
    by: usage.Account

    @property
    def repeatable(self) -> bool:
        return self.call.id is not None

    async def apply(self, live: LiveContainer, emit: Emit) -> ShellResult:
        call_id = self.call.id or new_id("exec")
        while under_way := live.calls.get(call_id):
            await under_way.wait()
        ended = live.calls[call_id] = asyncio.Event()
        try:
            return await _Execution(live, self.call, self.by, call_id, emit).run()
        finally:
            del live.calls[call_id]
            ended.set()


class ShellResultOf(Repeatable[ShellResult | None], frozen=True):
    """The result of a call with this id, once it has ended. None if none was committed. It never runs a command."""

    wakes = False
    call_id: str

    async def apply(self, live: LiveContainer, emit: Emit) -> ShellResult | None:
        if under_way := live.calls.get(self.call_id):
            await under_way.wait()
        result = await live.storage.catalog.read(lambda db: db.scalar(_RESULT, {"of": live.id, "call": self.call_id}))
        return None if result is None else unpack(result, ShellResult)


class _Execution:
    def __init__(self, live: LiveContainer, call: ShellCall, by: usage.Account, call_id: str, emit: Emit) -> None:
        self._live = live
        self._call = call
        self._by = by
        self._id = call_id
        self._limits = CallLimits.of(call, live.settings)
        self._commands = [CommandRun(live, self._limits, index, emit) for index in range(len(call.commands))]
        self._started = time.monotonic()

    async def run(self) -> ShellResult:
        if earlier := await self._record_intent():
            return earlier
        try:
            with self._live.tracking_changes() as changed:
                try:
                    await self._run_commands()
                finally:
                    result = await uninterrupted(self._finish(changed))
        except SkillyardError as error:
            # The SDKs would send the request again, and these commands have run.
            error.retry = False
            raise
        return result

    async def _record_intent(self) -> ShellResult | None:
        """Commits the intent. If this call id was started before, returns that call's result."""
        live, commit = self._live, self._live.begin()
        earlier: list[bytes | None] = []

        def insert_call(db: sa.Connection) -> None:
            if not _INSERT_CALL.run(db, {"container_id": live.id, "id": self._id}):
                earlier.append(db.scalar(_RESULT, {"of": live.id, "call": self._id}))

        if self._call.id is None:
            commit.log("exec.started", replace(self._call, id=self._id))
        else:
            commit.also(insert_call)
        # Only the network carries an effect out of a sandbox. Without it, a crash of the machine that undid the intent
        # would undo the commands too, so the intent can reach the disk together with the result. Another task may
        # hold the lock while it enables the network.
        await live.confirm(commit, flush=live.state.network.enabled or live.lock.locked())
        if not earlier:
            return None
        if earlier[0] is not None:
            return unpack(earlier[0], ShellResult)
        lost = CommandOutput(stdout="", stderr=_INTERRUPTED, outcome=Timeout(), ending="interrupted")
        return ShellResult(
            status="interrupted",
            output=[lost for _ in self._commands],
            artifacts=[],
            removed=[],
            snapshot=live.state.snapshot,
            attributes=live.state.attributes,
            duration_ms=0,
            warnings=[_RESTORED] if live.state.lost else [],
        )

    async def _run_commands(self) -> None:
        if self._call.parallel:
            await together(*(command.run(self._id, self._call) for command in self._commands))
            return
        for command in self._commands:
            await command.run(self._id, self._call)
            if command.status != "completed":
                return

    async def _finish(self, changed: ChangedFiles) -> ShellResult:
        try:
            with suppress(GuestLost):
                if self._live.guest.alive:
                    return await self._commit(changed, lost=False)
            return await self._commit(changed, lost=True)
        finally:
            for command in self._commands:
                command.discard()

    async def _commit(self, changed: ChangedFiles, *, lost: bool) -> ShellResult:
        live = self._live
        areas = [DATA] if not lost and any(command.may_have_changed_files for command in self._commands) else []
        live.touch()
        async with live.saving(*areas) as (commit, pins):
            output = [await command.output(pins, last_frames=self._call.last_frames) for command in self._commands]
            changed = dict(changed)
            commit.revision.update_changed(changed)
            made = sorted(filter(None, changed.values()), key=lambda file: shallow_first(file.path))
            removed = sorted((path for path, file in changed.items() if file is None), key=shallow_first)
            warnings = [*self._limits.warnings, *live.warnings, *_truncation_warning(max(len(made), len(removed)))]
            live.warnings = []
            if lost or live.state.lost:
                warnings.append(_RESTORED)
                commit.state["lost"] = lost
            if woke := _wake_warning(live.state):
                warnings.append(woke)
                commit.state.update(lost_processes=False, lost_temporary_files=False)
            result = ShellResult(
                status="interrupted" if lost else self._status(),
                output=output,
                artifacts=[_artifact(file) for file in made[:MAX_ARTIFACTS]],
                removed=[shown(f"{DATA.root}/{path}") for path in removed[:MAX_ARTIFACTS]],
                snapshot=commit.snapshot,
                attributes=commit.attributes,
                duration_ms=int((time.monotonic() - self._started) * 1000),
                warnings=warnings,
            )
            commit.hold(blobs=result.output_digests)
            if uses := uses_of_call(self._call, output, live.state.skills.skills):
                commit.also(lambda db: skill_usage.add(db, live.project, uses))
            if self._call.id is None:
                commit.log("exec.finished", events.ExecFinished(id=self._id, result=result))
            else:
                row = {"of": live.id, "call": self._id, "result": pack(result)}
                commit.also(lambda db: _FINISH.run(db, row))
            counts = usage.Counts(commands=sum(one.ending != "not_run" for one in output))
            commit.also(lambda db: usage.add(db, live.project, self._by, counts))
        return result

    def _status(self) -> Status:
        statuses = {command.status for command in self._commands}
        return "interrupted" if "interrupted" in statuses else "yielded" if "yielded" in statuses else "completed"


def _artifact(file: ContainerFile) -> Artifact:
    return Artifact(
        path=file.path, digest=file.digest, bytes=file.bytes, container_id=file.container_id, file_id=file.id
    )


def _wake_warning(state: State) -> Notice | None:
    losses = []
    if state.lost_processes:
        losses.append("its background processes were ended")
    if state.lost_temporary_files:
        losses.append("the files in /tmp and /dev/shm were removed")
    if not losses:
        return None
    message = f"The container slept before this call: {', and '.join(losses)}. /mnt/data and $HOME were kept."
    return Notice(code="container_woke", message=message)


def _truncation_warning(count: int) -> list[Notice]:
    message = f"The call changed {count} files, and lists the first {MAX_ARTIFACTS}. The container's file list has all."
    return [Notice(code="artifacts_truncated", message=message)] if count > MAX_ARTIFACTS else []
