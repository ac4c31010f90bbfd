"""The `aptl-mcp demo` command, and the small lab on loopback that it starts."""
