"""One request to the model, and the events and output items that come of its reply."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import UNSET

from skillyard.errors import SkillyardError
from skillyard.fairness import compute
from skillyard.ids import new_id
from skillyard.models import prompt
from skillyard.models.reply import CallStarted, Delta, Listener, ReasoningDelta, Reply, TextDelta, Usage
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.tool import BadCall, HostedTool, Toolset
from skillyard.runs.wire.output import Slot
from skillyard.sessions import events
from skillyard.sessions.containers import new_item_id
from skillyard.sessions.items import (
    FunctionCall,
    FunctionOutput,
    Item,
    Message,
    OutputText,
    Reasoning,
    ReasoningText,
    Seal,
    SummaryText,
)

Verify = Callable[[prompt.Prompt, Usage], None]
"""Raises if the reply to this prompt must not be used."""

_DRAFT = prompt.Sealed("draft", "{}")
"""No upstream issued this, so each gets a draft back as text. A chat template would drop it from a reasoning field."""


def failure_of(error: SkillyardError) -> events.Failure:
    return events.Failure(status=error.status, code=error.code, message=error.message)


async def ask(
    agent: AgentContext, call: events.ModelCalled, listen: Listener | None = None, verify: Verify | None = None
) -> tuple[Reply, events.ModelReplied]:
    """Log the call, and send the prompt that the log gives for it. The caller logs the event that is returned."""
    asked = agent.run.history.prompt(agent.name, call)
    agent.record(call)
    began = time.monotonic()
    try:
        reply = await agent.model.reply(asked, listen)
        if verify:
            await compute(len(asked.messages), verify, asked, reply.usage)
    except SkillyardError as error:
        agent.record(events.ModelFailed(error=failure_of(error), duration_ms=_since(began)))
        raise
    for warning in reply.warnings:
        agent.run.warn(warning)
    return reply, events.ModelReplied(stop=reply.stop, usage=reply.usage, duration_ms=_since(began))


def _since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)


@dataclass
class _OpenItem:
    """A part of the reply that has begun on the stream. `parsed` is how much of a call's text its tool has seen."""

    slot: Slot
    tool: HostedTool | None = None
    text: str = ""
    parsed: int = 0
    sealed: prompt.Sealed | None = None
    ended: bool = False


