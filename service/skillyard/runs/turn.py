"""One request to the model, and the events and output items that come of its reply."""

import time
from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET

from skillyard.errors import SkillyardError
from skillyard.ids import new_id
from skillyard.models import prompt
from skillyard.models.reply import Delta, Listener, ReasoningDelta, Reply, TextDelta
from skillyard.runs.output import Slot
from skillyard.runs.tools import BadCall, HostedTool, function_call
from skillyard.sessions import events
from skillyard.sessions.items import (
    FunctionCall,
    FunctionOutput,
    Item,
    Message,
    OutputText,
    Reasoning,
    ReasoningText,
    Seal,
)

if TYPE_CHECKING:
    from skillyard.runs.agent import Agent


def failure_of(error: SkillyardError) -> events.Failure:
    return events.Failure(status=error.status, code=error.code, message=error.message)


async def ask(
    agent: "Agent", call: events.ModelCalled, listen: Listener | None = None
) -> tuple[Reply, events.ModelReplied]:
    """Log the call and send what the log says that it is sent. The caller logs the second result."""
    asked = agent.run.history.prompt(agent.name, call)
    agent.record(call)
    began = time.monotonic()
    try:
        reply = await agent.model.reply(asked, listen)
    except SkillyardError as error:
        agent.record(events.ModelFailed(error=failure_of(error), duration_ms=_since(began)))
        raise
    return reply, events.ModelReplied(stop=reply.stop, usage=reply.usage, duration_ms=_since(began))


def _since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)


class Turn:
    """Text and reasoning are streamed as they come. A call is shown once it is whole and known to be valid."""

    def __init__(self, agent: "Agent", call: events.ModelCalled) -> None:
        self._agent = agent
        self._run = agent.run
        self._call = call
        self._open: dict[int, tuple[Slot, list[str]]] = {}

    async def take(self) -> Reply:
        try:
            reply, replied = await ask(self._agent, self._call, self._hear if self._run.output.feed else None)
        except BaseException:
            for slot, pieces in self._open.values():
                abandon(self._agent, slot, "".join(pieces))
            raise
        # Nothing is awaited from here on, so a commit holds the whole of a reply or none of it.
        final = not any(isinstance(part, prompt.ToolCall) for part in reply.content)
        for position, part in enumerate(reply.content):
            cut = reply.stop != "end" and position == len(reply.content) - 1
            if isinstance(part, prompt.ToolCall):
                self._note_call(part, reply)
            elif isinstance(part, prompt.Reasoning):
                self._put(position, _reasoning(part.text, part.sealed))
            elif part.text.strip() or position in self._open:
                self._put(position, self._message(part.text, final, cut))
        if final and not any(isinstance(part, prompt.Text) and part.text.strip() for part in reply.content):
            # Agent frameworks take a response with no message as a reason to ask again.
            self._put(None, self._message("", final, reply.stop != "end"))
        self._agent.record(replied)
        return reply

    async def _hear(self, delta: Delta) -> None:
        if isinstance(delta, TextDelta | ReasoningDelta) and delta.text:
            if delta.part not in self._open:
                item = _message(OutputText("")) if isinstance(delta, TextDelta) else _reasoning(delta.text, None)
                self._open[delta.part] = self._run.output.open(self._agent.name, item), []
            slot, pieces = self._open[delta.part]
            pieces.append(delta.text)
            slot.write(delta.text)
            await self._run.output.room()

    def _message(self, text: str, final: bool, cut: bool) -> Message:
        citations = [found for tool in self._agent.hosted for found in tool.annotate(self._agent, text, final)]
        return _message(OutputText(text, citations), cut)

    def _put(self, position: int | None, item: Item) -> None:
        if position is not None and position in self._open:
            slot = self._open.pop(position)[0]
            slot.close(item)
        else:
            slot = self._run.output.add(self._agent.name, item)
        self._agent.record(events.Output(index=slot.index, item=slot.item))

    def _note_call(self, written: prompt.ToolCall, reply: Reply) -> None:
        call = function_call(written)
        if written.sealed:
            # Call items have no field for it, and a stateless client must be able to bring it back.
            self._put(None, _reasoning("", written.sealed, call.call_id))
        try:
            item = self._admit(call, reply)
        except BadCall as refusal:
            self._agent.record(events.ToolCalled(call=call))
            result = FunctionOutput(call_id=call.call_id, output=f"Error: {refusal}", status="incomplete")
            self._agent.record(events.ToolReturned(result=result))
            return
        if item is None:
            self._agent.record(events.ToolCalled(call=call))
        else:
            slot = self._run.output.add(self._agent.name, item)
            shown = None if slot.item == call else slot.item
            self._agent.record(events.ToolCalled(call=call, index=slot.index, item=shown))

    def _admit(self, call: FunctionCall, reply: Reply) -> Item | None:
        tool = self._agent.tool(call.name)
        if self._agent.ends_with(reply.stop):
            raise BadCall("Not run, because the reply was cut off.")
        if tool is None:
            names = ", ".join(definition.name for definition in self._agent.definitions) or "none"
            raise BadCall(f"There is no tool called {call.name!r}. The tools are: {names}.")
        if isinstance(tool, HostedTool) and self._agent.out_of_calls:
            raise BadCall("Not run: this response has used all of its tool calls. Answer with what you have.")
        if self._call.tool_choice == "none":
            raise BadCall("Not run: no tool may be called now. Answer in text.")
        item = tool.announce(call)
        self._run.spent.tool_calls += isinstance(tool, HostedTool)
        return item


def abandon(agent: "Agent", slot: Slot, text: str = "") -> None:
    """End an item that was begun on the stream and will never be whole. The model is not shown it."""
    item = slot.item
    if isinstance(item, Message):
        item = _message(OutputText(text), cut=True)
    elif isinstance(item, Reasoning):
        item = _reasoning(text, None)
    elif getattr(item, "status", None) == "in_progress":
        item = msgspec.structs.replace(item, status="incomplete")
    agent.record(events.Output(index=slot.index, item=slot.close(item), seen=[]))


def _message(part: OutputText, cut: bool = False) -> Message:
    return Message(id=new_id("msg"), role="assistant", content=[part], status="incomplete" if cut else "completed")


def _reasoning(text: str, sealed: prompt.Sealed | None, call_id: str | None = None) -> Reasoning:
    seal = Seal(issuer=sealed.issuer, sealed=sealed.data, call_id=call_id) if sealed else None
    return Reasoning(
        id=new_id("rs"),
        content=[ReasoningText(text)] if text else UNSET,
        encrypted_content=msgspec.json.encode(seal).decode() if seal else UNSET,
    )
