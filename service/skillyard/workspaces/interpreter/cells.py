"""A cell of Python as a shell call, and what that call's result says about the cell."""

import hashlib
import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from skillyard.workspaces.calls import CommandOutput, Exit, ShellCall
from skillyard.workspaces.interpreter import kernel
from skillyard.workspaces.library import is_search
from skillyard.workspaces.records import Artifact
from skillyard_workers.guest.layout import DATA, SERVICE

_PLOTS = f"{DATA}/plots"
_PLOT = re.compile(rf"{_PLOTS}/plot-(\d+)\.png")
_SHELL_LINE = re.compile("!(.*)")
# `-c` puts /mnt/data on the path, where a user's `json.py` would hide the module that the program needs.
_PROGRAM = shlex.quote(f"import sys; sys.path[:] = filter(None, sys.path); exec({Path(kernel.__file__).read_text()!r})")
_TIMED_OUT = "[Timeout: the code was ended. Give a larger timeout_ms if it needs more time.]\n"
_SESSION_ENDED = "[The Python session ended during this call. Its variables and imports are gone.]\n"

CellStatus = Literal["completed", "incomplete", "failed"]


class Cell(Struct, frozen=True, kw_only=True):
    """The arguments of the model's call."""

    code: Annotated[str, Meta(max_length=250_000)]
    timeout_ms: Annotated[int, Meta(ge=0, le=2**31 - 1)] | None = None

    @classmethod
    def read(cls, arguments: str) -> "Cell | None":
        try:
            return msgspec.json.decode(arguments, type=cls, strict=False)
        except (msgspec.DecodeError, RecursionError):
            return None

    def as_shell_call(self, session: str, id: str | None = None) -> ShellCall:
        """Cells that name the same `session` share their variables."""
        address = f"{SERVICE}/python/{hashlib.sha256(session.encode()).hexdigest()[:16]}"
        command, code = f"exec python3 -c {_PROGRAM} {address} {_PLOTS}", self.code
        if (line := _SHELL_LINE.fullmatch(code.strip())) and is_search(line[1]):
            # The server answers a search only at the start of a command. The session begins, as with any cell.
            command, code = f"{line[1]}\n{command}", ""
        return ShellCall(id=id, commands=[command], stdin=code, timeout_ms=self.timeout_ms or None, last_frames=True)


def status_of(output: CommandOutput) -> CellStatus:
    """A cell that raised an exception is `completed`, since its traceback is its result."""
    if not isinstance(output.outcome, Exit):
        return "incomplete"
    return "completed" if output.outcome.exit_code in (0, 1) else "failed"


def notes_on(output: CommandOutput, *, first_cell: bool) -> str:
    """What the model is told besides the cell's own output. Before its first cell, it had no variables to lose."""
    notes = output.stderr.removeprefix(kernel.NEW_SESSION) if first_cell else output.stderr
    if output.ending == "timed_out":
        notes += _TIMED_OUT
    if not isinstance(output.outcome, Exit) or output.outcome.exit_code == kernel.KILLED:
        notes += _SESSION_ENDED
    return notes


def plots_among(artifacts: list[Artifact]) -> list[Artifact]:
    """In the order in which they were shown."""
    numbered = {int(found[1]): artifact for artifact in artifacts if (found := _PLOT.fullmatch(artifact.path))}
    return [numbered[number] for number in sorted(numbered)]
