"""Turns a config's `api`, `queries` and `tools` blocks into tools that call HTTP services."""
