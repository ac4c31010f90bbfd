"""The HTTP server, and the checks on a request that all front ends share."""
