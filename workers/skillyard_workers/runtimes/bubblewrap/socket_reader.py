"""Reading a socket that carries both short replies and whole files."""

import asyncio
import socket
from contextlib import suppress


class SocketReader:
    """Stays registered with the event loop for as long as someone keeps reading.

    `sock_recv` registers anew for each read, at six system calls a time. asyncio's streams read 256 KiB at a time,
    and copy every byte three more times.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._loop = asyncio.get_running_loop()
        self._readable: asyncio.Future[None] | None = None
        """None while the socket is not registered."""

    async def read(self, limit: int) -> bytes:
        while True:
            if self._readable is None:
                self._loop.add_reader(self._socket, self._on_readable)
            self._readable = self._loop.create_future()
            await self._readable
            with suppress(BlockingIOError):
                return self._socket.recv(limit)

    def unregister(self) -> None:
        """Call this before the socket is closed."""
        if self._readable is not None:
            self._loop.remove_reader(self._socket)
            self._readable.cancel()
            self._readable = None

    def _on_readable(self) -> None:
        if self._readable is None or self._readable.done():
            self.unregister()
        else:
            self._readable.set_result(None)
