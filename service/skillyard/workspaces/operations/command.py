"""One command of a shell call, from its script to the output that its caller sees."""

from typing import Self

from msgspec import Struct

from skillyard.notices import Notice
from skillyard.sizes import format_size
from skillyard.storage.pins import Pins
from skillyard.workspaces.builds import layout
from skillyard.workspaces.calls import (
    DEFAULT_MAX_OUTPUT_LENGTH,
    DEFAULT_TIMEOUT_MS,
    CommandOutput,
    Emit,
    Exit,
    OutputDelta,
    ShellCall,
    Status,
    Timeout,
)
from skillyard.workspaces.endings import STOPPED, ending_of
from skillyard.workspaces.live import LiveContainer
from skillyard.workspaces.output import OutputNotStored, Recording, share
from skillyard.workspaces.records import ContainerLimits
from skillyard.workspaces.settings import WorkspaceSettings
from skillyard_workers.channel import messages
from skillyard_workers.channel.errors import GuestLost, Refused

# The most that OpenAI's API takes back as the input of a later turn.
MAX_CALL_OUTPUT_LENGTH = 10_485_760
_CANNOT_EXECUTE = 126


class CallLimits(Struct, frozen=True):
    """What a call asked for, within what the server allows."""

    timeout_ms: int
    yield_ms: int | None
    output_length: int
    warnings: list[Notice]

    @classmethod
    def of(cls, call: ShellCall, settings: WorkspaceSettings) -> Self:
        max_ms, warnings = settings.max_command_seconds * 1000, []
        if (call.timeout_ms or 0) > max_ms:
            warnings.append(Notice(code="timeout_lowered", message=f"A command may run for at most {max_ms} ms."))
        timeout = min(max_ms, call.timeout_ms or (DEFAULT_TIMEOUT_MS if call.yield_ms is None else max_ms))
        yield_ms = call.yield_ms if call.yield_ms is not None and call.yield_ms < timeout else None
        length = DEFAULT_MAX_OUTPUT_LENGTH if call.max_output_length is None else call.max_output_length
        return cls(timeout, yield_ms, min(length, MAX_CALL_OUTPUT_LENGTH // max(1, len(call.commands))), warnings)


class CommandRun:
    def __init__(self, live: LiveContainer, limits: CallLimits, index: int, emit: Emit) -> None:
        self.status: Status | None = None
        """None while it has not been started."""
        self.may_have_changed_files = False
        self._live = live
        self._call_limits = limits
        self._index = index
        self._emit = emit
        self._streams = {name: Recording(limits.output_length, live.storage.scratch) for name in ("stdout", "stderr")}
        self._outcome: Exit | Timeout = Timeout()
        self._notice = "[Not run: an earlier command of this call did not finish.]\n"

    async def run(self, call_id: str, call: ShellCall) -> None:
        command = messages.Command(
            id=f"{call_id}/{self._index}",
            script=call.commands[self._index],
            cwd=call.cwd,
            env=self._live.gateway.environment | layout.environment(self._live.state.skills) | call.env,
            stdin=(call.stdin or "").encode(),
            timeout_ms=self._call_limits.timeout_ms,
            yield_ms=self._call_limits.yield_ms,
            max_output_bytes=self._live.settings.max_output_bytes,
        )
        self.status, self.may_have_changed_files = "interrupted", True
        self._notice = STOPPED
        mark = self._live.gateway.mark()
        try:
            self._record_exit(await self._live.guest.run(command, self._receive))
        except GuestLost:
            self._notice = "[Interrupted: the container's sandbox was lost. The command was not run again.]\n"
        except OutputNotStored as cause:
            self._notice = f"[Interrupted: the server's disk refused the output ({cause}), so the command was ended.]\n"
        except Refused as refusal:
            self.status, self._outcome, self._notice = "completed", Exit(_CANNOT_EXECUTE), f"[Not run: {refusal}]\n"
        self._notice += await self._live.gateway.notes_since(mark)
        if self._notice:
            await self._emit(OutputDelta(command_index=self._index, stream="stderr", text=self._final_stderr()))

    async def output(self, pins: Pins, *, last_frames: bool) -> CommandOutput:
        stdout, stderr = self._streams.values()
        await stdout.add(b"", final=True)
        await stderr.add(b"", final=True)
        too_long = stdout.length + stderr.length > self._call_limits.output_length
        if (last_frames or too_long) and (dropped := stdout.drop_earlier_frames() + stderr.drop_earlier_frames()):
            # It goes first, since the last note says how the command ended.
            self._notice = f"[Left out: {dropped} characters overwritten after a carriage return.]\n{self._notice}"
        out_room, err_room = share(self._call_limits.output_length, stdout.length, stderr.length)
        return CommandOutput(
            stdout=stdout.text(out_room),
            stderr=stderr.text(err_room) + self._final_stderr(),
            outcome=self._outcome,
            ending=ending_of(self._outcome.exit_code if isinstance(self._outcome, Exit) else None, self._notice),
            stdout_digest=None if stdout.is_whole(out_room) else await stdout.store(pins),
            stderr_digest=None if stderr.is_whole(err_room) else await stderr.store(pins),
        )

    def discard(self) -> None:
        for recording in self._streams.values():
            recording.discard()

    def _final_stderr(self) -> str:
        """What the server adds to stderr, on a line of its own."""
        return "\n" + self._notice if self._notice and self._streams["stderr"].mid_line else self._notice

    async def _receive(self, stream: messages.Pipe, data: bytes) -> None:
        if text := await self._streams[stream].add(data):
            await self._emit(OutputDelta(command_index=self._index, stream=stream, text=text))

    def _record_exit(self, end: messages.Exit) -> None:
        limits = self._live.state.limits
        self.status, self.may_have_changed_files = "completed", end.changed
        self._notice = _explain(end.cause, limits) if end.cause and limits else ""
        if end.outcome == "job":
            self.status = "yielded"
            self._live.has_jobs = True
            self._notice += (
                f"[Still running as job {end.job}. Run `job wait {end.job}` for the rest of its output "
                f"and its exit code, or `job stop {end.job}` to end it.]\n"
            )
        elif end.code is not None:
            self._outcome = Exit(end.code)


def _explain(cause: messages.Cause, limits: ContainerLimits) -> str:
    match cause:
        case "memory":
            return f"[Out of memory: the container's memory limit is {limits.memory_bytes >> 20} MiB.]\n"
        case "processes":
            return f"[Too many processes: the container's limit is {limits.processes}.]\n"
        case "disk":
            return f"[Disk full: the container's disk limit is {limits.disk_bytes >> 20} MiB. Delete some files.]\n"
        case "output":
            return f"[Too much output: the command was ended at the limit of {format_size(limits.output_bytes)}.]\n"
