"""The `aptl-mcp serve` command."""
