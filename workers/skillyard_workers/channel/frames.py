"""Cutting a byte stream into frames."""

from collections.abc import Iterator

from skillyard_workers.channel.errors import GuestLost
from skillyard_workers.guest import wire


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        """Yields the kind, stream and payload of each frame that `data` completes."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= wire.HEADER.size:
            kind, stream, length = wire.HEADER.unpack_from(buffer)
            if length > wire.MAX_PAYLOAD:
                raise GuestLost(f"The guest sent a frame of {length} bytes.")
            end = wire.HEADER.size + length
            if len(buffer) < end:
                return
            payload = bytes(memoryview(buffer)[wire.HEADER.size : end])
            del buffer[:end]
            yield kind, stream, payload
