"""Checks that a request's approvals and denials fit the calls that are waiting for them."""

from collections.abc import Sequence

from skillyard.errors import InvalidRequest
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.tool import Tool
from skillyard.runs.tools.mcp.tool import McpTools
from skillyard.sessions import events
from skillyard.sessions.approvals import new_decisions, waiting_call
from skillyard.sessions.context import Context
from skillyard.sessions.items import McpApprovalRequest, McpApprovalResponse, McpCall


def check_approvals(run: Run, offered: Sequence[Tool], inputs: Sequence[events.Input], context: Context) -> None:
    """For every request, since one without an `mcp` tool may still hold an approval."""
    _refuse_stray_decisions(offered, inputs, context)
    _refuse_undecided(run, inputs, context)


def _refuse_stray_decisions(offered: Sequence[Tool], inputs: Sequence[events.Input], context: Context) -> None:
    """A new approval or denial must have an effect, unless the input shows that it has had one."""
    decisions = new_decisions(inputs)
    settled = {
        one.item.approval_request_id
        for one in inputs
        if isinstance(one.item, McpCall | McpApprovalResponse) and one.seen
    }
    for id in (decision.approval_request_id for decision in decisions if decision.approval_request_id not in settled):
        if waiting_call(id, context) is None:
            raise InvalidRequest(
                f"No mcp_approval_request with the id {id!r} is waiting for an answer.",
                code="unknown_approval_request",
                param="input",
            )
        if not any(isinstance(tool, McpTools) for tool in offered):
            raise InvalidRequest(
                f"The approved call {id!r} needs its MCP server. Send that in `tools` again, with its credentials.",
                code="missing_field",
                param="tools",
            )


def _refuse_undecided(run: Run, inputs: Sequence[events.Input], context: Context) -> None:
    if not run.request.mcp_servers:
        return
    items = [*(events.item_of(fact.body) for fact in run.past), *(one.item for one in inputs)]
    decided = {item.approval_request_id for item in items if isinstance(item, McpApprovalResponse)}
    for item in items:
        if isinstance(item, McpApprovalRequest) and item.id not in decided and waiting_call(item.id, context):
            raise InvalidRequest(
                f"No mcp_approval_response found for the request {item.id!r} to call {item.name}.",
                code="missing_approval",
                param="input",
            )
