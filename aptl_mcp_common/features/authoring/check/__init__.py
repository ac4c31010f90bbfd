"""The `aptl-mcp check` command."""
