"""Matches results to their calls, for a timeline."""

from skillyard.sessions import events
from skillyard.sessions.events import Fact

_NAME_CHARACTERS = 40


class Calls:
    """One agent's calls of the current step. Their results come as they finish."""

    def __init__(self) -> None:
        self.ran: dict[str, events.ShellRan] = {}
        self._names: dict[str, str] = {}
        self._events: dict[str, str] = {}
        self._interleaved = False

    def follow(self, fact: Fact, *, after_another_agent: bool) -> str | None:
        """Take note of the agent's next event. For a result, returns the id of its call's event."""
        self._interleaved |= after_another_agent
        match body := fact.body:
            case events.ModelCalled():
                self._names, self.ran = {}, {}
            case events.ToolCalled():
                self._events[body.call.call_id], self._interleaved = fact.id, False
            case events.ShellRan():
                self.ran[body.call_id] = body
            case events.ToolReturned():
                return self._events.get(body.result.call_id)
        return None

    def name(self, call_id: str, text: str) -> None:
        line = " ".join(text[:200].split())
        self._names[call_id] = line if len(line) <= _NAME_CHARACTERS else f"{line[: _NAME_CHARACTERS - 1]}…"

    def title(self, call_id: str) -> str:
        """A result names its call only if it could be taken for another's."""
        unclear = len(self._names) > 1 or self._interleaved
        whose = f" of {self._names[call_id]}" if unclear and call_id in self._names else ""
        return f"Result{whose}" + (f", after {self.ran[call_id].duration_ms} ms" if call_id in self.ran else "")
