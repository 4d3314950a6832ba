"""A command's output: its head and tail as text, and all of its bytes as a blob when the text is cut."""

import asyncio
import codecs
import secrets
from contextlib import suppress
from pathlib import Path

from skillyard.storage.folder import disk_errors
from skillyard.storage.pins import Pins
from skillyard.workspaces.excerpts import Excerpt, LastFrames

_BUFFER_BYTES = 1 << 20


class OutputNotStored(Exception):
    """A stream's bytes could not be written to the server's disk. Its head and tail are still known."""


class Recording:
    """One stream, in memory that does not grow with its length."""

    def __init__(self, limit: int, scratch: Path) -> None:
        self.mid_line = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._written = self._shown = Excerpt(limit)
        self._last_frames = LastFrames(limit)
        self._buffer = bytearray()
        self._scratch = scratch
        self._spool: Path | None = None
        self._spool_intact = True

    @property
    def length(self) -> int:
        """The characters that there are to show."""
        return self._shown.length

    async def add(self, data: bytes, *, final: bool = False) -> str:
        """Returns the characters that `data` completes."""
        if text := self._decoder.decode(data, final):
            self._written.add(text)
            self._last_frames.add(text)
        if data:
            self.mid_line = not data.endswith(b"\n")
        self._buffer += data
        if len(self._buffer) >= _BUFFER_BYTES:
            try:
                await self._spill()
            except OSError as error:
                raise OutputNotStored(error.strerror) from error
        return text

    def drop_earlier_frames(self) -> int:
        """Once the stream has ended, shows only the last frame of each line. Returns how many characters that saves."""
        self._shown = self._last_frames.finish()
        return self._written.length - self._shown.length

    def text(self, room: int) -> str:
        return self._shown.text(room)

    def is_whole(self, room: int) -> bool:
        """Whether `text` leaves nothing out."""
        return self._written.length == self.length <= room

    async def store(self, pins: Pins) -> str | None:
        if not self._spool_intact:
            return None
        with disk_errors():
            content = bytes(self._buffer) if self._spool is None else await self._spill()
        return (await pins.put(content)).digest

    def discard(self) -> None:
        if self._spool is not None:
            self._spool.unlink(missing_ok=True)

    async def _spill(self) -> Path:
        spool = self._spool = self._spool or self._scratch / secrets.token_hex(16)
        data, self._buffer = self._buffer, bytearray()
        writing = asyncio.ensure_future(asyncio.to_thread(self._append, spool, data))
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            with suppress(OSError):
                await writing  # A cancelled command's output is still stored, and must be in order.
            raise
        return spool

    def _append(self, spool: Path, data: bytearray) -> None:
        self._spool_intact = False
        with spool.open("ab") as file:
            file.write(data)
        self._spool_intact = True


def share(limit: int, first: int, second: int) -> tuple[int, int]:
    """How many characters each of two streams may show. Each may always use half of `limit`."""
    room = min(first, max(limit - second, limit - limit // 2))
    return room, limit - room
