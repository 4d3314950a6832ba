"""A session's branches. Continuing twice from one response makes two, and a page shows one at a time."""

from collections.abc import Sequence

from msgspec import Struct

from skillyard.journal.events import Event, heads
from skillyard.sessions import events
from skillyard.sessions.events import ROOT, branch
from skillyard.sessions.items import Message
from skillyard.sessions.records import StoredResponse


class Branch(Struct, frozen=True):
    """`message` is the last that the user sent on it."""

    head: str
    responses: list[StoredResponse]
    message: str

    @property
    def latest(self) -> StoredResponse:
        return self.responses[-1]

    def holds(self, response_id: str | None) -> bool:
        return any(response.id == response_id for response in self.responses)


def branches_of(log: Sequence[Event], responses: Sequence[StoredResponse]) -> list[Branch]:
    """Newest first. One whose own responses were all deleted is left out."""
    started = {response.first_event: response for response in responses}
    found = {}
    for head in heads(log):
        line = branch(log, head)
        if own := [started[event.id] for event in line if event.id in started]:
            found[own[-1].first_event] = Branch(head, own, _last_message(line))
    continued = {response.first_event for one in found.values() for response in one.responses[:-1]}
    return [found[event.id] for event in reversed(log) if event.id in found and event.id not in continued]


def _last_message(line: Sequence[Event]) -> str:
    inputs = (one for one in reversed(line) if one.type == events.Input.kind and one.agent == ROOT and not one.erased)
    items = (event.read(events.Input).item for event in inputs)
    return next((item.text for item in items if isinstance(item, Message) and item.role == "user"), "")
