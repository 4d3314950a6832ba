"""A request for a response: its fields, and reading it as clients really write it."""

import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from skillyard.errors import InvalidRequest
from skillyard.models.prompt import Options, OutputFormat
from skillyard.runs.tool_options import FunctionTool, MultiAgent, RequestChoice, RequestTool, ShellTool, Strict
from skillyard.sessions.items import Item

T = TypeVar("T")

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
    input: str | Annotated[list[InputItem], Meta(max_length=50_000)] = []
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

    # These change no result, so they are accepted and have no effect.
    service_tier: str | None = None
    user: str | None = None
    safety_identifier: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    stream_options: dict[str, Any] | None = None
    storage_routing: dict[str, Any] | None = None
    background_options: dict[str, Any] | None = None
    access_programs: dict[str, Any] | None = None
    image: dict[str, Any] | None = None

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if isinstance(self.conversation, ConversationId) else self.conversation

    @property
    def shell(self) -> ShellTool | None:
        return next((tool for tool in self.tools if isinstance(tool, ShellTool)), None)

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
        hosted = [tool.__struct_config__.tag for tool in self.tools if not isinstance(tool, FunctionTool)]
        if len(set(hosted)) < len(hosted):
            raise InvalidRequest("`tools` can hold each built-in tool only once.", code="duplicate_tool", param="tools")
        for number, tool in enumerate(self.tools):
            if isinstance(tool, FunctionTool) and (tool.defer_loading or tool.asynchronous):
                field = f"tools[{number}].{'defer_loading' if tool.defer_loading else 'async'}"
                raise InvalidRequest(f"`{field}` is not supported here.", code="unsupported_field", param=field)


class CompactRequest(Struct, frozen=True, kw_only=True):
    """`instructions` say how to summarize."""

    model: str
    input: str | Annotated[list[InputItem], Meta(max_length=50_000)] = []
    previous_response_id: str | None = None
    instructions: str | None = None


def read(body: bytes, kind: type[T]) -> T:
    """Decode a request whose `input` or `items` are in any of the forms that OpenAI's API takes."""
    try:
        fields = _without_nulls(msgspec.json.decode(body or b"{}"))
        if isinstance(fields, dict):
            for name in ("input", "items"):
                if isinstance(fields.get(name), list):
                    fields[name] = [_spelled_out(item) for item in fields[name]]
            for name in fields.keys() & {"text", "reasoning"}:
                fields[name] = _without_nulls(fields[name])
            if isinstance(choice := fields.get("tool_choice"), dict) and str(choice.get("type")).startswith(
                "web_search"
            ):
                fields["tool_choice"] = {"type": "web_search_preview"}
            if isinstance(fields.get("tools"), list):
                fields["tools"] = [_tool(tool) for tool in fields["tools"]]
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise _refusal(str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The body is not valid JSON: {error}.", code="invalid_json") from None


def _without_nulls(value: Any) -> Any:
    return {name: inner for name, inner in value.items() if inner is not None} if isinstance(value, dict) else value


def _tool(tool: Any) -> Any:
    if isinstance(tool, dict) and str(tool.get("type")).startswith("web_search"):
        tool = tool | {"type": "web_search"}
    return _without_nulls(tool)


def _spelled_out(item: Any) -> Any:
    """Supply the `type` that messages and references may lack, and the parts that a string stands for."""
    if not isinstance(item := _without_nulls(item), dict):
        return item
    if item.setdefault("type", "message" if "role" in item or "content" in item else "item_reference") == "message":
        text_type = "output_text" if item.get("role") == "assistant" else "input_text"
        content = item.get("content")
        if isinstance(content, str):
            content = [{"type": text_type, "text": content}]
        if isinstance(content, list):
            item["content"] = [_part(part, text_type) for part in content]
    elif item["type"] == "function_call_output" and isinstance(item.get("output"), list):
        item["output"] = [_part(part, "input_text") for part in item["output"]]
    return item


def _part(part: Any, text_type: str) -> Any:
    if isinstance(part, dict) and part.get("type") in ("input_text", "output_text", "text"):
        part = part | {"type": text_type}
    return _without_nulls(part)


def _refusal(complaint: str) -> InvalidRequest:
    reason, _, path = complaint.partition(" - at ")
    path = path.rpartition("`$")[2].strip(".`")
    if named := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", reason, re.DOTALL):
        field = f"{path}.{named[2]}".removeprefix(".")
        if named[1] == "missing required":
            return InvalidRequest(f"`{field}` is required.", code="missing_field", param=field)
        return InvalidRequest(f"`{field}` is not supported here.", code="unsupported_field", param=field)
    if named := re.fullmatch(r"Invalid (?:enum )?value (.*)", reason, re.DOTALL):
        return InvalidRequest(f"`{path}`: {named[1]} is not supported here.", code="unsupported_value", param=path)
    return InvalidRequest(f"`{path or 'body'}`: {reason}.", code="invalid_value", param=path or None)
