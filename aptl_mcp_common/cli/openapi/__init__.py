"""Turns operations of an OpenAPI 3 file into a config's queries."""
