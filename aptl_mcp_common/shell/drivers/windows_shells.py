"""The drivers for PowerShell and cmd."""

from ...channels.identity import BOOT_ID_FILE, TAG_VARIABLE, server_id
from ...config.containers import code_page_of
from ...errors import ToolError
from ..dialects.cmd import Cmd
from ..dialects.powershell import PowerShell
from ..machine import Machine
from .base import OutputSinks
from .pipe_shell import PipeShell
from .process_table import ChannelProcesses
from .windows_processes import end_tree, parse_listing

# This does for PowerShell on Linux what `identify` does for a POSIX shell.
_IDENTIFY = (
    "if ($IsLinux) {{ & {{ $own, $boot, $first = '/proc/self/stat', '{boot_id}', '/proc/1/stat' | "
    "ForEach-Object {{ try {{ [IO.File]::ReadAllText($_) }} catch {{ '' }} }}; "
    "$env:{variable} = '{server}:' + ($own -split '\\) ')[-1].Split(' ')[3]; "
    '[Console]::Out.Write("<$boot|$first|$own>") }} }}; '
)


class PowerShellOnPipes(PipeShell):
    """PowerShell, on Windows or on Linux. Its identity is `<pid>/windows`, or its process session's id."""

    _name = "PowerShell"
    _start_commands = tuple(
        f"{one} -NoLogo -NoProfile -NonInteractive -Command -" for one in ("pwsh", "powershell")
    )
    _formatter: PowerShell = PowerShell()

    def _setup_script(self) -> str:
        identify = _IDENTIFY.format(variable=TAG_VARIABLE, server=server_id(), boot_id=BOOT_ID_FILE)
        return identify + self._formatter.setup(self._token, self._machine.target.columns)

    def _processes(self, closed_at: float) -> ChannelProcesses | None:
        # The whole process session counts: PowerShell may be the child of a login shell, and orphans can
        # be recognised only by their session.
        identity = self._identity or ""
        return ChannelProcesses(int(identity), self._opened_at, closed_at) if identity.isdigit() else None

    async def _end_processes(self) -> bool:
        if processes := self._processes(self._closed_at):
            return await self._machine.processes.end_all(processes)
        if self._exit_marker_seen or self._channel.ended:
            return False  # Windows reuses pids quickly, so this one may now be another process's
        pid = int((self._identity or "").removesuffix("/windows"))
        return await end_tree(self._machine.transport, lambda one: one.pid == pid)


class CmdOnPipes(PipeShell):
    """Windows' cmd, in the code page of the target's encoding."""

    _name = "cmd"
    _start_commands = ("cmd /d /q /e:on /v:on",)
    _formatter: Cmd

    def __init__(self, machine: Machine, sinks: OutputSinks) -> None:
        self._encoding = machine.target.encoding
        try:
            self._formatter = Cmd(code_page_of(self._encoding))
        except ValueError as error:
            raise ToolError(f"The encoding {error}.", config_key="encoding") from None
        super().__init__(machine, sinks)

    def _setup_script(self) -> str:
        return self._formatter.setup(self._token)

    def _ask_to_exit(self) -> None:
        self._channel.send(b"exit\r\n")

    async def _end_processes(self) -> bool:
        if self._exit_marker_seen or self._channel.ended:
            return False
        # cmd cannot report its own pid, so it is found by our token in its command line. Wine hides the
        # command lines of other processes. There, it is found as the parent of the wmic that it ran
        # when it started.
        listed = parse_listing(self._streams[0].preamble.take())
        parents = [one.parent for one in listed if "wmic" in one.command_line]
        return await end_tree(
            self._machine.transport,
            lambda one: f"/k rem {self._token}" in one.command_line or parents == [one.pid],
        )
