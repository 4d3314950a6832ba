"""The multi-agent tool: what one agent may do to others."""

import asyncio
import json
import re
from collections.abc import Iterable, Sequence
from typing import cast

from msgspec.structs import replace

from skillyard.errors import InvalidRequest
from skillyard.ids import new_id
from skillyard.runs.loop.agent import Agent
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.tool import INTERRUPTED, BadCall, HostedTool, Invocation, Result, Tool, arguments_of
from skillyard.runs.tools.container import RunContainer
from skillyard.runs.tools.provider import ToolProvider
from skillyard.runs.tools.subagents import actions
from skillyard.runs.tools.subagents.roster import Child
from skillyard.runs.tools.subagents.settings import SubagentSettings
from skillyard.runs.tools.subagents.team import Team
from skillyard.sessions.context import is_system
from skillyard.sessions.events import ROOT, AgentSpawned
from skillyard.sessions.items import AgentAction, FunctionCall, MultiAgentCall, MultiAgentOutput, OutputText
from skillyard.sessions.plain import AGENT_ERROR

TYPE = "multi_agent"
DEFAULT_AT_ONCE = 3

_MAX_NAME = 48
_FOR_A_PARENT = (
    "You can hand self-contained parts of the work to child agents, up to {at_once} at once in all. "
    "They work at the same time as you, on the same files."
)
_FOR_A_CHILD = (
    "You are the agent {name}. Your task comes from the agent {parent}, and your last message is your result: it is "
    "all that {parent} will see of your work. Other agents may be working on the same files."
)


class SubagentProvider(ToolProvider):
    def provide(self, run: Run, container: RunContainer, earlier: Sequence[Tool]) -> list[Tool]:
        wanted, settings = run.request.multi_agent, self.deps.sections[SubagentSettings]
        if not wanted or not wanted.enabled:
            return []
        most = settings.max_concurrent_subagents
        at_once = wanted.max_concurrent_subagents or min(DEFAULT_AT_ONCE, most)
        if at_once > most:
            raise InvalidRequest(
                f"This server runs up to {most} subagents at once (SKILLYARD_MAX_CONCURRENT_SUBAGENTS).",
                code="too_many_subagents",
                param="multi_agent.max_concurrent_subagents",
            )
        tools = [tool for tool in earlier if isinstance(tool, HostedTool)]
        return [SubagentTool(AgentTree(run, tools, settings, at_once), ROOT, tools)]


class AgentTree:
    """The limits of one run's agents, and what each inherits."""

    def __init__(self, run: Run, root_tools: list[HostedTool], settings: SubagentSettings, at_once: int) -> None:
        self.run = run
        self._root_tools = root_tools
        self.settings = settings
        self.at_once = at_once
        self.team = Team(run, self._agent)

    def may_spawn(self, name: str) -> bool:
        return name.count("/") <= self.settings.max_subagent_depth

    def _agent(self, child: Child) -> Agent:
        tools = [tool.for_subagent() for tool in self._inherited(child.name)]
        may_spawn = TYPE in child.spawned.tools and self.may_spawn(child.name)
        return Agent(
            self.run,
            child.name,
            [*tools, SubagentTool(self, child.name, tools, may_spawn=may_spawn)],
            options=replace(self.run.request.options(), output_format=None),
            instructions=child.spawned.instructions,
        )

    def _inherited(self, name: str) -> list[HostedTool]:
        """Taken from this request's tools, so a child of an earlier response never has a tool that the root lacks."""
        if name == ROOT:
            return self._root_tools
        spawned = self.team.roster.children[name].spawned
        return [tool for tool in self._inherited(name.rpartition("/")[0]) if tool.type in spawned.tools]


