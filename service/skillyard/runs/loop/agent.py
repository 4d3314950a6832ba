"""The loop: ask the model, run its calls, and go on until it stops calling."""

import asyncio
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skillyard.models import prompt
from skillyard.models.model import ContextOverflow, MalformedReply
from skillyard.models.reply import Stop
from skillyard.notices import Notice
from skillyard.runs.loop.compaction import Compactor
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.step import Step, abandon
from skillyard.runs.loop.tool import HostedTool, Invocation, Result, Tool, Toolset
from skillyard.runs.wire.output import Slot
from skillyard.sessions import events
from skillyard.sessions.events import ROOT, Reason
from skillyard.sessions.items import FunctionCall, McpApprovalRequest, Message, belongs_to

_MAX_INVALID_STEPS = 8
_MAX_MALFORMED_REPLIES = 3
_REASONS: dict[Stop, Reason] = {"length": "max_output_tokens", "filtered": "content_filter"}


class _LastReply(Struct, frozen=True):
    """`called` says whether the model made any call. `unanswered` are those that have no result yet."""

    stop: Stop
    called: bool
    unanswered: list[events.ToolCalled]
    has_message: bool


class Agent:
    """A model with a context of its own. All of its state is in the log, so `work` can be called again at any time.

    Agents of one run may work concurrently. They share its output, its limits and its usage.

    Where an output format would keep the model from calling tools, it drafts: it works without the format, and then
    gives its answer in one more step, which has the format and no tools.
    """

    def __init__(
        self,
        run: Run,
        name: str,
        tools: Sequence[Tool],
        *,
        options: prompt.Options,
        instructions: str | None = None,
        first_choice: prompt.ToolChoice = "auto",
    ) -> None:
        self._run = run
        self._me = AgentContext(run, name)
        self._is_root = name == ROOT
        self._tools = Toolset(tools)
        self._compactor = Compactor(self._me, self._tools)
        self._first_choice = first_choice
        wanted, may_call = options.output_format, self._tools.definitions and first_choice != "none"
        self._format = _describe(wanted) if wanted and may_call and not run.model.formats_with_tools else None
        announced = self._format and f"When your work is done, you will be asked for your answer as {self._format}"
        added = "\n\n".join(filter(None, [*(tool.instructions for tool in tools), instructions, announced]))
        self._for_answer = events.Configured(instructions=added or None, options=options)
        self._options = replace(options, output_format=None) if self._format else options

    @property
    def configured(self) -> events.Configured:
        return replace(self._for_answer, tools=self._tools.definitions, options=self._options)

    def first_call(self) -> events.ModelCalled:
        return self._model_call(self._first_choice)

    async def compact(self) -> None:
        """Compact the context because the client asked for that."""
        self._configure(self.configured)
        await self._compactor.compact("request")

    async def work(self, *, resume: bool = False) -> Reason | None:
        """Returns the limit that stopped it, if one did. With `resume`, it first acts on the last reply in the log."""
        self._configure(self.configured)
        last = self._last_reply() if resume else None
        approved = list(self._run.approved_calls().values()) if self._is_root else []
        if resume and self._is_root:
            waiting = [called.call for called in last.unanswered] if last else approved
            for slot in self._run.take_unfinished(lambda slot: not any(belongs_to(slot.item, one) for one in waiting)):
                abandon(self._me, slot)
        await self._execute([events.ToolCalled(call=call) for call in approved])
        choice, invalid_steps = "auto" if approved and self._first_choice != "none" else self._first_choice, 0
        while True:
            drafted = False
            if last:
                hosted = [called for called in last.unanswered if self._is_ours_to_run(called)]
                await self._execute(hosted)
                if self._run.ends_with(last.stop) or (last.stop != "end" and not last.called):
                    return _REASONS[last.stop]
                if len(hosted) < len(last.unanswered):
                    for tool in self._tools.hosted:
                        await tool.before_pause(self._me)
                    return None
                if not (last.called or any([await tool.has_more_work(self._me) for tool in self._tools.hosted])):
                    if last.has_message or not self._format:
                        return None
                    drafted = True
                invalid_steps = invalid_steps + 1 if last.called and not hosted else 0
                # A choice that forces a call holds until it is met. Held for longer, the model could never answer.
                choice = "auto" if hosted and choice != "none" else choice
            if self._is_root:
                self._run.raise_if_suspended()
            if reason := await self._run.limit_reached():
                return reason
            if invalid_steps >= _MAX_INVALID_STEPS:
                message = f"In {invalid_steps} steps in a row, the model made only calls that could not be run."
                self._run.warn(Notice(code="invalid_calls", message=message))
                return "max_messages"
            if drafted:
                self._configure(self._for_answer)
                self._me.record(events.Note(topic="format", text=f"Now give your answer as {self._format}"))
                await self._step("none", draft=False)
            else:
                self._configure(self.configured)
                await self._step(choice, draft=bool(self._format))
            last = self._last_reply()

    def _is_ours_to_run(self, called: events.ToolCalled) -> bool:
        return bool(self._tools.find_hosted(called.call.name)) and not isinstance(called.item, McpApprovalRequest)

    def _configure(self, configured: events.Configured) -> None:
        if self._me.context.configured != configured:
            self._me.record(configured)

    def _model_call(self, choice: prompt.ToolChoice) -> events.ModelCalled:
        hosted, left = self._tools.hosted, self._run.output_tokens_left
        nothing_to_call = self._run.out_of_calls and hosted and len(hosted) == len(self._tools.all)
        return events.ModelCalled(
            model=self._me.model.name,
            issuer=self._me.model.issuer,
            tool_choice="none" if nothing_to_call else choice,
            max_output_tokens=None if left is None else max(left, 1),
        )

    async def _step(self, choice: prompt.ToolChoice, *, draft: bool) -> None:
        self._run.count_step()
        await self._run.output.room()
        for tool in self._tools.hosted:
            await tool.before_step(self._me)
        call = self._model_call(choice)
        await self._me.context.convert()
        await self._compactor.make_room()
        # Half of a streamed answer stays in the output, where it would spoil the JSON of a second one.
        streams_json = self._run.output.feed and self._me.context.configured.options.output_format
        attempts_left = 1 if streams_json else _MAX_MALFORMED_REPLIES
        while True:
            try:
                reply = await Step(self._me, self._tools, call, draft=draft).take(self._compactor.observe)
                break
            except ContextOverflow as overflow:
                await self._compactor.recover(overflow)
            except MalformedReply:
                attempts_left -= 1
                if not attempts_left:
                    raise
        self._run.count_output(reply.usage.output_tokens)

    def _last_reply(self) -> _LastReply | None:
        """Read from the log, back to this agent's last step. None if the model never answered that step."""
        stop: Stop | None = None
        calls: list[events.ToolCalled] = []
        answered = set()
        has_message = False
        for fact in reversed(self._run.recorder.facts):
            match fact.body if fact.agent == self._me.name else None:
                case events.ToolReturned(result=result):
                    answered.add(result.call_id)
                case events.ToolCalled() as called:
                    calls.insert(0, called)
                case events.Output(item=Message()):
                    has_message = True
                case events.ModelReplied() as replied:
                    stop = replied.stop
                case events.ModelCalled(excerpt=None) if stop:
                    unanswered = [one for one in calls if one.call.call_id not in answered]
                    return _LastReply(stop, bool(calls), unanswered, has_message)
                case events.ModelCalled():
                    break
        return None

    async def _execute(self, calls: Sequence[events.ToolCalled]) -> None:
        if not calls:
            return
        pending: dict[Invocation, HostedTool] = {
            Invocation(self._me, called.call, called.item, self._take_begun(called.call)): tool
            for called in calls
            if (tool := self._tools.find_hosted(called.call.name))
        }

        async def execute(invocation: Invocation) -> None:
            self._record_result(invocation, await pending[invocation].execute(invocation))
            del pending[invocation]

        try:
            await self._run.recorder.about_to_act(
                flush=not all(tool.commits_before_acting for tool in pending.values())
            )
            if len(pending) > 1 and self._options.parallel_tool_calls:
                await _gather([asyncio.create_task(execute(invocation)) for invocation in pending])
            for invocation in list(pending):
                await execute(invocation)
        except BaseException as error:
            if not self._run.resumes_after(error):
                for invocation, tool in pending.items():
                    self._record_result(invocation, tool.interrupted(invocation))
            raise

    def _take_begun(self, call: FunctionCall) -> Slot | None:
        """The item that an earlier process began on the stream for this call's result."""
        begun = self._run.take_unfinished(lambda slot: self._is_root and belongs_to(slot.item, call))
        return begun[-1] if begun else None

    def _record_result(self, invocation: Invocation, result: Result) -> None:
        index = item = None
        if result.item:
            slot = invocation.open(result.item)
            index, item = slot.index, slot.close(result.item)
        for body in result.events:
            self._me.record(body)
        self._me.record(events.ToolReturned(result=result.for_model(invocation.call.call_id), index=index, item=item))


def _describe(wanted: prompt.OutputFormat) -> str:
    return f"JSON of this schema: {msgspec.json.encode(wanted.schema).decode()}" if wanted.schema else "a JSON object."


async def _gather(tasks: list[asyncio.Task[None]]) -> None:
    """Like a task group, but the first failure is raised as it is, and not inside an exception group."""
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
