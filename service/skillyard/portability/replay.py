"""Running a session's commands again: what to run, and how the outcome compares with the record."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal

import msgspec
from msgspec import Struct

from skillyard.models.history import as_object
from skillyard.portability.cells import RecordedCell, began_new_session, cell_of
from skillyard.portability.record import Record
from skillyard.portability.timeline import steps_of
from skillyard.sessions import events
from skillyard.sessions.items import CodeInterpreterCall, ShellAction, ShellCall, ShellOutput
from skillyard.storage.digests import digest_of
from skillyard.workspaces.calls import CommandOutput
from skillyard.workspaces.interpreter.cells import Cell, status_of
from skillyard.workspaces.records import locks_of, trees_of

_FRAMES_NOTE = re.compile(r"^\[Left out: \d+ characters overwritten after a carriage return\.\]\n", re.MULTILINE)

_Part = Literal["stdout", "stderr", "outcome"]
_FileVerdict = Literal["same", "different", "missing", "new", "unfinished"]


class RecordedCall(Struct, frozen=True, kw_only=True):
    step: int
    action: ShellAction
    yield_ms: int | None
    ran: events.ShellRan
    output: ShellOutput

    def exec_request(self) -> dict[str, object]:
        return msgspec.structs.asdict(self.action) | {"yield_ms": self.yield_ms}


class Segment(Struct, kw_only=True):
    """Calls between which nothing else touched the workspace. It starts from the state at the event `start`.

    `unfinished` has the paths whose last version is the work of an interrupted call, or of a job after the last call.
    """

    start: str
    calls: list[RecordedCall | RecordedCell] = []
    artifacts: dict[str, str] = {}
    unfinished: set[str] = set()

    def add_artifacts(self, body: events.ShellRan | events.WorkspaceClosed) -> None:
        repeatable = isinstance(body, events.ShellRan) and body.status != "interrupted"
        for artifact in body.artifacts:
            if repeatable:
                self.unfinished.discard(artifact.path)
            elif self.artifacts.get(artifact.path) != artifact.digest:
                self.unfinished.add(artifact.path)
            self.artifacts[artifact.path] = artifact.digest


class CommandReport(Struct, frozen=True, kw_only=True):
    """`unfinished`: the recorded output is partial, since the call was interrupted or went on as a job."""

    step: int
    command: str
    verdict: Literal["same", "different", "unfinished"]
    differences: list[_Part] = []


class ArtifactReport(Struct, frozen=True, kw_only=True):
    path: str
    verdict: _FileVerdict
    recorded: str | None
    replayed: str | None


def plan(record: Record) -> list[Segment]:
    steps = steps_of(record.events)
    segments: list[Segment] = []
    last_state: tuple[str | None, set[str]] | None = None
    called: dict[tuple[str, str], tuple[int, ShellAction, int | None]] = {}
    ran: dict[tuple[str, str], events.ShellRan] = {}
    cells: dict[tuple[str, str], tuple[int, Cell]] = {}
    restarts: Counter[str] = Counter()
    for fact in record.facts():
        match body := fact.body:
            case events.WorkspaceOpened():
                own = [skill for skill in body.skills if not skill.from_library]
                found = body.snapshot, trees_of(own, body.library) | locks_of(own, body.packages)
                if found != last_state:
                    segments.append(Segment(start=fact.id))
                last_state = found
            case events.ToolCalled(item=ShellCall() as call):
                called[fact.agent, call.call_id] = steps[fact.id], call.action, _yield_ms(body.call.arguments)
            case events.ToolCalled() if cell := cell_of(body):
                cells[fact.agent, body.call.call_id] = steps[fact.id], cell
            case events.ShellRan() | events.WorkspaceClosed() if last_state:
                last_state = body.snapshot, last_state[1]
                segments[-1].add_artifacts(body)
                if isinstance(body, events.ShellRan):
                    ran[fact.agent, body.call_id] = body
            case events.ToolReturned(item=ShellOutput() as output):
                if (key := (fact.agent, output.call_id)) in ran and key in called:
                    step, action, wait = called.pop(key)
                    segments[-1].calls.append(
                        RecordedCall(step=step, action=action, yield_ms=wait, ran=ran.pop(key), output=output)
                    )
            case events.ToolReturned(item=CodeInterpreterCall() as item):
                if (key := (fact.agent, body.result.call_id)) in ran and key in cells:
                    step, written = cells.pop(key)
                    restarts[fact.agent] += began_new_session(item)
                    session = f"{fact.agent} {restarts[fact.agent]}"
                    segments[-1].calls.append(
                        RecordedCell(step=step, cell=written, session=session, ran=ran.pop(key), item=item)
                    )
    segments = [segment for segment in segments if segment.calls]
    for segment in segments if record.omitted else ():  # Refuse before any command has run.
        record.up_to(segment.start).restorable_workspace()
    return segments


def _yield_ms(arguments: str) -> int | None:
    """As the shell tool reads it: models write numbers as text, and 0 for "the default"."""
    try:
        return msgspec.convert((as_object(arguments) or {}).get("yield_ms") or 0, int, strict=False) or None
    except msgspec.ValidationError:
        return None


def compare_call(call: RecordedCall | RecordedCell, replayed: list[CommandOutput]) -> list[CommandReport]:
    if isinstance(call, RecordedCell):
        return [_compare_cell(call, replayed)]
    if call.ran.status != "completed":
        return [CommandReport(step=call.step, command=text, verdict="unfinished") for text in call.action.commands]
    reports = []
    for text, old, full, new in zip(call.action.commands, call.output.output, call.ran.output, replayed, strict=False):
        same: dict[_Part, bool] = {
            "stdout": _same_stream(old.stdout, full.stdout_digest, new.stdout, new.stdout_digest),
            "stderr": _same_stream(old.stderr, full.stderr_digest, new.stderr, new.stderr_digest)
            or _same_but_for_frames_note(old.stderr, new.stderr),
            "outcome": getattr(old.outcome, "exit_code", None) == getattr(new.outcome, "exit_code", None),
        }
        reports.append(_report(call.step, text, same))
    return reports


def _compare_cell(call: RecordedCell, replayed: list[CommandOutput]) -> CommandReport:
    """A cell's standard error holds only the server's notes, so it is not compared."""
    if call.ran.status != "completed":
        return CommandReport(step=call.step, command=call.cell.code, verdict="unfinished")
    (new,) = replayed
    old, digest = "".join(call.item.logs[:1]), call.ran.output[0].stdout_digest if call.ran.output else None
    same: dict[_Part, bool] = {
        "stdout": _same_stream(old, digest, new.stdout, new.stdout_digest),
        "outcome": call.item.status == status_of(new),
    }
    return _report(call.step, call.cell.code, same)


def _report(step: int, command: str, same: Mapping[_Part, bool]) -> CommandReport:
    differences = [name for name in same if not same[name]]
    return CommandReport(
        step=step, command=command, verdict="different" if differences else "same", differences=differences
    )


def _same_stream(old: str, old_digest: str | None, new: str, new_digest: str | None) -> bool:
    """Text without a digest is whole. One side may have been shortened and the other not, as a progress bar is."""
    if old_digest or new_digest:
        return (old_digest or digest_of(old.encode())) == (new_digest or digest_of(new.encode()))
    return old == new


def _same_but_for_frames_note(old: str, new: str) -> bool:
    """A run always drops a progress bar's earlier frames, and says so. An exec does only if the output is too long."""
    bare, notes = _FRAMES_NOTE.subn("", old)
    return notes > 0 and bare.removesuffix("\n") == new.removesuffix("\n")


def compare_artifacts(
    recorded: Mapping[str, str], replayed: Mapping[str, str], unfinished: Collection[str]
) -> list[ArtifactReport]:
    """Compares each file's last version, not each call's, since concurrent calls may all report the same file."""
    reports = []
    for path in sorted({*recorded, *replayed}):
        old, new = recorded.get(path), replayed.get(path)
        verdict: _FileVerdict
        verdict = "same" if old == new else "missing" if new is None else "new" if old is None else "different"
        if verdict != "same" and path in unfinished:
            verdict = "unfinished"
        reports.append(ArtifactReport(path=path, verdict=verdict, recorded=old, replayed=new))
    return reports
