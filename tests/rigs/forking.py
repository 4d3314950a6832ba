"""Servers that are forked from a process which has done nothing but their imports. Those are most of a start."""

import multiprocessing
import os
import subprocess
from contextlib import suppress

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "skillyard.cli.main", "skillyard.server.serving", "openai"])


class ForkedServer:
    """A process that runs `skillyard serve`, with the part of `subprocess.Popen` that `Server` uses."""

    def __init__(self, env, cwd, log_path):
        reader, writer = _context.Pipe(duplex=False)
        with reader, writer:
            self._process = _context.Process(target=_serve, args=(env, cwd, writer, log_path))
            self._process.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.pid = self._process.pid

    def send_signal(self, number):
        if self._process.is_alive():
            with suppress(ProcessLookupError):  # The fork server reaps a process before it reports that.
                os.kill(self.pid, number)

    def wait(self, timeout):
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("skillyard serve", timeout)
        return self._process.exitcode


def _serve(env, cwd, stdout, log_path):
    from skillyard.cli.main import skillyard

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    with stdout, log_path.open("ab") as log:
        os.dup2(stdout.fileno(), 1)
        os.dup2(log.fileno(), 2)
    skillyard(["serve"])
