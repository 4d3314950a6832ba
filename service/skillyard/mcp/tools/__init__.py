"""The tools that an MCP client's model is offered."""
