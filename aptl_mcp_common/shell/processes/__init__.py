"""Finds and ends what our shells have started on a target, even after a crash of the server."""
