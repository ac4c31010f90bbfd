"""Converts the operations in an OpenAPI 3 file into queries for a config."""
