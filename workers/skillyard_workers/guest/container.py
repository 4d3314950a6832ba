"""The state that operations share."""

from __future__ import annotations

import os
import sys

from . import layout
from .attributes import LinkIds
from .clock import FileClock
from .folders import create
from .index import Index
from .processes import Processes
from .scanner import Scanner
from .streams import Refusal
from .watchdog import Watchdog


class Container:
    def __init__(self, table: Processes, watchdog: Watchdog, env: dict[str, str], programs: dict[str, bytes]) -> None:
        self.processes = table
        self.watchdog = watchdog
        self.programs = programs
        self.unfinished: set[str] = set()
        # $HOME is captured too seldom to be worth its watches.
        self.scanners = {
            root: Scanner(Index(root), self.epoch, self.unfinished, watch=root == layout.DATA)
            for root in (layout.DATA, layout.HOME)
        }
        self.clock = FileClock(tuple(self.scanners))
        self.link_ids = LinkIds()
        self.writes = 0
        self.python = [sys.executable, "-I", "-S", "-c"]
        # The guest's own variables are the image's, except those that a kubelet adds.
        env = {**{key: value for key, value in os.environ.items() if not key.startswith("KUBERNETES_")}, **env}
        search = env.get("PATH", layout.SYSTEM_PATH)
        env["PATH"] = f"{layout.HOME}/.local/bin:{search}:{layout.BIN}"
        self.bash = _find("bash", search)
        # Without it, every bash begins by looking its user up.
        env.setdefault("SHELL", self.bash)
        self.env = {os.fsencode(key): os.fsencode(value) for key, value in env.items()}
        os.umask(0o022)
        os.chdir(layout.DATA)
        os.makedirs(layout.BIN, exist_ok=True)
        for name in ("python", "python3"):
            os.symlink(sys.executable, f"{layout.BIN}/{name}")
        create(f"{layout.BIN}/job", b"#!%s -IS\n%s" % (os.fsencode(sys.executable), programs["job"]), 0o755)

    def epoch(self) -> int | None:
        """A number that stays the same only while no file can have changed; None while any process runs."""
        return None if self.processes.any_alive() else self.processes.started + self.writes


def _find(program: str, search: str) -> str:
    for folder in search.split(":"):
        if os.access(f"{folder}/{program}", os.X_OK):
            return f"{folder}/{program}"
    raise Refusal("not_found", f"The image has no {program}.")
