"""What a model is asked, in no provider's terms."""

from typing import Any, Literal

from msgspec import Struct

Phase = Literal["commentary", "final_answer"]


class Sealed(Struct, frozen=True):
    """Opaque provider state: a signature, or encrypted reasoning. It is sent back only to the model that issued it."""

    issuer: str
    data: str


class Part(Struct, frozen=True, gc=False, omit_defaults=True, tag_field="type"):
    pass


class Text(Part, frozen=True, tag="text"):
    text: str
    phase: Phase | None = None
    """Of an assistant's text, where its upstream gave one. Such upstreams want it back."""


class Image(Part, frozen=True, tag="image"):
    url: str
    """A `data:` URL, or an address that the upstream fetches."""
    detail: Literal["auto", "low", "high", "original"] = "auto"


class Document(Part, frozen=True, tag="document"):
    """A PDF for the model itself to read."""

    filename: str
    url: str
    """A `data:` URL."""


class Reasoning(Part, frozen=True, tag="reasoning"):
    text: str
    """Empty when the upstream disclosed nothing readable."""
    sealed: Sealed | None = None


class ToolCall(Part, frozen=True, tag="tool_call"):
    id: str
    name: str
    arguments: str
    """As the model wrote them, so not always valid JSON. Adapters make that safe to send back."""
    sealed: Sealed | None = None


class ToolResult(Part, frozen=True, tag="tool_result"):
    call_id: str
    content: tuple[Text | Image, ...]
    is_error: bool = False


ReplyPart = Text | Reasoning | ToolCall
Content = Text | Image | Document | Reasoning | ToolCall | ToolResult
Role = Literal["system", "user", "assistant", "tool"]


class Message(Struct, frozen=True, gc=False):
    """Neighbours may share a role: adapters join them as their protocol requires.

    `system` holds Text; `user` Text, Image and Document; `assistant` Text, Reasoning and ToolCall; `tool` ToolResult.
    """

    role: Role
    content: tuple[Content, ...]


class Tool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False


class NamedTool(Struct, frozen=True):
    """The tool choice that forces a call of this tool."""

    name: str


ToolChoice = Literal["auto", "none", "required"] | NamedTool


class OutputFormat(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The reply must be JSON: of this schema, or any object when there is none."""

    schema: dict[str, Any] | None = None
    name: str = "output"
    description: str | None = None
    strict: bool = False


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to generate. None leaves the choice to the upstream."""

    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True
    output_format: OutputFormat | None = None
    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    reasoning_effort: str | None = None
    reasoning_summary: str | None = None
    verbosity: str | None = None
    cache_key: str | None = None


class Prompt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    instructions: str | None = None
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    options: Options = Options()
