"""Trying a request's input on a copy of the history, so that what is wrong with it is found before anything is done."""

from collections.abc import Sequence

from skillyard.errors import InvalidRequest
from skillyard.fairness import compute
from skillyard.runs.loop.agent import Agent
from skillyard.runs.loop.tool import HostedTool, Tool
from skillyard.runs.prepare.inputs import agent_of
from skillyard.runs.prepare.runner import Runner
from skillyard.runs.tools.mcp.approvals import check_approvals
from skillyard.runs.tools.registry import choose
from skillyard.sessions import events
from skillyard.sessions.context import Context
from skillyard.sessions.events import ROOT
from skillyard.sessions.history import History
from skillyard.sessions.items import FunctionCall, FunctionOutput


async def validate(runner: Runner, inputs: Sequence[events.Input]) -> History:
    items = len(runner.run.history.agents[ROOT].items) + len(inputs)
    return await compute(items, _validate, runner, runner.root_agent(), inputs)


def _validate(runner: Runner, agent: Agent, inputs: Sequence[events.Input]) -> History:
    run, trial = runner.run, History()
    trial.instructions, trial.container_id = run.request.instructions, run.history.container_id
    context = trial.agents[ROOT]
    context.items, context.configured = list(run.history.agents[ROOT].items), agent.configured
    for given in inputs:
        if agent_of(given.item) == ROOT:
            _refuse_result_without_call(given, context)
            trial.add(ROOT, given.item, given.seen)
    if not context.items:
        raise InvalidRequest("Give the model some `input`.", code="missing_field", param="input")
    _refuse_unanswered(runner.tools, context)
    offered, _ = choose(runner.tools, run.request.tool_choice)
    check_approvals(run, offered, inputs, context)
    run.model.check(trial.prompt(ROOT, agent.first_call()))
    return trial


def _refuse_result_without_call(given: events.Input, context: Context) -> None:
    result = given.seen[0] if given.seen else given.item
    if isinstance(result, FunctionOutput) and not any(
        isinstance(item, FunctionCall) and item.call_id == result.call_id for item in reversed(context.items)
    ):
        raise InvalidRequest(
            f"No tool call found for the output with call_id {result.call_id!r}.", code="unknown_call", param="input"
        )


def _refuse_unanswered(tools: Sequence[Tool], context: Context) -> None:
    """The client must answer the calls that it runs. A hosted call with no result was cut off, which is fine."""
    clients = {one.name for tool in tools if not isinstance(tool, HostedTool) for one in tool.definitions}
    for call in context.unanswered():
        if call.name in clients:
            raise InvalidRequest(
                f"No tool output found for the call {call.call_id!r} of {call.name}.",
                code="missing_tool_output",
                param="input",
            )
