"""The limit on a caller's open shells. It is apart from the tools, so that `--help` need not import them."""

SHELLS = "shells"
"""The name under which `Limits.resources` holds the limit."""
DEFAULT_MAX_SHELLS = 32
