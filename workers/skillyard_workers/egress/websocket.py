"""Scrubs the frames that a WebSocket server sends."""

from collections.abc import Iterator

from skillyard_workers.egress.decisions import Failed
from skillyard_workers.egress.scrubbing import Scrubber

_FINAL, _EXTENSIONS, _CONTROL, _OPCODE = 0x80, 0x70, 0x08, 0x0F
_MASKED = 0x80
_MAX_SHORT = 125
_LENGTH_BYTES = {126: 2, 127: 8}


def _frame(first: int, payload: bytes) -> bytes:
    if len(payload) <= _MAX_SHORT:
        return bytes([first, len(payload)]) + payload
    code = 126 if len(payload) < 1 << 16 else 127
    return bytes([first, code]) + len(payload).to_bytes(_LENGTH_BYTES[code]) + payload


class FrameScrubber:
    """Cuts messages into fragments of its own, so that none is buffered whole and a split secret is still found."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._buffer = bytearray()
        self._opcode = 0
        """For the next fragment that goes out: the message's kind at first, then 0, which continues it."""
        self._remaining = 0
        self._final = False

    def feed(self, data: bytes) -> bytes:
        self._buffer += data
        return b"".join(self._frames())

    def _frames(self) -> Iterator[bytes]:
        while self._buffer:
            if not self._remaining:
                if not (header := self._take_header()):
                    return
                first, length = header
                if first & _CONTROL:
                    yield _frame(first, self._scrubber.mask(self._take(length)))
                    continue
                self._opcode = first & _OPCODE or self._opcode
                self._remaining, self._final = length, bool(first & _FINAL)
            piece = self._take(self._remaining)
            self._remaining -= len(piece)
            piece = self._scrubber.feed(piece)
            if self._final and not self._remaining:
                yield _frame(_FINAL | self._opcode, piece + self._scrubber.flush())
                self._opcode = 0
            elif piece:
                yield _frame(self._opcode, piece)
                self._opcode = 0

    def _take_header(self) -> tuple[int, int] | None:
        """None until the header has come, and with it all of a control frame."""
        if len(self._buffer) < 2:
            return None
        first, code = self._buffer[:2]
        if first & _EXTENSIONS or code & _MASKED or (first & _CONTROL and code > _MAX_SHORT):
            raise Failed("bad_reply", "The server sent a WebSocket frame that the proxy cannot read.")
        size = 2 + _LENGTH_BYTES.get(code, 0)
        if len(self._buffer) < size + (code if first & _CONTROL else 0):
            return None
        header = self._take(size)
        return first, int.from_bytes(header[2:]) if size > 2 else code

    def _take(self, count: int) -> bytes:
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken
