"""What agents look up offline: the knowledge store, and the registry."""
