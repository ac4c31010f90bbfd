"""Serves a runtime: MCP over stdio and HTTP, the HTTP gate, and callers with their rights."""
