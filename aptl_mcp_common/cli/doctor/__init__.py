"""Tries each step on the way to a config's targets, and names the key behind the one that fails."""
