"""A response's output items as they are made, with the standard stream events for each."""

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from skillyard.runs.wire.feed import Feed
from skillyard.runs.wire.response import Response
from skillyard.sessions.events import ROOT
from skillyard.sessions.items import (
    AgentName,
    BaseItem,
    CodeInterpreterCall,
    CustomCall,
    FunctionCall,
    Item,
    McpCall,
    McpListTools,
    Message,
    OutputText,
    PatchCall,
    Reasoning,
    ReasoningText,
    ShellCall,
    ShellOutput,
    SummaryText,
    ToolSearchCall,
    ToolSearchOutput,
)

AnyItem = TypeVar("AnyItem", bound=Item)

_ENDINGS = {"completed": "response.completed", "failed": "response.failed"}


class Slot:
    """One place in the output, from `response.output_item.added` to `response.output_item.done`."""

    def __init__(self, feed: Feed | None, index: int | None, item: Item) -> None:
        self.index = index
        self.item = item
        self._feed = feed
        self._commands: list[str] = []
        self._thinking = False

    def emit(self, type: str, /, **fields: Any) -> None:
        self._emit(type, item_id=self.item.id, **fields)

    def begin(self) -> None:
        self._emit("response.output_item.added", item=_without_content(self.item))
        if isinstance(self.item, Message):
            self.emit("response.content_part.added", content_index=0, part=OutputText(""))
        elif isinstance(self.item, CodeInterpreterCall):
            self.emit("response.code_interpreter_call.in_progress")
            self.emit("response.code_interpreter_call_code.delta", delta=self.item.code or "")
            self.emit("response.code_interpreter_call_code.done", code=self.item.code or "")
            self.emit("response.code_interpreter_call.interpreting")
        elif isinstance(self.item, McpListTools):
            self.emit("response.mcp_list_tools.in_progress")
        elif isinstance(self.item, McpCall):
            self.emit("response.mcp_call.in_progress")
            self.emit("response.mcp_call_arguments.delta", delta=self.item.arguments)
            self.emit("response.mcp_call_arguments.done", arguments=self.item.arguments)

    def write(self, text: str) -> None:
        """More of a message or of reasoning. Reasoning that was opened with a summary is written there too."""
        if isinstance(self.item, Message):
            self.emit("response.output_text.delta", content_index=0, delta=text, logprobs=[])
            return
        has_summary = isinstance(self.item, Reasoning) and bool(self.item.summary)
        if not self._thinking:
            # Reasoning that is only sealed has no part.
            self._thinking = True
            self.emit("response.content_part.added", content_index=0, part=ReasoningText(""))
            if has_summary:
                self.emit("response.reasoning_summary_part.added", summary_index=0, part=SummaryText(""))
        self.emit("response.reasoning_text.delta", content_index=0, delta=text)
        if has_summary:
            self.emit("response.reasoning_summary_text.delta", summary_index=0, delta=text)

    def write_commands(self, commands: Sequence[str]) -> None:
        """A shell call's commands, as far as they have been written. What is new in them is sent."""
        sent = self._commands
        for at in range(max(len(sent) - 1, 0), len(commands)):
            if at == len(sent):
                self._end_command()
                self._emit("response.shell_call_command.added", command_index=at, command="")
                sent.append("")
            if more := commands[at][len(sent[at]) :]:
                self._emit("response.shell_call_command.delta", command_index=at, delta=more)
                sent[at] = commands[at]

    def _end_command(self) -> None:
        if sent := self._commands:
            self._emit("response.shell_call_command.done", command_index=len(sent) - 1, command=sent[-1])

    def close(self, item: AnyItem) -> AnyItem:
        """Returns the item with the id and agent that it was opened with."""
        self.item = item = _with(item, id=self.item.id, agent=self.item.agent)
        if self._feed:
            self._finish_content(item)
            self._emit("response.output_item.done", item=item)
        return item

    def _finish_content(self, item: BaseItem) -> None:
        match item:
            case Message(content=[OutputText() as part]):
                for at, note in enumerate(part.annotations):
                    self.emit(
                        "response.output_text.annotation.added", content_index=0, annotation_index=at, annotation=note
                    )
                self.emit("response.output_text.done", content_index=0, text=part.text, logprobs=[])
                self.emit("response.content_part.done", content_index=0, part=part)
            case Reasoning(content=[ReasoningText() as thought]):
                self.emit("response.reasoning_text.done", content_index=0, text=thought.text)
                self.emit("response.content_part.done", content_index=0, part=thought)
                for summary in item.summary:
                    self.emit("response.reasoning_summary_text.done", summary_index=0, text=summary.text)
                    self.emit("response.reasoning_summary_part.done", summary_index=0, part=summary)
            case CustomCall():
                self.emit("response.custom_tool_call_input.delta", delta=item.input)
                self.emit("response.custom_tool_call_input.done", input=item.input)
            case FunctionCall():
                self.emit("response.function_call_arguments.delta", delta=item.arguments)
                self.emit("response.function_call_arguments.done", name=item.name, arguments=item.arguments)
            case ShellCall():
                self.write_commands(item.action.commands)
                self._end_command()
            case ShellOutput():
                for at, result in enumerate(item.output):
                    self.emit("response.shell_call_output_content.done", command_index=at, output=[result])
            case CodeInterpreterCall(status="completed"):
                self.emit("response.code_interpreter_call.completed")
            case McpListTools():
                self.emit("response.mcp_list_tools.failed" if item.error else "response.mcp_list_tools.completed")
            case McpCall():
                self.emit("response.mcp_call.completed" if item.status == "completed" else "response.mcp_call.failed")

    def _emit(self, type: str, /, **fields: Any) -> None:
        if self._feed:
            self._feed.emit(type, output_index=self.index, **fields)


