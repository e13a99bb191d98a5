"""`Remote`: another MCP server, mounted as a source."""
