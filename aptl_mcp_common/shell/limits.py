"""The limit on a caller's open shells. It has its own module, so that `--help` need not import the tools."""

SHELLS = "shells"
"""The name under which `Limits.resources` holds the limit."""
DEFAULT_MAX_SHELLS = 32
