"""The `aptl-mcp intel` command."""
