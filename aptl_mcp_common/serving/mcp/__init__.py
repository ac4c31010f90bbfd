"""The MCP server, over stdio and over Streamable HTTP."""
