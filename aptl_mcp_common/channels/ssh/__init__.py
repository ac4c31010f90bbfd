"""Logging in, host keys, and the pool of connections and channels."""
