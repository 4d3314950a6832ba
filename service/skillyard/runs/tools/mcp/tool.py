"""The `mcp` tool, which gives the model a function for each tool of the request's MCP servers."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from skillyard.errors import InvalidRequest
from skillyard.notices import Notice
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.tool import INTERRUPTED, BadCall, HostedTool, Invocation, Result, Tool, arguments_of
from skillyard.runs.tools.container import RunContainer
from skillyard.runs.tools.mcp.endpoint import decrypt_servers
from skillyard.runs.tools.mcp.results import NO_REPLY, ServerFailed, show
from skillyard.runs.tools.mcp.server import Function, Server
from skillyard.runs.tools.mcp.settings import McpSettings
from skillyard.runs.tools.provider import ToolProvider
from skillyard.runs.tools.shell_functions.base import ModelLimits
from skillyard.runs.tools.shell_functions.view import stale_images
from skillyard.runs.wire.tool_options import AllowedTools, McpChoice
from skillyard.sessions import events
from skillyard.sessions.events import Body, McpCalled, McpReturned
from skillyard.sessions.items import (
    FunctionCall,
    InputImage,
    McpApprovalRequest,
    McpCall,
    McpListTools,
    McpProtocolError,
    McpToolError,
    item_id_for,
)
from skillyard.sessions.plain import mcp_text
from skillyard_workers.egress.decisions import Decision

_NOT_OFFERED = McpProtocolError(-32601, "The call was approved but not run: this request does not offer its tool.")


class McpProvider(ToolProvider):
    def provide(self, run: Run, container: RunContainer, earlier: Sequence[Tool]) -> list[Tool]:
        lease, deps = run.recorder.lease, self.deps
        wanted = decrypt_servers(lease, deps.cipher) if lease.credentials else run.request.mcp_servers
        servers = [Server(options, deps.egress, deps.sections[McpSettings]) for options in wanted]
        return [McpTools(run, servers)] if servers else []


class McpTools(HostedTool):
    type = "mcp"

    def __init__(self, run: Run, servers: Sequence[Server]) -> None:
        self._run = run
        self._servers = servers
        self._offered: dict[str, Function] = {}
        self._approved: dict[str, FunctionCall] = {}
        described = (server for server in servers if server.options.server_description)
        lines = (f"About the tools of {server.label}: {server.options.server_description}" for server in described)
        self.instructions = "\n".join(lines) or None

    @property
    def functions(self) -> Sequence[str]:
        """An approved call gets an answer even if its tool has gone since the model made it."""
        return [*self._offered, *(call.name for call in self._approved.values())]

    def is_named_by(self, reference: Mapping[str, Any]) -> bool:
        labels = [server.label for server in self._servers]
        return reference.get("type") == self.type and reference.get("server_label") in labels

    async def open(self) -> None:
        if self._run.request.only_compacts:
            return
        async with asyncio.TaskGroup() as group:
            for server in self._servers:
                group.create_task(server.open(self._run))
        listed = (Function(server, tool) for server in self._servers for tool in server.listing.tools)
        self._offer(list(filter(self._is_chosen, listed)))
        self._approved = self._run.approved_calls()

    def for_subagent(self) -> Self:
        """Only the root agent can end the response to ask for an approval."""
        narrower = copy(self)
        narrower._offer([function for function in self._offered.values() if not function.needs_approval])
        narrower._approved = {}
        return narrower

    async def before_work(self, agent: AgentContext) -> None:
        """Show each list of tools that the history does not have yet."""
        earlier = (events.item_of(fact.body) for fact in chain(self._run.past, self._run.recorder.facts))
        known = {item.server_label: (item.tools, item.error) for item in earlier if isinstance(item, McpListTools)}
        for server in self._servers:
            if server.failure or known.get(server.label) != (server.listing.tools, None):
                agent.show(server.listing, [])
        if failure := next((server.failure for server in self._servers if server.failure), None):
            raise failure
        if isinstance(choice := self._run.request.tool_choice, McpChoice) and not self._has_forced(choice):
            raise InvalidRequest(
                f"The MCP server {choice.server_label!r} offers no tool that meets `tool_choice`.",
                code="invalid_tool_choice",
                param="tool_choice",
            )

    async def before_step(self, agent: AgentContext) -> None:
        if stale := stale_images(agent.context.items, ModelLimits.of(agent.model), self._offered):
            agent.record(events.ImagesDropped(call_ids=stale))

    def accept(self, call: FunctionCall) -> McpApprovalRequest | None:
        arguments_of(call, dict[str, Any])
        if call.name not in self._offered:
            raise BadCall(f"The tool {call.name!r} is no longer offered.")
        if not self._offered[call.name].needs_approval:
            return None
        item = self._item(call)
        return McpApprovalRequest(
            id=item_id_for("mcpr", call), server_label=item.server_label, name=item.name, arguments=item.arguments
        )

    async def execute(self, invocation: Invocation) -> Result:
        call, item = invocation.call, self._item(invocation.call)
        invocation.open(item)
        if self._was_sent(item):
            return self.interrupted(invocation)
        if (function := self._offered.get(call.name)) is None:
            return _result(replace(item, status="failed", error=_NOT_OFFERED))
        try:
            arguments = arguments_of(call, dict[str, Any])
        except BadCall as refusal:  # A stateless client may have changed the approval request.
            return _result(replace(item, status="failed", error=McpProtocolError(-32602, str(refusal))))
        server = function.server
        origin = server.options.without_credentials().server_url or ""
        invocation.agent.record(
            McpCalled(call_id=call.call_id, item_id=item.id, server_label=server.label, server=origin, name=item.name)
        )
        await self._run.recorder.about_to_act(flush=True)
        began, hops = time.monotonic(), list[Decision]()
        try:
            answer: dict[str, Any] | ServerFailed = await server.connection.call(item.name, arguments, hops)
        except ServerFailed as failed:
            answer = failed
        returned = McpReturned(
            call_id=call.call_id, hops=tuple(hops), duration_ms=round((time.monotonic() - began) * 1000)
        )
        if isinstance(answer, ServerFailed):
            return _result(replace(item, status="failed", error=answer.error), [returned])
        return await self._finish(item, answer, returned)

    def interrupted(self, invocation: Invocation) -> Result:
        error = McpProtocolError(NO_REPLY, INTERRUPTED)
        return _result(replace(self._item(invocation.call), status="incomplete", error=error))

    async def _finish(self, item: McpCall, result: dict[str, Any], returned: McpReturned) -> Result:
        run = self._run
        shown = await asyncio.to_thread(show, result, ModelLimits.of(run.model))
        if shown.cut:
            message = f"A result of {item.name!r} was cut to fit the model. Its `mcp.returned` event has all of it."
            run.warn(Notice(code="mcp_result_cut", message=message))
        if result.get("isError"):
            item = replace(item, status="failed", error=McpToolError([{"type": "text", "text": shown.text}]))
        else:
            item = replace(item, status="completed", output=shown.text)
        on_record = run.stored or "events" in run.request.include
        return _result(item, [replace(returned, result=result if on_record else None)], shown.images)

    def _offer(self, functions: Sequence[Function]) -> None:
        self._offered = {function.name: function for function in functions}
        self.definitions = [function.definition for function in functions]

    def _is_chosen(self, function: Function) -> bool:
        """`tool_choice` can narrow the offer to some servers, or to some of their tools."""
        choice = self._run.request.tool_choice
        if isinstance(choice, AllowedTools):
            references = choice.tools
        elif isinstance(choice, McpChoice) and choice.name is None:
            references = [msgspec.to_builtins(choice)]
        else:
            return True
        return any(
            reference.get("server_label") == function.server.label
            and reference.get("name") in (None, function.tool.name)
            for reference in references
        )

    def _has_forced(self, choice: McpChoice) -> bool:
        return choice.function in self._offered if choice.function else bool(self._offered)

    def _item(self, call: FunctionCall) -> McpCall:
        function = self._offered.get(call.name)
        label, name = (function.server.label, function.tool.name) if function else call.name.partition("__")[::2]
        return McpCall(
            id=item_id_for("mcp", call),
            server_label=label,
            name=name,
            arguments=call.arguments.strip() or "{}",
            approval_request_id=next((id for id, approved in self._approved.items() if approved == call), None),
            status="in_progress",
        )

    def _was_sent(self, item: McpCall) -> bool:
        """By a process that ended before it could record the result."""
        bodies = (fact.body for fact in chain(self._run.past, self._run.recorder.facts))
        return any(isinstance(body, McpCalled) and body.item_id == item.id for body in bodies)


def _result(item: McpCall, bodies: Sequence[Body] = (), images: Sequence[InputImage] = ()) -> Result:
    return Result(text=mcp_text(item), images=images, failed=item.status != "completed", item=item, events=bodies)
