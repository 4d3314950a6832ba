"""Matches a caller's approvals with the MCP calls that wait for them.

An approval request has no `call_id`. Its id ends as the id of its call does, in a log and in a replayed history alike.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from skillyard.sessions import events
from skillyard.sessions.context import Context
from skillyard.sessions.events import Body
from skillyard.sessions.items import (
    FunctionCall,
    Item,
    McpApprovalRequest,
    McpApprovalResponse,
    McpCall,
    Message,
    PlainItem,
    item_id_for,
)
from skillyard.sessions.plain import approval_call_id, plain

# An imported log must not be able to approve a call that would then run with its reader's credentials.
_ENDS_DECISIONS = events.ModelCalled | events.ResponseFinished | events.SessionImported | None


class ApprovalRequests:
    """The requests of a history whose calls have no result yet."""

    def __init__(self, past: Iterable[Body | None]) -> None:
        self._call_ids: dict[str, str] = {}
        for body in past:
            if isinstance(body, events.ToolCalled) and isinstance(body.item, McpApprovalRequest):
                self._call_ids[body.item.id] = body.call.call_id
            elif isinstance(item := events.item_of(body), McpApprovalRequest | McpApprovalResponse | McpCall):
                self.read(item)

    def read(self, item: Item) -> list[PlainItem]:
        """What the model is shown of the history's next item: `plain`, but with each result under its call's id."""
        match item:
            case McpApprovalRequest() if item.id in self._call_ids:
                return []
            case McpApprovalRequest():
                self._call_ids[item.id] = approval_call_id(item.id)
            case FunctionCall():  # A context that is sent back as input has the call, and not its request.
                self._call_ids[item_id_for("mcpr", item)] = item.call_id
            case McpApprovalResponse(approve=False, approval_request_id=id) | McpCall(approval_request_id=str(id)):
                if call_id := self._call_ids.pop(id, None):
                    return [replace(result, call_id=call_id) for result in plain(item)]
                return plain(replace(item, approval_request_id=None)) if isinstance(item, McpCall) else []
        return plain(item)


def new_decisions(bodies: Sequence[Body | None]) -> list[McpApprovalResponse]:
    """The approvals and denials that came after the model's last answer. Earlier ones are only history."""
    found = []
    for body in reversed(bodies):
        if isinstance(body, _ENDS_DECISIONS):
            break
        if isinstance(body, events.Input):
            if isinstance(body.item, Message) and body.item.role == "assistant":
                break
            if isinstance(body.item, McpApprovalResponse):
                found.append(body.item)
    return found[::-1]


def waiting_call(request_id: str, context: Context) -> FunctionCall | None:
    ending = request_id.partition("_")[2]
    found = (call for call in context.unanswered() if call.id in (request_id, f"fc_{ending}"))
    return next(found, None)


def approved_calls(bodies: Sequence[Body | None], context: Context) -> dict[str, FunctionCall]:
    """The calls to run now, by the ids of their requests."""
    ids = (decision.approval_request_id for decision in new_decisions(bodies) if decision.approve)
    return {id: call for id in ids if (call := waiting_call(id, context))}