class SubagentTool(HostedTool):
    """Each agent has one of its own. An agent that may not spawn others can only send messages."""

    type = TYPE

    def __init__(self, tree: AgentTree, name: str, tools: Sequence[HostedTool], *, may_spawn: bool = True) -> None:
        self._tree = tree
        self._team = tree.team
        self._name = name
        self._interrupting = asyncio.Lock()
        self._types = [*(tool.type for tool in tools), TYPE]
        self.definitions = actions.for_a_parent(self._types) if may_spawn else [actions.SEND]
        self.instructions = _FOR_A_PARENT.format(at_once=tree.at_once) if may_spawn else None

    async def open(self) -> None:
        self._team.open()

    async def close(self) -> None:
        await self._team.interrupt(self._team.roster.running(), "The response ended.")

    async def before_step(self, agent: AgentContext) -> None:
        self._team.deliver(agent)

    async def has_more_work(self, agent: AgentContext) -> bool:
        await self._team.wait(self._name, self._children(), None)
        return bool(self._team.roster.unread[self._name])

    async def before_pause(self, agent: AgentContext) -> None:
        """No child outlives its response, so they finish before a call goes to the client."""
        await self._team.wait(self._name, self._children(), None, wake_on_message=False)
        self._team.deliver(agent)

    def accept(self, call: FunctionCall) -> MultiAgentCall:
        _arguments(call)
        return MultiAgentCall(id=new_id("mac"), call_id=call.call_id, action=_action(call), arguments=call.arguments)

    async def execute(self, invocation: Invocation) -> Result:
        # The calls of one step start together, but "interrupt it, then give it a new task" is meant in that order.
        async with self._interrupting:
            pass
        try:
            answer = await self._dispatch(invocation, _arguments(invocation.call))
        except BadCall as refusal:
            return _result(invocation.call, f"{AGENT_ERROR}{refusal}")
        return _result(invocation.call, json.dumps(answer))

    def interrupted(self, invocation: Invocation) -> Result:
        return _result(invocation.call, AGENT_ERROR + INTERRUPTED)

    async def _dispatch(self, invocation: Invocation, arguments: actions.Arguments) -> object:
        """Nothing is awaited after a spawn or a message, so it and its result are committed together."""
        team = self._team
        match arguments:
            case actions.Spawn():
                return _status(self._spawn(invocation, arguments))
            case actions.Send():
                parent = self._name.rpartition("/")[0]
                to_parent = parent and arguments.target.strip("/") in (
                    "parent",
                    "..",
                    parent[1:],
                    parent.split("/")[-1],
                )
                recipient = parent if to_parent else self._child(arguments.target).name
                team.post(self._name, recipient, "message", arguments.message)
                return {"queued_for": recipient}
            case actions.FollowUp():
                child = self._child(arguments.target)
                if child.status != "running":
                    self._check_room()
                team.post(self._name, child.name, "task", arguments.message)
                return _status(child)
            case actions.Wait():
                children = [self._child(target) for target in arguments.targets or ()] or self._children()
                limit = actions.DEFAULT_WAIT_MS if arguments.timeout_ms is None else arguments.timeout_ms
                await team.wait(self._name, children, limit / 1000)
                return _listing(children)
            case actions.Interrupt():
                child = self._child(arguments.target)
                line = [child, *team.roster.below(child.name)]
                async with self._interrupting:
                    await team.interrupt(line, f"{self._name} interrupted it.", by=self._name)
                return _status(child)
            case actions.List():
                return _listing(team.roster.below(self._name))

    def _spawn(self, invocation: Invocation, arguments: actions.Spawn) -> Child:
        tree, roster = self._tree, self._team.roster
        short = re.sub(r"[^a-z0-9_-]+", "_", (arguments.task_name or "").rpartition("/")[2].lower()).strip("_")
        name = f"{self._name}/{short[:_MAX_NAME] or f'agent_{len(roster.children) + 1}'}"
        if name in roster.children or tree.run.history.agents[name].items:
            raise BadCall(f"The name {name} is taken. Choose another task_name.")
        if beyond := sorted(set(arguments.tools or ()) - set(self._types)):
            raise BadCall(f"A child can have only tools of yours ({', '.join(self._types)}), not {', '.join(beyond)}.")
        if roster.spawned_in_response >= tree.settings.max_subagents:
            raise BadCall(f"This response has started {roster.spawned_in_response} agents, which is the limit.")
        self._check_room()
        wanted = self._types if arguments.tools is None else arguments.tools
        # The caller's system messages bind a child as they bind the root.
        rules = [message.text for message in tree.run.history.agents[ROOT].standing() if is_system(message)]
        spawned = AgentSpawned(
            parent=self._name,
            call_id=invocation.call.call_id,
            task=arguments.message,
            model=invocation.agent.model.name,
            tools=tuple(kind for kind in self._types if kind in wanted and (kind != TYPE or tree.may_spawn(name))),
            instructions="\n\n".join([*rules, _FOR_A_CHILD.format(name=name, parent=self._name)]),
        )
        self._team.spawn(name, spawned)
        return roster.children[name]

    def _check_room(self) -> None:
        if len(self._team.roster.running()) >= self._tree.at_once:
            raise BadCall(
                f"{self._tree.at_once} agents are at work, which is the limit. Wait for one, or do it yourself."
            )

    def _children(self) -> list[Child]:
        return [child for child in self._team.roster.children.values() if child.spawned.parent == self._name]

    def _child(self, target: str) -> Child:
        children = self._children()
        for child in children:
            if target.lower() in (child.name, child.name.rpartition("/")[2]):
                return child
        raise BadCall(f"{target!r} is no child of yours. They are: {', '.join(c.name for c in children) or 'none'}.")


def _action(call: FunctionCall) -> AgentAction:
    return cast(AgentAction, call.name)


def _arguments(call: FunctionCall) -> actions.Arguments:
    return arguments_of(call, actions.ARGUMENTS[_action(call)])


def _status(child: Child) -> dict[str, str]:
    return {"agent_name": child.name, "status": child.status}


def _listing(children: Iterable[Child]) -> dict[str, object]:
    return {"agents": [_status(child) for child in children]}


def _result(call: FunctionCall, text: str) -> Result:
    item = MultiAgentOutput(id=new_id("mao"), call_id=call.call_id, action=_action(call), output=[OutputText(text)])
    return Result(text=text, failed=text.startswith(AGENT_ERROR), item=item)
