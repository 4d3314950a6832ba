"""The sandbox of one build: its commands, its log, its limits, and its way to the index."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from itertools import count

from skillyard.sizes import format_size
from skillyard.workspaces.builds.index_client import IndexClient
from skillyard.workspaces.builds.mirror import Mirror
from skillyard.workspaces.builds.records import Ecosystem
from skillyard.workspaces.builds.settings import BuildSettings
from skillyard_workers.channel.guest import Guest
from skillyard_workers.channel.messages import Command, Exit, Pipe
from skillyard_workers.guest import layout

ROOT = f"{layout.TMP}/build"
MAX_LOCK_BYTES = 16 << 20

_MAX_LOG_BYTES = 1 << 20
_MAX_STDERR_BYTES = 64 << 10
_MAX_REASON = 300
_ERROR_START = re.compile(r"^\s*(×|error:|npm error|npm ERR!)", re.MULTILINE)
_DECORATION = re.compile(r"[×│├╰─▶]|npm error|npm ERR!|^error:")


class StepFailed(Exception):
    """A command failed because of what it was asked to install. The message gives the reason."""


class BuildSandbox:
    def __init__(self, guest: Guest, settings: BuildSettings, log: bytearray) -> None:
        self.guest = guest
        self._settings = settings
        self._log = log
        self._deadline = time.monotonic() + settings.build_seconds
        self._ids = count()
        self._mirror: Mirror | None = None

    @asynccontextmanager
    async def connected(self, ecosystem: Ecosystem, client: IndexClient) -> AsyncIterator[str]:
        """During the block, the sandbox can read this index, at the URL that the block is given."""
        mirror = self._mirror = Mirror(ecosystem, client)
        listener = await self.guest.listen(mirror.serve)
        mirror.origin = f"http://127.0.0.1:{listener.port}"
        try:
            yield mirror.index_url
        finally:
            self._mirror = None
            await listener.aclose()
            await client.close()

    async def run(self, script: str, env: Mapping[str, str] = {}) -> bytes:
        """The standard output. A command gets half of the time that is left, so that a slow package costs only itself.

        Raises `IndexUnavailable` as soon as the index fails: the installer's own retries would take minutes.
        """
        stdout, stderr = bytearray(), bytearray()

        async def receive(pipe: Pipe, data: bytes) -> None:
            self._append(data)
            if pipe == "stdout":
                stdout.extend(data)
            elif len(stderr) < _MAX_STDERR_BYTES:
                stderr.extend(data)

        self.note("$ " + script.partition(" <<")[0])
        command = Command(
            id=str(next(self._ids)),
            script=f"mkdir -p {ROOT} && cd {ROOT} && {script}",
            env=env,
            timeout_ms=max(1, int((self._deadline - time.monotonic()) * 1000 / 2)),
            max_output_bytes=MAX_LOCK_BYTES,
        )
        if self._mirror:
            self._mirror.bytes_left = self._settings.build_max_bytes
        end = await self._unless_outage(asyncio.create_task(self.guest.run(command, receive)))
        if end.code != 0:
            raise StepFailed(self._reason(end, stderr.decode(errors="replace")))
        return bytes(stdout)

    async def write(self, name: str, content: bytes) -> None:
        await self.guest.write(f"{ROOT}/{name}", content)

    async def read(self, name: str) -> bytes:
        content = bytearray()
        async with aclosing(self.guest.read(f"{ROOT}/{name}")) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                content += chunk
                if len(content) > MAX_LOCK_BYTES:
                    raise StepFailed(f"Its lock is larger than {MAX_LOCK_BYTES >> 20} MiB.")
        return bytes(content)

    async def check_size(self) -> None:
        kibibytes = re.findall(rb"^[0-9]{1,15}", await self.run("du -sk ."), re.MULTILINE)
        if not kibibytes or int(kibibytes[0]) << 10 > self._settings.build_max_bytes:
            raise StepFailed(self.too_large)

    def note(self, line: str) -> None:
        self._append(f"{line}\n".encode())

    @property
    def too_large(self) -> str:
        limit = format_size(self._settings.build_max_bytes)
        return f"The build would be larger than {limit} (SKILLYARD_BUILD_MAX_BYTES)."

    def _append(self, data: bytes) -> None:
        self._log += data
        del self._log[_MAX_LOG_BYTES // 2 : -_MAX_LOG_BYTES // 2]

    async def _unless_outage(self, running: asyncio.Task[Exit]) -> Exit:
        try:
            if self._mirror:
                outcomes: list[asyncio.Future[object]] = [running, self._mirror.outage]  # type: ignore[list-item]
                await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
                if self._mirror.outage.done():
                    raise self._mirror.outage.result()
            return await running
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    def _reason(self, end: Exit, stderr: str) -> str:
        if end.outcome == "timeout":
            return f"It takes too long for a build of {self._settings.build_seconds:g} s (SKILLYARD_BUILD_SECONDS)."
        if end.cause == "disk" or (self._mirror and self._mirror.bytes_left < 0):
            return self.too_large
        if end.cause:
            return f"Installing it went over a container's limit on {end.cause}."
        start = _ERROR_START.search(stderr)
        text = " ".join(_DECORATION.sub("", stderr[start.start() if start else -_MAX_REASON :].strip()).split())
        if self._mirror:
            text = text.replace(self._mirror.origin, "")
        # An installer names the package first and the cause last.
        return text if len(text) <= _MAX_REASON else f"{text[: _MAX_REASON // 3]} … {text[-_MAX_REASON * 2 // 3 :]}"
