"""The path that every call takes, from the catalogue of tools to the reply."""
