"""Cutting a byte stream into frames."""

from collections.abc import Iterator
from io import BytesIO

from skillyard_workers.channel.errors import GuestLost
from skillyard_workers.guest import wire


class FrameReader:
    def __init__(self) -> None:
        self._header = b""
        # Unlike a bytearray, this becomes `bytes` without another copy.
        self._payload = BytesIO()

    def feed(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        """Yields the kind, stream and payload of each frame that `data` completes."""
        rest = memoryview(data)
        while rest:
            missing = wire.HEADER.size - len(self._header)
            self._header, rest = self._header + rest[:missing], rest[missing:]
            if len(self._header) < wire.HEADER.size:
                return
            kind, stream, length = wire.HEADER.unpack(self._header)
            if length > wire.MAX_PAYLOAD:
                raise GuestLost(f"The guest sent a frame of {length} bytes.")
            missing = length - self._payload.tell()
            if self._payload.write(rest[:missing]) < missing:
                return
            payload, rest = self._payload.getvalue(), rest[missing:]
            self._header, self._payload = b"", BytesIO()
            yield kind, stream, payload
