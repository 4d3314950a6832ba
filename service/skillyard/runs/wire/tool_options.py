"""The `tools` and `tool_choice` of a request."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta

from skillyard.errors import InvalidRequest
from skillyard.notices import no_effect
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.sessions.client_tools import ClientTool, Strict, function_name
from skillyard.sessions.items import InContainer
from skillyard.skills.references import SkillRequests
from skillyard.workspaces.network.policy import NetworkPolicy
from skillyard.workspaces.records import MemoryLimit, Packages


class AutoContainer(Strict, frozen=True, kw_only=True, tag="container_auto"):
    """The container that the history names, or else a new one. It keeps its `skills` and `packages` if left out."""

    file_ids: Annotated[list[str], Meta(max_length=50)] | None = None
    skills: SkillRequests | None = None
    packages: Packages | None = None
    network_policy: NetworkPolicy | None = None
    memory_limit: MemoryLimit | None = None
    image: str | None = None
    container_id: Annotated[str | None, Meta(description="Reuse this container, not the one in the history.")] = None


class LocalSkill(Strict, frozen=True, kw_only=True):
    name: str
    description: str
    path: str


class LocalEnvironment(Strict, frozen=True, kw_only=True, tag="local"):
    skills: Annotated[list[LocalSkill], Meta(max_length=200)] | None = None


class ShellTool(Strict, frozen=True, kw_only=True, tag="shell"):
    environment: AutoContainer | InContainer | LocalEnvironment | None = None
    allowed_callers: list[Literal["direct"]] | None = None


class InterpreterContainer(AutoContainer, frozen=True, kw_only=True, tag="auto"):
    """`container_auto`, by the name that the code interpreter gives it."""


class CodeInterpreterTool(Strict, frozen=True, kw_only=True, tag="code_interpreter"):
    container: str | InterpreterContainer
    allowed_callers: list[Literal["direct"]] | None = None


class SearchFilters(Strict, frozen=True, kw_only=True):
    allowed_domains: Annotated[list[str], Meta(max_length=100)] | None = None
    blocked_domains: Annotated[list[str], Meta(max_length=100)] | None = None


class WebSearchTool(Strict, frozen=True, kw_only=True, tag="web_search"):
    filters: SearchFilters | None = None
    search_context_size: Literal["low", "medium", "high"] = "medium"
    user_location: dict[str, str | None] | None = None
    external_web_access: bool | None = None
    search_content_types: Annotated[list[Literal["text", "image"]] | None, no_effect(["text"])] = None

    def __post_init__(self) -> None:
        if self.search_content_types and "text" not in self.search_content_types:
            field = "tools.search_content_types"
            raise InvalidRequest(f"`{field}`: only text can be searched here.", code="unsupported_value", param=field)


class ApplyPatchTool(Strict, frozen=True, kw_only=True, tag="apply_patch"):
    allowed_callers: list[Literal["direct"]] | None = None


class ToolSearchTool(Strict, frozen=True, kw_only=True, tag="tool_search"):
    """`description` and `parameters` are those of a search that the client runs."""

    execution: Literal["server", "client"] = "server"
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.execution == "server" and (self.description or self.parameters):
            field = f"tools.{'description' if self.description else 'parameters'}"
            raise InvalidRequest(
                f"`{field}` is only for a tool_search that the client runs.", code="unsupported_field", param=field
            )


RequestTool = ClientTool | ShellTool | CodeInterpreterTool | WebSearchTool | ApplyPatchTool | ToolSearchTool | McpTool


def canonical_type(name: str) -> str:
    """OpenAI's API also takes the search tool by older and dated names, such as `web_search_preview_2025_03_11`."""
    return "web_search" if re.fullmatch(r"web_search(_preview)?(_[\d_]+)?", name) else name


class FunctionChoice(Strict, frozen=True, tag="function"):
    name: str


class CustomChoice(Strict, frozen=True, tag="custom"):
    name: str


class PatchChoice(Strict, frozen=True, tag="apply_patch"):
    pass


class ShellChoice(Strict, frozen=True, tag="shell"):
    pass


class CodeInterpreterChoice(Strict, frozen=True, tag="code_interpreter"):
    pass


class SearchChoice(Strict, frozen=True, tag="web_search_preview"):
    """The SDK's types know the search tool only by this older name, in a choice."""


class McpChoice(Strict, frozen=True, kw_only=True, tag="mcp"):
    server_label: str
    name: str | None = None

    @property
    def function(self) -> str | None:
        return None if self.name is None else function_name(self.server_label, self.name)


class AllowedTools(Strict, frozen=True, kw_only=True, tag="allowed_tools"):
    mode: Literal["auto", "required"] = "auto"
    tools: list[dict[str, Any]]


RequestChoice = (
    Literal["auto", "none", "required"]
    | FunctionChoice
    | CustomChoice
    | PatchChoice
    | ShellChoice
    | CodeInterpreterChoice
    | SearchChoice
    | McpChoice
    | AllowedTools
)


class MultiAgent(Strict, frozen=True, kw_only=True):
    enabled: bool
    max_concurrent_subagents: Annotated[int, Meta(ge=1)] | None = None
