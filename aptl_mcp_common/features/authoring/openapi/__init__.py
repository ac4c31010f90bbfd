"""Converts the operations in an OpenAPI 3 or Swagger 2 spec into queries for a config."""
