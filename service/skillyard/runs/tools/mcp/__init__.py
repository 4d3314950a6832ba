"""Tools on remote MCP servers."""
