"""A channel, which runs commands on the server's own machine."""

import getpass
import os
import shlex
from collections.abc import Sequence

from aptl_mcp_common import CommandChannel, Deferred, LocalPath


class Local(CommandChannel):
    """Runs commands as the server's account, without its variables. It is not a sandbox."""

    home: Deferred[LocalPath]
    """The folder in which each shell starts."""

    def machine_name(self) -> str:
        return "localhost"

    def account_name(self) -> str:
        return getpass.getuser()

    def command_line(self, command: Sequence[str], *, terminal: bool) -> list[str]:
        if terminal:  # util-linux's `script` runs a command on a new terminal
            command = [
                "script",
                "--quiet",
                "--return",
                "--command",
                f"exec {shlex.join(command)}",
                os.devnull,
            ]
        variables = [f"HOME={self.home}", f"PATH={os.defpath}", "LANG=C.UTF-8"]
        return ["env", "--ignore-environment", f"--chdir={self.home}", *variables, *command]