class Step:
    """A call that the client would run is shown only once it is whole and valid. All else is streamed as it comes.

    The text of a `draft` is shown as reasoning, since the caller expects every message to be in its output format.
    """

    def __init__(self, agent: AgentContext, tools: Toolset, call: events.ModelCalled, *, draft: bool = False) -> None:
        self._draft = draft
        self._agent = agent
        self._tools = tools
        self._run = agent.run
        self._call = call
        self._open: dict[int, _OpenItem] = {}

    async def take(self, verify: Verify) -> Reply:
        streamed = self._run.output.feed and self._agent.name == events.ROOT
        try:
            reply, replied = await ask(self._agent, self._call, self._on_delta if streamed else None, verify)
        except BaseException:
            self._abandon_open_items()
            raise
        # Nothing is awaited from here on, so a commit holds the whole of a reply or none of it.
        final = not self._draft and not any(isinstance(part, prompt.ToolCall) for part in reply.content)
        for position, part in enumerate(reply.content):
            cut = reply.stop != "end" and position == len(reply.content) - 1
            if isinstance(part, prompt.ToolCall):
                self._record_call(position, part, reply)
            elif isinstance(part, prompt.Reasoning):
                self._put_reasoning(position, part)
            elif part.text.strip() or position in self._open:
                item = _reasoning(self._agent, part.text, _DRAFT) if self._draft else self._message(part, final, cut)
                self._put(position, item)
        if final and not any(isinstance(part, prompt.Text) and part.text.strip() for part in reply.content):
            # Agent frameworks take a response with no message as a reason to ask again.
            self._put(-1, self._message(prompt.Text(""), final, reply.stop != "end"))
        self._abandon_open_items()
        self._agent.record(replied)
        return reply

    async def _on_delta(self, delta: Delta) -> None:
        if delta.part not in self._open:
            self._begin(delta)
        begun = self._open.get(delta.part)
        if begun is None or begun.ended or isinstance(delta, CallStarted):
            return
        if isinstance(delta, ReasoningDelta):
            begun.sealed = delta.sealed
        if not delta.text:
            return
        begun.text += delta.text
        if begun.tool is None:
            begun.slot.write(delta.text)
        elif len(begun.text) > begun.parsed * 1.01:
            # The arguments are read from their start each time, so long ones are read less often.
            begun.parsed = len(begun.text)
            begun.tool.stream_arguments(begun.slot, begun.text)
        await self._run.output.room()

    def _begin(self, delta: Delta) -> None:
        """Items keep the order of the reply, which matters to upstreams when a client replays them."""
        item: Item | None = None
        hosted = self._tools.find_hosted(delta.name) if isinstance(delta, CallStarted) else None
        if isinstance(delta, ReasoningDelta):
            item = _empty_reasoning(self._agent)
        elif isinstance(delta, TextDelta) and delta.text:
            item = _empty_reasoning(self._agent) if self._draft else _message(self._agent, OutputText(""))
        elif isinstance(delta, CallStarted) and hosted and delta.part == len(self._open):
            item = None if self._run.out_of_calls else hosted.begin_item(delta.id)
        if item:
            self._end_reasoning()
            self._open[delta.part] = _OpenItem(self._agent.open_item(item), hosted)

    def _end_reasoning(self) -> None:
        """Clients expect reasoning to end before the next item begins. It cannot while its seal is still to come."""
        for begun in self._open.values():
            if begun.sealed and not begun.ended:
                begun.slot.close(_reasoning(self._agent, begun.text, begun.sealed))
                begun.ended = True

    def _put_reasoning(self, position: int, part: prompt.Reasoning) -> None:
        begun = self._open.get(position)
        if begun is None or not begun.ended:
            self._put(position, _reasoning(self._agent, part.text, part.sealed))
            return
        del self._open[position]
        self._agent.record(events.Output(index=begun.slot.index, item=begun.slot.item))
        if (part.text, part.sealed) != (begun.text, begun.sealed):
            # More came after the item had ended. In Chat Completions, a signature can come with the last chunk.
            self._put(-1, _reasoning(self._agent, part.text[len(begun.text) :], part.sealed))

    def _abandon_open_items(self) -> None:
        for begun in self._open.values():
            if begun.ended:
                self._agent.record(events.Output(index=begun.slot.index, item=begun.slot.item, seen=[]))
            else:
                abandon(self._agent, begun.slot, begun.text)

    def _message(self, part: prompt.Text, final: bool, cut: bool) -> Message:
        # Two tools that share the container cite the same files.
        citations = dict.fromkeys(found for tool in self._tools.hosted for found in tool.annotate(part.text, final))
        message = _message(self._agent, OutputText(part.text, list(citations)), cut)
        return msgspec.structs.replace(message, phase=part.phase or UNSET)

    def _show(self, position: int, item: Item) -> Slot:
        if (begun := self._open.pop(position, None)) is None:
            return self._run.output.add(self._agent.name, item)
        begun.slot.close(item)
        return begun.slot

    def _put(self, position: int, item: Item) -> None:
        slot = self._show(position, item)
        self._agent.record(events.Output(index=slot.index, item=slot.item))

    def _record_call(self, position: int, written: prompt.ToolCall, reply: Reply) -> None:
        id = new_item_id("fc", self._run.history.container_id)
        call = FunctionCall(id=id, call_id=written.id, name=written.name, arguments=written.arguments)
        result: FunctionOutput | None = None
        try:
            item = self._accept(call, reply)
        except BadCall as refusal:
            self._agent.record(events.ToolCalled(call=call))
            result = FunctionOutput(call_id=call.call_id, output=f"Error: {refusal}", status="incomplete")
        else:
            slot = self._show(position, item) if item else None
            shown = slot.item if slot and slot.item != call else None
            self._agent.record(events.ToolCalled(call=call, index=slot.index if slot else None, item=shown))
        if written.sealed:
            # A call item has no field for its signature, and a stateless client must be able to bring it back.
            self._put(-1, _reasoning(self._agent, "", written.sealed, call.call_id))
        if result:
            self._agent.record(events.ToolReturned(result=result))

    def _accept(self, call: FunctionCall, reply: Reply) -> Item | None:
        tool = self._tools.find(call.name)
        if self._run.ends_with(reply.stop):
            raise BadCall("Not run, because the reply was cut off.")
        if tool is None:
            names = ", ".join(definition.name for definition in self._tools.definitions) or "none"
            raise BadCall(f"There is no tool called {call.name!r}. The tools are: {names}.")
        if isinstance(tool, HostedTool) and self._run.out_of_calls:
            raise BadCall("Not run: this response has used all of its tool calls. Answer with what you have.")
        if self._call.tool_choice == "none":
            raise BadCall("Not run: no tool may be called now. Answer in text.")
        item = tool.accept(call)
        if isinstance(tool, HostedTool):
            self._run.count_tool_call()
        return item


def abandon(agent: AgentContext, slot: Slot, text: str = "") -> None:
    """End an item that was begun on the stream and will never be whole. The model is not shown it."""
    item = slot.item
    if isinstance(item, Message):
        item = _message(agent, OutputText(text), cut=True)
    elif isinstance(item, Reasoning):
        item = _reasoning(agent, text, None)
    elif getattr(item, "status", None) == "in_progress":
        item = msgspec.structs.replace(item, status="incomplete")
    agent.record(events.Output(index=slot.index, item=slot.close(item), seen=[]))


def _message(agent: AgentContext, part: OutputText, cut: bool = False) -> Message:
    id = new_item_id("msg", agent.run.history.container_id)
    return Message(id=id, role="assistant", content=[part], status="incomplete" if cut else "completed")


def _empty_reasoning(agent: AgentContext) -> Reasoning:
    return Reasoning(id=new_id("rs"), summary=[SummaryText("")] if agent.run.request.wants_summary else [])


def _reasoning(agent: AgentContext, text: str, sealed: prompt.Sealed | None, call_id: str | None = None) -> Reasoning:
    summary = [SummaryText(text)] if text and agent.run.request.wants_summary else []
    kept = "" if summary else text
    seal = Seal(issuer=sealed.issuer, sealed=sealed.data, call_id=call_id, text=kept) if sealed else None
    return Reasoning(
        id=new_id("rs"),
        summary=summary,
        content=[ReasoningText(text)] if text else UNSET,
        encrypted_content=msgspec.json.encode(seal).decode() if seal else UNSET,
    )
