from typing import Annotated

from msgspec import Meta, Struct


class McpSettings(Struct, frozen=True, kw_only=True):
    """Remote MCP servers"""

    mcp_list_seconds: Annotated[
        float, Meta(gt=0, description="For connecting to an MCP server and listing its tools.")
    ] = 30
    mcp_call_seconds: Annotated[float, Meta(gt=0, description="For one call of an MCP server's tool.")] = 300
    mcp_max_reply_bytes: Annotated[
        int, Meta(gt=0, description="The most that an MCP server may send for its list of tools, or for one call.")
    ] = 8 << 20
