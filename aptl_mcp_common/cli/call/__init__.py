"""The `aptl-mcp call` command."""
