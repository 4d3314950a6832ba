"""Runs a parser of untrusted bytes in a process of its own, with limits on memory and time.

A small file can make a parser use any amount of either, and a thread could not be stopped. A parser is a Python file
whose `main()` reads standard input, writes standard output and may return an exit status.
"""

import os
import runpy
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, CompletedProcess

from skillyard.startup import lasting_imports

# Only what Python needs to start. The other variables may hold the server's secrets.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "HOME", "LD_LIBRARY_PATH", "SYSTEMROOT")


async def run_parser(
    program: str | Path,
    content: bytes,
    *,
    seconds: float,
    memory_bytes: int = 1 << 30,
    file_bytes: int | None = None,
    environment: Mapping[str, str] | None = None,
) -> CompletedProcess[bytes]:
    """Raises `TimeoutError` after `seconds`. The process has ended when this returns, fails or is cancelled."""
    import asyncio  # Here, because the parser's process runs this file too, and starts sooner without it.

    # The CPU limit ends a parser that outlives a killed server.
    limits = {"AS": memory_bytes, "CPU": int(seconds) + 1, "FSIZE": file_bytes, "CORE": 0}
    command = [sys.executable, "-P", __file__, str(program)]
    command += [f"{name}={limit}" for name, limit in limits.items() if limit is not None]
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(environment or {})
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env)
    try:
        async with asyncio.timeout(seconds):
            stdout, stderr = await process.communicate(content)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        status = await process.wait()
    return CompletedProcess(command, status, stdout, stderr)


def _set_limits(limits: list[str]) -> None:
    if sys.platform == "win32":
        return
    import resource

    for name, value in (limit.split("=") for limit in limits):
        with suppress(ValueError):  # A lower limit is in force already, or macOS does not have this one.
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (int(value), int(value)))


if __name__ == "__main__":
    with lasting_imports():  # Before the limits, so that they are met by input and not by imports.
        main = runpy.run_path(sys.argv[1])["main"]
    _set_limits(sys.argv[2:])
    sys.exit(main())
