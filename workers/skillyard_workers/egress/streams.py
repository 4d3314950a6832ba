"""Sockets as byte streams, and what the proxy does with any two of them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Self

from skillyard_workers.bytestream import ByteStream

CHUNK = 1 << 18


class SocketStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def connect(cls, host: str, port: int) -> Self:
        return cls(*await asyncio.open_connection(host, port, limit=CHUNK))

    async def receive(self) -> bytes:
        return await self._reader.read(CHUNK)

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    async def aclose(self) -> None:
        self._writer.close()


class Rewound:
    """A stream with bytes put back that a parser had read too early."""

    def __init__(self, stream: ByteStream, unread: bytes) -> None:
        self._stream = stream
        self._unread = unread

    async def receive(self) -> bytes:
        data, self._unread = self._unread, b""
        return data or await self._stream.receive()

    async def send(self, data: bytes) -> None:
        await self._stream.send(data)

    async def aclose(self) -> None:
        await self._stream.aclose()


async def race(*work: Coroutine[Any, Any, None]) -> None:
    """Runs until the first one ends, with its outcome, and leaves none running."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()
