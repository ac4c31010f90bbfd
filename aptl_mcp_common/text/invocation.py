"""Writes an `aptl-mcp` command for the operator to paste."""

import shlex
import shutil
import sys


def command_line(*arguments: str) -> str:
    # An MCP client often starts the server from a virtual environment that is not on PATH.
    program = ["aptl-mcp"] if shutil.which("aptl-mcp") else [sys.executable, "-m", "aptl_mcp_common"]
    return shlex.join([*program, *arguments])
