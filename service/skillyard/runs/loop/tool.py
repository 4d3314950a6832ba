"""The interface of a tool: what the model may call, and what becomes of a call."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct

from skillyard.models import prompt
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.wire.output import Slot
from skillyard.sessions.events import Body
from skillyard.sessions.items import Annotation, FunctionCall, FunctionOutput, InputImage, InputText, Item

T = TypeVar("T")

INTERRUPTED = "The call was interrupted, and may have done part of its work. It was not run again."


class BadCall(Exception):
    """The model made a call that cannot be run. The message goes back to it as the result."""


class Result(Struct, frozen=True, kw_only=True):
    """`text` and `images` are for the model, and `item` is for the client. `events` are logged before the result."""

    text: str
    images: Sequence[InputImage] = ()
    failed: bool = False
    item: Item | None = None
    events: Sequence[Body] = ()

    def for_model(self, call_id: str) -> FunctionOutput:
        return FunctionOutput(
            call_id=call_id,
            output=[InputText(self.text), *self.images] if self.images else self.text,
            status="incomplete" if self.failed else "completed",
        )


class Invocation:
    """One call that waits for its result. `item` is what `Tool.accept` returned for it."""

    def __init__(self, agent: AgentContext, call: FunctionCall, item: Item | None, slot: Slot | None = None) -> None:
        self.agent = agent
        self.call = call
        self.item = item
        self.slot = slot

    def open(self, item: Item) -> Slot:
        """Begin the result's item. Call it before the first `await`, so that results keep the order of their calls."""
        self.slot = self.slot or self.agent.open_item(item)
        return self.slot


class Tool(ABC):
    """One tool of one run, shared by its agents. `type` is its type in the request.

    Unless it is a `HostedTool`, the client runs it: the response ends at a call, and the next request has the result.
    """

    type: str
    definitions: Sequence[prompt.Tool] = ()
    instructions: str | None = None

    @property
    def functions(self) -> Sequence[str]:
        """The names that it answers to. A tool may also take a function that it does not offer just now."""
        return [definition.name for definition in self.definitions]

    def is_named_by(self, reference: Mapping[str, Any]) -> bool:
        """Whether a `tool_choice`, or an entry of its allowed tools, means this tool."""
        return bool(reference.get("type") == self.type)

    @abstractmethod
    def accept(self, call: FunctionCall) -> Item | None:
        """Check a call, and return the output item that stands for it, if any. Raises BadCall."""


class HostedTool(Tool):
    """A tool that the server runs. Every method but `accept` and `execute` is an optional hook."""

    commits_before_acting = False
    """The tool flushes a commit of its own before a call has a lasting effect, so the run need not flush first."""

    async def open(self) -> None:
        """Called before the first step, and again in a process that resumes the run. It may set `definitions`.

        Put on `run.stack` what must be released even if the run is only suspended.
        """

    def for_subagent(self) -> Self:
        """What a subagent inherits. Asked after `open`."""
        return self

    async def before_work(self, agent: AgentContext) -> None:
        """Called with the root agent once the response has begun, or is resumed. An error fails the response."""

    @abstractmethod
    async def execute(self, invocation: Invocation) -> Result:
        """The calls of one step run concurrently. A resumed run executes again each call that has no result."""

    def interrupted(self, invocation: Invocation) -> Result:
        """The result of a call that was cancelled. It needs an item if the invocation has opened one."""
        return Result(text=INTERRUPTED, failed=True)

    def begin_item(self, call_id: str) -> Item | None:
        """An item to show on the stream while the model is still writing the call. `accept` gives its final form."""
        return None

    def stream_arguments(self, slot: Slot, arguments: str) -> None:
        """Write to the item from `begin_item` what can be read of the incomplete JSON in `arguments`."""

    def annotate(self, text: str, final: bool) -> list[Annotation]:
        """Citations for a message. It is `final` if the model made no call with it."""
        return []

    async def before_step(self, agent: AgentContext) -> None:
        """The only place where a tool may add to the context of an agent that is running."""

    async def before_compaction(self, agent: AgentContext) -> None:
        """Refresh here a note that survives the compaction."""

    async def has_more_work(self, agent: AgentContext) -> bool:
        """Asked when the model has stopped calling tools. True gives it another step."""
        return False

    async def before_pause(self, agent: AgentContext) -> None:
        """Called when the response is about to end with a call that the client must answer."""

    async def close(self) -> None:
        """Called before the response's last event, also when it failed or was cancelled."""


class Toolset:
    """The tools of one agent. A tool may change its definitions between steps, as a deferred one does."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.all = tools
        self.hosted = [tool for tool in tools if isinstance(tool, HostedTool)]

    @property
    def definitions(self) -> list[prompt.Tool]:
        return [definition for tool in self.all for definition in tool.definitions]

    def find(self, function: str) -> Tool | None:
        """Of two tools that answer to one name, the later wins, and the client's come last."""
        return next((tool for tool in reversed(self.all) if function in tool.functions), None)

    def find_hosted(self, function: str) -> HostedTool | None:
        tool = self.find(function)
        return tool if isinstance(tool, HostedTool) else None


def arguments_of(call: FunctionCall, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(call.arguments.strip() or "{}", type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadCall(f"Invalid arguments for {call.name}: {error}. Call it again with valid ones.") from None
    except (msgspec.DecodeError, RecursionError):
        raise BadCall(
            f"The arguments for {call.name} are not valid JSON, or were cut off. Call it again with a JSON object."
        ) from None
