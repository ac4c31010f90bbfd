"""Writes the command that starts aptl-mcp, for a client's settings or for the operator to paste."""

import shlex
import shutil
import sys
import sysconfig


def program() -> list[str]:
    """Return the words that start this installation, from any folder and with any `PATH`."""
    script = shutil.which("aptl-mcp", path=sysconfig.get_path("scripts"))
    # Without -P, a file in the working folder could shadow one of our modules.
    return [script] if script else [sys.executable, "-P", "-m", "aptl_mcp_common"]


def command_line(*arguments: str) -> str:
    """Return a command to paste. It has the short name only if `PATH` leads to this installation."""
    words = program()
    return shlex.join([*(["aptl-mcp"] if words == [shutil.which("aptl-mcp")] else words), *arguments])
