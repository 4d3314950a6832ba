"""The MCP server at /mcp: a project's skills, and containers to use them in."""
