"""The `aptl-mcp client-config` command."""
