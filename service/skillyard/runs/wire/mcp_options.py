"""The `mcp` entry of a request's `tools`, and which of a server's tools it selects."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from skillyard.errors import InvalidRequest
from skillyard.notices import no_effect
from skillyard.sessions.client_tools import Strict
from skillyard.sessions.items import McpListedTool

_Names = Annotated[list[str], Meta(max_length=1000)]
_HeaderName = Annotated[str, Meta(pattern=r"^[\w!#$%&'*+.^`|~-]{1,128}\Z")]
_HeaderValue = Annotated[str, Meta(max_length=8192)]


class McpFilter(Strict, frozen=True, kw_only=True, omit_defaults=True):
    """A tool matches if it meets every condition that is given."""

    tool_names: _Names | None = None
    read_only: bool | None = None

    def matches(self, tool: McpListedTool) -> bool:
        return (self.tool_names is None or tool.name in self.tool_names) and self.read_only in (None, tool.read_only)


class McpApprovalFilter(Strict, frozen=True, kw_only=True, omit_defaults=True):
    always: McpFilter | None = None
    never: McpFilter | None = None


class McpTool(Strict, frozen=True, kw_only=True, tag="mcp"):
    server_label: Annotated[str, Meta(min_length=1, max_length=64)]
    server_url: Annotated[str | None, Meta(description="Echoed and logged without its path and query.")] = None
    server_description: Annotated[str, Meta(max_length=4000)] | None = None
    authorization: Annotated[_HeaderValue | None, Meta(description="A bearer token. Never echoed or logged.")] = None
    headers: Annotated[
        Annotated[dict[_HeaderName, _HeaderValue], Meta(max_length=32)] | None,
        Meta(description="Never echoed or logged."),
    ] = None
    allowed_tools: _Names | McpFilter | None = None
    require_approval: Literal["always", "never"] | McpApprovalFilter = "always"
    allowed_callers: list[Literal["direct"]] | None = None
    defer_loading: Annotated[bool | None, no_effect(False)] = None
    connector_id: Annotated[str | None, Meta(description="Refused.")] = None
    tunnel_id: Annotated[str | None, Meta(description="Refused.")] = None

    def __post_init__(self) -> None:
        for field in ("connector_id", "tunnel_id"):
            if getattr(self, field) is not None:
                raise InvalidRequest(
                    f"`{field}` names a service that only OpenAI hosts. Give the `server_url` of an MCP server.",
                    code="unsupported_field",
                    param=f"tools.{field}",
                )

    @property
    def allowed(self) -> McpFilter:
        given = self.allowed_tools
        return given if isinstance(given, McpFilter) else McpFilter(tool_names=given)

    def needs_approval(self, tool: McpListedTool) -> bool:
        """In doubt it does: if both filters match, if neither does, and if `never` has no condition."""
        rule = self.require_approval
        if isinstance(rule, str):
            return rule == "always"
        always, never = (bool(one and one != McpFilter() and one.matches(tool)) for one in (rule.always, rule.never))
        return always or not never

    def without_credentials(self) -> "McpTool":
        """Many servers put a key in the URL's path or query, so only the scheme and the host stay."""
        url = urlsplit((self.server_url or "").strip())
        return replace(self, server_url=f"{url.scheme}://{url.netloc}", authorization=None, headers=None)
