"""The `aptl-mcp access` command."""
