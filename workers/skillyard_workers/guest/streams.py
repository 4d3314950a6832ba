"""The guest's end of the channel: each stream that the host opens is served by one task."""

from __future__ import annotations

import errno
import os
import select
from time import monotonic

from . import codec, wire
from .loop import Pause, Task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    Operation = Callable[..., Awaitable[object]]

_BULK = 16 << 10

_REASONS = {
    errno.ENOENT: "not_found",
    errno.EISDIR: "not_a_file",
    errno.ENXIO: "not_a_file",
    errno.ENOTDIR: "not_a_folder",
    errno.ELOOP: "not_a_folder",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.EROFS: "denied",
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
    errno.E2BIG: "too_large",
    errno.EFBIG: "too_large",
    errno.ENAMETOOLONG: "invalid",
    errno.EAGAIN: "busy",
    errno.EADDRINUSE: "busy",
}


class Refusal(Exception):
    """Its arguments are a reason and a message."""


class Stream:
    task: Task

    def __init__(self, channel: Channel, stream_id: int) -> None:
        self.inbox: list[tuple[int, memoryview]] = []
        self.window = wire.WINDOW
        self._channel = channel
        self._id = stream_id
        self._consumed = 0

    @property
    def room(self) -> int:
        """How large a payload may be sent now."""
        return max(0, min(self.window - wire.FRAME_COST, wire.MAX_PAYLOAD))

    def post(self, kind: int, payload: bytes = b"") -> None:
        """Sends a payload for which there is room."""
        self.window -= len(payload) + wire.FRAME_COST
        self._channel.post(kind, self._id, payload)

    async def send(self, kind: int, payload: bytes = b"") -> None:
        while self.room <= len(payload) and self.room < wire.MAX_PAYLOAD:
            await Pause()
        self.post(kind, payload)

    async def note(self, message: object) -> None:
        await self.send(wire.NOTE, codec.encode(message))

    def take(self) -> tuple[int, memoryview]:
        kind, payload = self.inbox.pop(0)
        self._consumed += len(payload) + wire.FRAME_COST
        if self._consumed >= wire.WINDOW // 4:
            self._channel.post(wire.CREDIT, self._id, wire.AMOUNT.pack(self._consumed))
            self._consumed = 0
        return kind, payload

    async def receive(self) -> tuple[int, memoryview]:
        while not self.inbox:
            await Pause()
        return self.take()

    def write_to(self, fd: int) -> bool:
        """Writes the data at the head of the inbox to `fd`. False if `fd` is full before all of it is written."""
        while self.inbox and self.inbox[0][0] == wire.DATA:
            data = self.inbox[0][1]
            try:
                written = os.write(fd, data)
            except BlockingIOError:
                return False
            self.inbox[0] = (wire.DATA, data[written:])
            self._consumed += written
            if written == len(data):
                self.take()
        return True


class Channel:
    def __init__(self, operations: dict[str, Operation]) -> None:
        # Moved to descriptors that no command inherits.
        self._input, self._output = os.dup(0), os.dup(1)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.close(null)
        self._operations = operations
        self._streams: dict[int, Stream] = {}
        self._outbox = bytearray()

    def post(self, kind: int, stream_id: int, payload: bytes) -> None:
        self._outbox += wire.HEADER.pack(kind, stream_id, len(payload))
        if len(payload) > _BULK:
            self.flush(payload)
        else:
            self._outbox += payload

    def flush(self, tail: bytes = b"") -> None:
        """Writes the outbox, and then `tail` without copying it.

        May block, but not for long: the host reads all that the windows let the guest send.
        """
        rest = memoryview(tail)
        while self._outbox or rest:
            try:
                written = os.writev(self._output, [self._outbox, rest])
                rest = rest[max(0, written - len(self._outbox)) :]
                del self._outbox[:written]
            except BlockingIOError:
                if not select.select([], [self._output], [], wire.SILENCE_SECONDS)[1]:
                    os._exit(1)
            except OSError:
                os._exit(0)

    async def serve(self) -> None:
        """Ends the process, and with it the container, when the host is gone."""
        os.set_blocking(self._input, False)
        os.set_blocking(self._output, False)
        while True:
            kind, stream_id, length = wire.HEADER.unpack(await self._read(wire.HEADER.size))
            payload = await self._read(length)
            self._deliver(kind, stream_id, payload)
            if length > _BULK:
                await Pause(until=0)

    async def _read(self, size: int) -> memoryview:
        """Into a buffer of that very size, so that data on its way to a file or a socket is never copied."""
        whole = rest = memoryview(bytearray(size))
        deadline = monotonic() + wire.SILENCE_SECONDS
        while rest:
            try:
                count = os.readv(self._input, [rest])
            except BlockingIOError:
                if monotonic() < deadline:
                    await Pause([self._input], until=deadline)
                    continue
                count = 0
            except OSError:
                count = 0
            if not count:
                os._exit(0)
            rest, deadline = rest[count:], monotonic() + wire.SILENCE_SECONDS
        return whole

    def _deliver(self, kind: int, stream_id: int, payload: memoryview) -> None:
        """Runs the stream's task at once, so that frames of different streams take effect in their order."""
        stream = self._streams.get(stream_id)
        if kind == wire.OPEN:
            stream = self._streams[stream_id] = Stream(self, stream_id)
            stream.task = Task(self._answer(stream, stream_id, bytes(payload)))
            stream.task.step()
        elif stream and kind == wire.CANCEL:
            del self._streams[stream_id]
            stream.task.cancel()
        elif stream:
            if kind == wire.CREDIT:
                stream.window += wire.AMOUNT.unpack(payload)[0]
            else:
                stream.inbox.append((kind, payload))
            stream.task.step()

    async def _answer(self, stream: Stream, stream_id: int, request: bytes) -> None:
        try:
            name, arguments = codec.decode(request)
            kind, answer = wire.RESULT, await self._operations[name](stream, **arguments)
        except Exception as error:
            kind, answer = wire.FAILURE, _failure(error)
        # A cancelled operation gets here too if its clean-up fails.
        if self._streams.pop(stream_id, None):
            self.post(kind, stream_id, codec.encode(answer))


def _failure(error: Exception) -> dict[str, str]:
    if isinstance(error, Refusal):
        reason, message = error.args
    elif isinstance(error, OSError):
        reason, message = _REASONS.get(error.errno or 0, "failed"), f"{error.strerror}."
    else:
        reason, message = "failed", repr(error)
    return {"reason": reason, "message": message[:1000]}
