"""The set-up that a new run and a resumed one share."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import sqlalchemy as sa

from skillyard.runs.dependencies import Dependencies
from skillyard.runs.loop.agent import Agent
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.recorder import Recorder
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.tool import HostedTool, Tool, Toolset
from skillyard.runs.store.frames import Interruption
from skillyard.runs.tools.container import RunContainer
from skillyard.runs.tools.provider import ToolProvider
from skillyard.runs.tools.registry import PROVIDERS, choose, refuse_duplicates
from skillyard.runs.wire.feed import Feed
from skillyard.runs.wire.output import Output, Slot
from skillyard.runs.wire.request import ResponseRequest
from skillyard.sessions import events
from skillyard.sessions.events import ROOT, Reason
from skillyard.webhooks import queue


class Closable(Protocol):
    async def close(self) -> None: ...


class Runner:
    """A run with its container and its tools.

    The order is `select_tools`, then the container's `provision` or `resume`, then `open`, then `answer`.
    """

    def __init__(self, run: Run, container: RunContainer, providers: Sequence[ToolProvider]) -> None:
        self.run = run
        self.container = container
        self.tools: list[Tool] = []
        self.opened: list[tuple[str, Closable]] = []
        """What must be closed, in reverse, before the response's last event. Each has a name for messages."""
        self._providers = providers

    def select_tools(self) -> None:
        """Raises if the request asks for a tool that cannot be had. It has no side effect outside this object."""
        self.tools = []
        for provider in self._providers:
            self.tools += provider.provide(self.run, self.container, tuple(self.tools))
        refuse_duplicates(self.tools)

    async def open(self) -> None:
        await self.container.open()
        self.opened.append(("container", self.container))
        for tool in self.tools:
            if isinstance(tool, HostedTool):
                await tool.open()
                self.opened.append((f"{tool.type} tool", tool))
        # Again, since a tool may have learned its definitions only now.
        refuse_duplicates(self.tools)
        self.run.count_recorded({name for tool in Toolset(self.tools).hosted for name in tool.functions})

    def root_agent(self) -> Agent:
        tools, choice = choose(self.tools, self.run.request.tool_choice)
        if self.run.called_tools and choice != "none":
            choice = "auto"  # The call that was forced has been made, before the run was resumed.
        return Agent(self.run, ROOT, tools, options=self.run.request.options(), first_choice=choice)

    async def answer(self, *, resume: bool = False) -> Reason | None:
        """Do the run's work. Returns the limit that stopped it, if one did."""
        if not self.run.request.only_compacts:
            for tool in Toolset(self.tools).hosted:
                await tool.before_work(AgentContext(self.run, ROOT))
            return await self.root_agent().work(resume=resume)
        if not any(isinstance(body, events.Compacted) for body in self.run.recorder.bodies):
            await self.root_agent().compact()
        return None


class RunnerFactory:
    def __init__(self, deps: Dependencies) -> None:
        self.deps = deps
        self._providers = [provider(deps) for provider in PROVIDERS]

    def make(
        self, request: ResponseRequest, recorder: Recorder, *, keyed: bool = False, resumed: Interruption | None = None
    ) -> Runner:
        """`resumed` is where the stream stopped, if another process started the run."""
        # A resumed foreground run has lost its client, so nobody would read its stream.
        streams = request.stream and (request.background or not resumed)
        feed = Feed(resumed.next_sequence if resumed else 0) if streams else None
        if feed and request.background:
            recorder.store_frames(feed)
        if request.background and recorder.lease.sends_webhooks:
            recorder.at_end(partial(_queue_webhooks, recorder))
        begun = resumed.unfinished if resumed else {}
        taken = [*begun, *(index for index, _ in filter(None, map(events.output_of, recorder.bodies)))]
        names_agents = bool(request.multi_agent and request.multi_agent.enabled)
        output = Output(feed, names_agents=names_agents, next_index=max(taken, default=-1) + 1)
        unfinished = [Slot(feed, index, item) for index, item in begun.items()]
        deps = self.deps
        run = Run(
            request, recorder, output, deps.models, deps.budgets, deps.settings, keyed=keyed, unfinished=unfinished
        )
        return Runner(run, RunContainer(run, deps), self._providers)


def _queue_webhooks(recorder: Recorder, db: sa.Connection) -> None:
    end = next(body for body in reversed(recorder.bodies) if isinstance(body, events.ResponseFinished))
    queue.add(db, recorder.lease.project, f"response.{end.status}", end.response_id, end.completed_at)
