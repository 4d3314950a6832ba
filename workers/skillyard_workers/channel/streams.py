"""Many flow-controlled streams over one byte stream. Only the host opens them, so a guest can start nothing."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Annotated, Self, TypeVar

import msgspec

from skillyard_workers.bytestream import ByteStream
from skillyard_workers.channel.errors import GuestLost, Reason, Refused
from skillyard_workers.channel.frames import FrameReader
from skillyard_workers.channel.messages import Content
from skillyard_workers.guest import wire

T = TypeVar("T")
Payload = bytes | memoryview

# A guest that sends nothing for this long while a reply is due has stalled.
STALL_SECONDS = 300.0
_MAX_BACKLOG = 4 * wire.WINDOW
# A window holds thousands of small frames, and other requests must not wait for all of them.
_FRAMES_IN_A_TURN = 8


class _Failure(msgspec.Struct):
    reason: Reason
    message: Annotated[str, msgspec.Meta(max_length=1000)]


class Channel:
    def __init__(self, transport: ByteStream) -> None:
        self.lost: str | None = None
        self.backlog = 0
        self._transport = transport
        self._streams: dict[int, Stream] = {}
        self._ids = count(1)
        self._outbox: list[Payload] = []
        self._posted = asyncio.Event()
        self._ended = asyncio.Event()
        self._pinger = asyncio.get_running_loop().call_later(wire.PING_SECONDS, self._ping)
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    def open(self, op: str, **arguments: object) -> "Stream":
        if self.lost:
            raise GuestLost(self.lost)
        request = msgspec.msgpack.encode([op, arguments])
        stream_id = next(self._ids)
        stream = self._streams[stream_id] = Stream(self, stream_id, lambda: self._streams.pop(stream_id, None))
        self.post(wire.OPEN, stream_id, request)
        return stream

    def post(self, kind: int, stream_id: int, payload: Payload = b"") -> None:
        """Queues a frame without waiting."""
        if not self.lost:
            self._outbox += wire.HEADER.pack(kind, stream_id, len(payload)), payload
            self.backlog += wire.HEADER.size + len(payload)
            self._posted.set()

    def abandon(self, why: str) -> GuestLost:
        """Fails every stream, present and future, and returns the error that they get."""
        if not self.lost:
            self.lost = why
            self._pinger.cancel()
            self._outbox.clear()
            self._ended.set()
            for task in self._tasks:
                task.cancel()
            for stream in self._streams.values():
                stream.wake()
        return GuestLost(self.lost)

    async def wait_lost(self) -> None:
        await self._ended.wait()

    async def aclose(self) -> None:
        self.abandon("The sandbox was stopped.")
        await asyncio.wait(self._tasks)
        await self._transport.aclose()

    def _ping(self) -> None:
        self.post(wire.PING, 0)
        self._pinger = asyncio.get_running_loop().call_later(wire.PING_SECONDS, self._ping)

    async def _read(self) -> None:
        reader = FrameReader()
        try:
            while data := await self._transport.receive():
                for kind, stream_id, payload in reader.feed(data):
                    # Frames of a cancelled stream may still be under way.
                    if stream := self._streams.get(stream_id):
                        stream.deliver(kind, payload)
                # A transport with buffered bytes never suspends, and one guest must not block the event loop.
                await asyncio.sleep(0)
        except (GuestLost, OSError) as error:
            self.abandon(str(error) or "The connection to the sandbox failed.")
        finally:
            self.abandon("The sandbox has ended.")

    async def _write(self) -> None:
        try:
            with suppress(OSError):
                while await self._posted.wait():
                    self._posted.clear()
                    batch, self._outbox = b"".join(self._outbox), []
                    await self._transport.send(batch)
                    if self.backlog > _MAX_BACKLOG:
                        for stream in self._streams.values():
                            stream.wake()
                    self.backlog -= len(batch)
        finally:
            self.abandon("The sandbox has ended.")


class Stream:
    """One operation. Leaving its `with` block before the guest has answered cancels it."""

    def __init__(self, channel: Channel, stream_id: int, forget: Callable[[], object]) -> None:
        self.stall_seconds: float | None = STALL_SECONDS
        self.send_budget = float("inf")
        self.finished = False
        self._channel = channel
        self._id = stream_id
        self._forget = forget
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._send_window = wire.WINDOW
        self._receive_window = wire.WINDOW
        self._consumed = 0
        self._frames = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self.finished:
            self._channel.post(wire.CANCEL, self._id)
            self._finish()

    def wake(self) -> None:
        self._readable.set()
        self._writable.set()

    def deliver(self, kind: int, payload: bytes) -> None:
        if kind == wire.CREDIT and len(payload) == wire.AMOUNT.size:
            self._send_window += wire.AMOUNT.unpack(payload)[0]
            if self._send_window > wire.WINDOW:
                raise GuestLost("The guest gave credit for bytes that were never sent.")
            self._writable.set()
            return
        if kind in (wire.RESULT, wire.FAILURE):
            self._finish()
        elif kind in (wire.DATA, wire.STDERR, wire.NOTE, wire.END):
            self._receive_window -= len(payload) + wire.FRAME_COST
            if self._receive_window < 0:
                raise GuestLost("The guest sent more than its window allows.")
        else:
            raise GuestLost(f"The guest sent a malformed frame of kind {kind}.")
        self._inbox.append((kind, payload))
        self._readable.set()

    async def receive(self) -> tuple[int, bytes]:
        """The next frame's kind and payload. A failure is raised as `Refused`."""
        await self._take_turns()
        while not self._inbox:
            if self.finished:
                raise Refused("failed", "The operation has already ended.")
            await self._wait(self._readable)
        kind, payload = self._inbox.popleft()
        if kind == wire.FAILURE:
            failure = self.decode(payload, _Failure)
            raise Refused(failure.reason, failure.message)
        self._consumed += len(payload) + wire.FRAME_COST
        if self._consumed >= wire.WINDOW // 4 and not self.finished:
            self._channel.post(wire.CREDIT, self._id, wire.AMOUNT.pack(self._consumed))
            self._receive_window += self._consumed
            self._consumed = 0
        return kind, payload

    async def expect(self, kind: int, shape: type[T]) -> T:
        received, payload = await self.receive()
        if received != kind:
            raise self.violation(f"a frame of kind {received} out of order")
        return self.decode(payload, shape)

    async def result(self, shape: type[T]) -> T:
        return await self.expect(wire.RESULT, shape)

    async def send(self, kind: int, payload: Payload = b"") -> bool:
        """False once the stream has finished; `receive` then tells why."""
        await self._take_turns()
        cost = len(payload) + wire.FRAME_COST
        self.send_budget -= cost
        if self.send_budget < 0:
            raise Refused("disk_full", "The files are far larger than the container's disk.")
        # Credit alone would let a guest that grants it without reading fill the host's memory.
        while (self._send_window < cost or self._channel.backlog > _MAX_BACKLOG) and not self.finished:
            await self._wait(self._writable)
        if self.finished:
            return False
        self._send_window -= cost
        self._channel.post(kind, self._id, payload)
        return True

    async def send_note(self, note: object) -> bool:
        return await self.send(wire.NOTE, msgspec.msgpack.encode(note))

    async def send_content(self, content: Content) -> bool:
        if isinstance(content, bytes):
            for start in range(0, len(content), wire.MAX_PAYLOAD):
                if not await self.send(wire.DATA, memoryview(content)[start : start + wire.MAX_PAYLOAD]):
                    return False
        else:
            async for chunk in content:
                if not await self.send_content(bytes(chunk)):
                    return False
        return True

    def decode(self, payload: bytes, shape: type[T]) -> T:
        try:
            return msgspec.msgpack.decode(payload, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.violation("a malformed message") from error

    def violation(self, what: str) -> GuestLost:
        return self._channel.abandon(f"The guest sent {what}.")

    def _finish(self) -> None:
        self.finished = True
        self._forget()
        self.wake()

    async def _take_turns(self) -> None:
        self._frames += 1
        if self._frames % _FRAMES_IN_A_TURN == 0:
            await asyncio.sleep(0)

    async def _wait(self, event: asyncio.Event) -> None:
        if self._channel.lost:
            raise GuestLost(self._channel.lost)
        event.clear()
        try:
            async with asyncio.timeout(self.stall_seconds):
                await event.wait()
        except TimeoutError:
            raise self._channel.abandon("The guest has stopped answering.") from None
