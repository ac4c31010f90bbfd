"""How PowerShell and cmd are started and ended."""

from ...config.containers import code_page_of
from ...errors import ToolError
from ..dialects.cmd import Cmd
from ..dialects.powershell import PowerShell
from ..machine import Machine
from .pipe_shell import PipeShell
from .shell import Listeners
from .windows_processes import end_tree, parse_listing


class PowerShellOnPipes(PipeShell):
    _name = "PowerShell"
    _requests = tuple(
        f"{one} -NoLogo -NoProfile -NonInteractive -Command -" for one in ("pwsh", "powershell")
    )
    _formatter: PowerShell = PowerShell()

    def _setup(self) -> str:
        return self._formatter.setup(self._token, self._machine.target.columns)

    async def _end_processes(self) -> bool:
        number, _, system = (self._identity or "").partition("/")
        pid = int(number)
        if system == "windows":  # which soon gives the number of a dead process to another
            return not (self._exited or self._gone) and await end_tree(
                self._machine.transport, lambda one: one.pid == pid
            )
        processes = self._machine.processes
        shell = (await processes.table()).find(pid, self._opened_at)
        # A login shell may stand between us and PowerShell, and orphans are known by their session.
        return await processes.end_all(shell.session if shell else pid, self._opened_at)


class CmdOnPipes(PipeShell):
    _name = "cmd"
    _requests = ("cmd /d /q /e:on /v:on",)
    _formatter: Cmd

    def __init__(self, machine: Machine, listeners: Listeners) -> None:
        self._encoding = machine.target.encoding
        try:
            self._formatter = Cmd(code_page_of(self._encoding))
        except ValueError as error:
            raise ToolError(f"The encoding {error}.", config_key="encoding") from None
        super().__init__(machine, listeners)

    def _setup(self) -> str:
        return self._formatter.setup(self._token)

    def _leave(self) -> None:
        self._channel.send(b"exit\r\n")

    async def _end_processes(self) -> bool:
        if self._exited or self._gone:
            return False
        # cmd cannot tell its own number, so its command line holds our token. Wine shows a process
        # no command line but its own; there, the shell is the parent of the wmic that it ran at its start.
        listed = parse_listing(self._streams[0].preamble.take())
        parents = [one.parent for one in listed if "wmic" in one.command_line]
        return await end_tree(
            self._machine.transport,
            lambda one: f"/k rem {self._token}" in one.command_line or parents == [one.pid],
        )
