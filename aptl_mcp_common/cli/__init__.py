"""The `aptl-mcp` command line: the flags and printing of the library's own commands.

A command imports its implementation only when it runs, so that `--help` is fast.
"""

from .group import main

__all__ = ["main"]