class Output:
    def __init__(self, feed: Feed | None, *, names_agents: bool = False, next_index: int = 0) -> None:
        self.feed = feed
        self._names_agents = names_agents
        self._next_index = next_index

    def open(self, agent: str, item: Item) -> Slot:
        """`item` needs its id; the rest of it may still change.

        A subagent's items stay out of the output, where clients would read its words as the answer.
        """
        if agent != ROOT:
            return Slot(None, None, item)
        slot = Slot(self.feed, self._next_index, _with(item, agent=AgentName(agent)) if self._names_agents else item)
        self._next_index += 1
        slot.begin()
        return slot

    def add(self, agent: str, item: Item) -> Slot:
        """An item that is already whole. The slot holds it as the caller was shown it."""
        slot = self.open(agent, item)
        if isinstance(item, Message | Reasoning) and item.text:
            slot.write(item.text)
        slot.close(item)
        return slot

    async def room(self) -> None:
        if self.feed:
            await self.feed.room()

    def begin(self, response: Response) -> None:
        if self.feed:
            self.feed.emit("response.created", response=response)
            self.feed.emit("response.in_progress", response=response)

    def end(self, response: Response, cause: str | None = None) -> None:
        """`cause` is our own code for a failure. The response's is one of the few that the SDK accepts."""
        if not self.feed:
            return
        if error := response.error:
            # Flat, as the SDK types it. Nested under `error`, it would make the SDK raise before `response.failed`.
            self.feed.emit("error", code=error.code, cause=cause, message=error.message, param=None)
        self.feed.emit(_ENDINGS.get(response.status, "response.incomplete"), response=response)


def as_stream(response: Response) -> Feed:
    """The stream of a response that has already ended."""
    output = Output(feed := Feed())
    output.begin(replace(response, status="in_progress", output=[], usage=None, error=None, completed_at=None))
    for item in response.output:
        output.add(ROOT, item)
    output.end(response)
    feed.close()
    return feed


def _with(item: AnyItem, **changes: Any) -> AnyItem:
    return replace(item, **changes)


def _without_content(item: Item) -> Item:
    match item:
        case Message():
            return replace(item, content=[], status="in_progress")
        case Reasoning():
            return replace(item, content=[], summary=[])
        case CustomCall():
            return replace(item, input="", status="in_progress")
        case PatchCall() | ToolSearchCall() | ToolSearchOutput():
            return _with(item, status="in_progress")
        case FunctionCall():
            return replace(item, arguments="", status="in_progress")
        case ShellCall():
            return replace(item, action=replace(item.action, commands=[]), status="in_progress")
        case ShellOutput():
            return replace(item, output=[], status="in_progress")
        case CodeInterpreterCall():
            return replace(item, code="", outputs=[], status="in_progress")
        case McpListTools():
            return replace(item, tools=[], error=None)
        case McpCall():
            return replace(item, arguments="", output=None, error=None, status="in_progress")
    return item
