"""The ways that a client reaches a server."""
