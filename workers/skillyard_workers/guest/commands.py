"""The operations that run something."""

from __future__ import annotations

import os
from time import monotonic

from . import layout, processes, wire
from .container import Container
from .execution import Execution, launch
from .folders import create, is_empty, open_file
from .jobs import Jobs
from .loop import Pause
from .streams import Refusal, Stream

_REMEMBERED_IDS = 10_000
_LONGEST_ARGUMENT = 100_000
_ROOM_FOR_BOTH_PIPES = 3 << 16


class Commands:
    def __init__(self, container: Container) -> None:
        self._container = container
        self._jobs = Jobs()
        self._seen: dict[int, None] = {}

    async def shell(
        self,
        stream: Stream,
        command_id: str,
        script: bytes,
        cwd: bytes,
        env: dict[bytes, bytes],
        stdin: bytes,
        timeout_ms: int | None,
        yield_ms: int | None,
        max_output: int,
    ) -> object:
        self._refuse_repeat(command_id)
        # Without `--`, bash takes a script such as `-l` for an option, runs "bash" in its place, and exits with 0.
        argv: list[str | bytes] = [self._container.bash, "-c", "--", script, "bash"]
        disk = self._container.watchdog.disk
        if disk.full:
            await disk.overflowed()
        extra, input_fd = [], 0
        try:
            if stdin:
                input_fd = _unnamed_file(stdin)
            if len(script) > _LONGEST_ARGUMENT:
                extra.append(_unnamed_file(script))
                argv[3] = 'eval "$(</dev/fd/3)" 3<&-'
            if cwd:
                # `posix_spawn` cannot change the folder, and the guest must not enter one that a command controls.
                folder = os.path.join(os.fsencode(layout.DATA), cwd)
                argv = [argv[0], "-c", 'cd "$1" || exit 126; shift; exec "$@"', "cwd", folder, *argv]
            if disk.full:
                # Files can be read and removed, but cannot grow.
                argv = [argv[0], "-c", 'ulimit -f 0; exec "$@"', "bash", *argv]
            run = await launch(
                self._container, argv, env, timeout_ms=timeout_ms, max_output=max_output, stdin=input_fd, extra=extra
            )
        finally:
            for fd in filter(None, (input_fd, *extra)):
                os.close(fd)
        if await _relay(run, stream, float("inf") if yield_ms is None else monotonic() + yield_ms / 1000):
            return await self._report(await run.outcome())
        return await self._report({"outcome": "job", "job": self._jobs.adopt(run, script)})

    async def python(self, stream: Stream, argv: list[bytes], timeout_ms: int, max_output: int) -> object:
        container = self._container
        theirs, ours = os.pipe()
        stdin = _Input(ours)
        try:
            try:
                program: list[str | bytes] = [*container.python, *argv]
                run = await launch(container, program, {}, timeout_ms=timeout_ms, max_output=max_output, stdin=theirs)
            finally:
                os.close(theirs)
            await _relay(run, stream, float("inf"), stdin)
        finally:
            stdin.close()
        return await self._report(await run.outcome())

    async def activity(self, _: Stream) -> object:
        return {
            "processes": sum(map(len, processes.by_tag().values())),
            "jobs": sorted(self._jobs.running),
            "temporary_files": not (is_empty(layout.TMP) and is_empty(layout.SHM)),
        }

    def _refuse_repeat(self, command_id: str) -> None:
        if hash(command_id) in self._seen:
            raise Refusal("repeated", "A command with this id has already been started.")
        self._seen[hash(command_id)] = None
        if len(self._seen) > _REMEMBERED_IDS:
            del self._seen[next(iter(self._seen))]

    async def _report(self, outcome: dict[str, object]) -> object:
        scanner = self._container.scanners[layout.DATA]
        background = self._container.processes.any_alive()
        try:
            # While processes run, a capture cannot reuse this scan, and a long scan costs more than a round trip.
            changed = (background and scanner.is_slow) or bool(await scanner.scan())
        except OSError:
            # The command has run, and its result must not be lost. The capture will tell what is wrong.
            changed = True
        return {**outcome, "changed": changed}


def _unnamed_file(content: bytes) -> int:
    """Unlike a pipe, it needs no feeding, so a command can go on reading it as a job."""
    path = f"{layout.SERVICE}/command-{os.urandom(8).hex()}"
    create(path, content)
    try:
        return open_file(path)
    finally:
        os.unlink(path)


class _Input:
    """A program's standard input, fed from a stream."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd

    def feed(self, stream: Stream) -> list[int]:
        """Writes what has arrived, and returns the descriptor to wait for if the program is behind."""
        try:
            if self._fd is not None and not stream.write_to(self._fd):
                return [self._fd]
        except BrokenPipeError:
            self.close()
        if stream.inbox:
            self.close()
        return []

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


async def _relay(run: Execution, stream: Stream, yield_at: float, stdin: _Input | None = None) -> bool:
    """Sends output until the command has ended (True) or `yield_at` has come (False)."""
    try:
        while run.process.code is None:
            if monotonic() >= yield_at:
                return False
            # While the host is behind, the pipes fill and hold the command back. Its deadline still holds.
            readable = run.pipes if stream.room >= _ROOM_FOR_BOTH_PIPES else ()
            await Pause(readable, stdin.feed(stream) if stdin else (), min(run.deadline, yield_at))
            if stream.room >= _ROOM_FOR_BOTH_PIPES:
                for kind, data in run.read():
                    stream.post(kind, data)
            run.check_deadline()
        for kind, data in run.final_output():
            for start in range(0, len(data), wire.MAX_PAYLOAD):
                await stream.send(kind, data[start : start + wire.MAX_PAYLOAD])
    except BaseException:
        run.end()
        run.release()
        raise
    return True
