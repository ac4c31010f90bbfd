"""The `aptl-mcp doctor` command, which tries each step of connecting to the targets of a config."""
