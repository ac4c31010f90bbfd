"""The HTTP server, and the checks that it makes for every front end mounted on it."""
