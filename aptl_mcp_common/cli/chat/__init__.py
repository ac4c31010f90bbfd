"""The `aptl-mcp chat` command."""
