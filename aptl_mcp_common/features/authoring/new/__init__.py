"""The `aptl-mcp new` command."""
