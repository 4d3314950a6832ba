"""The fields of a request for a response."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from skillyard.errors import InvalidRequest
from skillyard.models.prompt import Options, OutputFormat
from skillyard.notices import no_effect
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.runs.wire.part_limits import MAX_ITEMS
from skillyard.runs.wire.tool_options import (
    AutoContainer,
    LocalEnvironment,
    MultiAgent,
    RequestChoice,
    RequestTool,
    ShellTool,
    ToolSearchTool,
)
from skillyard.sessions.client_tools import ClientTool, CustomTool, FunctionTool, NamespaceTool, Strict
from skillyard.sessions.items import AdditionalTools, InContainer, Item, ToolSearchOutput

_MAX_MCP_SERVERS = 16

Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]
Include = Literal[
    "events",
    "reasoning.encrypted_content",
    "message.input_image.image_url",
    "web_search_call.results",
    "web_search_call.action.sources",
    "file_search_call.results",
    "code_interpreter_call.outputs",
    "computer_call_output.output.image_url",
]


class ItemReference(Struct, frozen=True, tag="item_reference"):
    id: str


class CompactionTrigger(Struct, frozen=True, tag="compaction_trigger"):
    pass


InputItem = Item | ItemReference | CompactionTrigger


class TextFormat(Strict, frozen=True, tag="text"):
    pass


class JsonObjectFormat(Strict, frozen=True, tag="json_object"):
    pass


class JsonSchemaFormat(Strict, frozen=True, kw_only=True, tag="json_schema"):
    name: str = "output"
    schema: dict[str, Any]
    description: str | None = None
    strict: bool | None = None


class TextOptions(Strict, frozen=True, kw_only=True):
    format: TextFormat | JsonObjectFormat | JsonSchemaFormat = TextFormat()
    verbosity: Literal["low", "medium", "high"] | msgspec.UnsetType = msgspec.UNSET


class ReasoningOptions(Strict, frozen=True, kw_only=True):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None
    context: Literal["auto", "all_turns"] | msgspec.UnsetType = msgspec.UNSET


class ContextManagement(Strict, frozen=True, kw_only=True):
    type: Literal["compaction"]
    compact_threshold: Annotated[int, Meta(ge=1000)] | None = None
    instructions: Annotated[str | None, Meta(description="How to summarize, in place of our own words.")] = None


class ConversationId(Struct, frozen=True):
    id: str


class ParentEvent(Strict, frozen=True, kw_only=True):
    """The head of the client's own log, and how many of the inputs that log already holds."""

    hash: Annotated[str, Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    items: Annotated[int, Meta(ge=0)]


class ResponseRequest(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    model: str | None = None
    input: str | Annotated[list[InputItem], Meta(max_length=MAX_ITEMS)] = []
    instructions: str | None = None
    tools: Annotated[list[RequestTool], Meta(max_length=512)] = []
    tool_choice: RequestChoice = "auto"
    parallel_tool_calls: bool = True
    max_tool_calls: Annotated[int, Meta(ge=0)] | None = None
    max_output_tokens: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    multi_agent: MultiAgent | None = None
    context_management: Annotated[list[ContextManagement], Meta(max_length=1)] = []
    truncation: Literal["auto", "disabled"] = "disabled"

    store: bool | None = None
    background: bool = False
    stream: bool = False
    previous_response_id: str | None = None
    conversation: str | ConversationId | None = None
    parent_event: ParentEvent | None = None
    include: list[Include] = []
    metadata: Metadata = {}

    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    top_logprobs: Literal[0] = 0
    prompt_cache_key: str | None = None

    user: str | None = None
    safety_identifier: str | None = None

    # These change no result, so they get a warning and not an error.
    service_tier: Annotated[str | None, no_effect("auto", "default")] = None
    prompt_cache_retention: Annotated[str | None, no_effect()] = None
    prompt_cache_options: Annotated[dict[str, Any] | None, no_effect()] = None
    stream_options: Annotated[dict[str, Any] | None, no_effect({"include_obfuscation": False})] = None
    storage_routing: Annotated[dict[str, Any] | None, no_effect()] = None
    background_options: Annotated[dict[str, Any] | None, no_effect()] = None
    access_programs: Annotated[dict[str, Any] | None, no_effect()] = None
    client_metadata: Annotated[dict[str, Any] | None, no_effect()] = None
    image: Annotated[dict[str, Any] | None, no_effect()] = None

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if isinstance(self.conversation, ConversationId) else self.conversation

    @property
    def environment(self) -> AutoContainer | InContainer | LocalEnvironment | None:
        """Where shell calls run. None without the shell tool."""
        shell = next((tool for tool in self.tools if isinstance(tool, ShellTool)), None)
        return None if shell is None else shell.environment or LocalEnvironment()

    @property
    def client_tools(self) -> list[ClientTool]:
        return [tool for tool in self.tools if isinstance(tool, ClientTool)]

    @property
    def mcp_servers(self) -> list[McpTool]:
        return [tool for tool in self.tools if isinstance(tool, McpTool)]

    @property
    def wants_summary(self) -> bool:
        return bool(self.reasoning and self.reasoning.summary)

    @property
    def compaction(self) -> ContextManagement:
        return self.context_management[0] if self.context_management else ContextManagement(type="compaction")

    @property
    def only_compacts(self) -> bool:
        return bool(self.input) and isinstance(self.input[-1], CompactionTrigger)

    def options(self) -> Options:
        wanted, reasoning = self.text.format, self.reasoning or ReasoningOptions()
        output_format = OutputFormat() if isinstance(wanted, JsonObjectFormat) else None
        if isinstance(wanted, JsonSchemaFormat):
            output_format = OutputFormat(
                schema=wanted.schema, name=wanted.name, description=wanted.description, strict=bool(wanted.strict)
            )
        return Options(
            parallel_tool_calls=self.parallel_tool_calls,
            output_format=output_format,
            temperature=self.temperature,
            top_p=self.top_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            reasoning_effort=reasoning.effort,
            reasoning_summary=reasoning.summary,
            verbosity=self.text.verbosity or None,
            cache_key=self.prompt_cache_key,
        )

    def stores(self, default: bool) -> bool:
        """Whether the server keeps a transcript. Raises if the request asks for things that exclude each other."""
        needs = "background" if self.background else "conversation" if self.conversation is not None else None
        if needs and self.store is False:
            raise InvalidRequest(
                f"`{needs}` needs a stored response. Leave `store` out, or set it to true.",
                code="store_required",
                param="store",
            )
        if self.conversation is not None and self.previous_response_id is not None:
            raise InvalidRequest(
                "Give `conversation` or `previous_response_id`, not both.",
                code="conflicting_fields",
                param="conversation",
            )
        if self.parent_event and (needs or self.store or self.previous_response_id is not None):
            raise InvalidRequest(
                "`parent_event` continues a log that the client keeps, so it excludes `store`, `background`, "
                "`conversation` and `previous_response_id`.",
                code="conflicting_fields",
                param="parent_event",
            )
        if self.store is not None:
            return self.store
        return bool(needs or self.previous_response_id or (default and not self.parent_event))

    def __post_init__(self) -> None:
        hosted = [tool.__struct_config__.tag for tool in self.tools if not isinstance(tool, ClientTool | McpTool)]
        if len(set(hosted)) < len(hosted):
            raise InvalidRequest("`tools` can hold each built-in tool only once.", code="duplicate_tool", param="tools")
        labels = [server.server_label for server in self.mcp_servers]
        if len(set(labels)) < len(labels):
            raise InvalidRequest("Two MCP servers have the same `server_label`.", code="duplicate_tool", param="tools")
        if len(labels) > _MAX_MCP_SERVERS:
            raise InvalidRequest(
                f"`tools` can hold up to {_MAX_MCP_SERVERS} MCP servers.", code="invalid_value", param="tools"
            )
        searches = any(isinstance(tool, ToolSearchTool) for tool in self.tools)
        for path, tool in _callable(self.tools, "tools"):
            if tool.defer_loading and not searches:
                field = f"{path}.defer_loading"
                raise InvalidRequest(
                    f"`{field}` needs a `tool_search` tool to load it.", code="unsupported_field", param=field
                )
            _refuse_async(path, tool)
        for number, item in enumerate([] if isinstance(self.input, str) else self.input):
            if isinstance(item, ToolSearchOutput | AdditionalTools):
                for path, tool in _callable(item.tools, f"input[{number}].tools"):
                    _refuse_async(path, tool)


def _callable(tools: Sequence[RequestTool], path: str) -> Iterator[tuple[str, FunctionTool | CustomTool]]:
    for number, tool in enumerate(tools):
        if isinstance(tool, NamespaceTool):
            yield from _callable(tool.tools, f"{path}[{number}].tools")
        elif isinstance(tool, FunctionTool | CustomTool):
            yield f"{path}[{number}]", tool


def _refuse_async(path: str, tool: FunctionTool | CustomTool) -> None:
    if tool.asynchronous:
        field = f"{path}.async"
        raise InvalidRequest(f"`{field}` is not supported here.", code="unsupported_field", param=field)


class CompactRequest(Struct, frozen=True, kw_only=True):
    """`instructions` say how to summarize."""

    model: str
    input: str | Annotated[list[InputItem], Meta(max_length=MAX_ITEMS)] = []
    previous_response_id: str | None = None
    instructions: str | None = None
