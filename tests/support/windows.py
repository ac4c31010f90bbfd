"""SSH targets with Windows shells: the real PowerShell, and cmd under Wine."""

import asyncio
import re
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

from .account import AS_ACCOUNT, folder_for_account, give_to_account, program_for_account
from .outside import program
from .sshd import ssh_server

LOGINS = ["posix", "powershell", "cmd"]

# Wine's cmd runs only the first line of each read. A packet pipe delivers one line per read.
CMD = """#!/usr/bin/python3
import os, subprocess, sys, threading
reading, writing = os.pipe2(os.O_DIRECT)
# Debian's Wine has no preloader, so a random layout can take an address that Windows programs need.
command = ["setarch", "-R", "{wine}", "cmd", *sys.argv[1:]]
cmd = subprocess.Popen(command, stdin=reading, cwd="{prefix}/drive_c")
os.close(reading)
def feed():
    for line in open(0, "rb"):
        os.write(writing, line)
    os.close(writing)
threading.Thread(target=feed, daemon=True).start()
os._exit(cmd.wait() % 256)
"""
LOGIN_SCRIPTS = {
    "powershell": 'exec pwsh -NoProfile -c "$2"',
    "cmd": 'exec cmd /c "$2"',
    # Wine cannot wait for a Linux program. So cmd parses the request, and pwsh.bat prints the arguments.
    "cmd, for pwsh": 'exec pwsh $(cmd /c "$2" </dev/null | tr -d "\\r")',
}


class WindowsTargets:
    """SSH servers for PowerShell and cmd. Each program and server is set up when a test first needs it."""

    def __init__(self, folder, cleanups):
        self.folder = folder
        self.bin = folder / "bin"
        self._cleanups = cleanups
        self.server = cache(self._server)
        self.environment = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "POWERSHELL_TELEMETRY_OPTOUT": "1",
            "POWERSHELL_UPDATECHECK": "Off",
            "TMPDIR": str(folder / "tmp"),  # Debian's Wine looks here for its running server
            "WINEPREFIX": str(folder / "wine/prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree=;mshtml=",
        }
        folder.chmod(0o755)
        self.bin.mkdir()
        (folder / "tmp").mkdir()
        give_to_account(folder / "tmp")

    @cached_property
    def pwsh(self):
        found = Path(program("pwsh")).resolve()
        # A conda environment keeps .NET and its libraries beside PowerShell.
        root = next((one for one in found.parents if (one / "conda-meta").is_dir()), found.parent)
        reachable = folder_for_account(root, self.folder / "pwsh") / found.relative_to(root)
        return _write_program(self.bin / "pwsh", f'#!/bin/sh\nexec "{reachable}" "$@"\n')

    @cached_property
    def cmd(self):
        # Debian's `wine` is a script that complains on stderr where the 32-bit half is not installed.
        wine, wineserver = program_for_account("wine64"), program_for_account("wineserver")
        prefix = Path(self.environment["WINEPREFIX"])
        prefix.mkdir(parents=True)
        give_to_account(prefix.parent)

        def run(*command):
            environment = {**self.environment, "HOME": str(prefix.parent), "USER": "tester"}
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            subprocess.run(command, env=environment, cwd=prefix, check=True, **AS_ACCOUNT, **quiet)

        run(wineserver, "-p")
        self._cleanups.callback(run, wineserver, "-k")
        run("setarch", "-R", wine, "wineboot", "-i")
        (prefix / "drive_c/windows/pwsh.bat").write_text("@echo %*\r\n")
        return _write_program(self.bin / "cmd", CMD.format(wine=wine, prefix=prefix))

    def _locale(self, name):
        """Return variables that select a locale. Wine reads only its name, so C.utf8 can stand in."""
        if not (self.folder / name).exists():
            (self.folder / name).symlink_to("/usr/lib/locale/C.utf8")
        return {"LOCPATH": str(self.folder), "LC_ALL": name}

    def _server(self, shell, login="posix", locale="hi_IN"):
        """Wine refuses chcp, and takes its code page from the locale: UTF-8 for hi_IN, cp932 for ja_JP."""
        for name in {shell, login} - {"posix"}:
            getattr(self, "cmd" if name == "cmd" else "pwsh")
        login_shell = None
        if login != "posix":
            script = LOGIN_SCRIPTS["cmd, for pwsh" if (login, shell) == ("cmd", "powershell") else login]
            login_shell = _write_program(self.folder / f"{login}-{shell}", f"#!/bin/sh\n{script}\n")
        environment = self.environment | (self._locale(f"{locale}.UTF-8") if shell == "cmd" else {})
        settings = ["SetEnv " + " ".join(f'"{name}={value}"' for name, value in environment.items())]
        server = ssh_server("dash", login_shell=login_shell, shell=shell, settings=settings)
        return self._cleanups.enter_context(server)


@contextmanager
def windows_targets():
    with (
        tempfile.TemporaryDirectory(prefix="aptl-windows-", ignore_cleanup_errors=True) as name,
        ExitStack() as cleanups,
    ):
        yield WindowsTargets(Path(name), cleanups)


def processes_with(text):
    """Return the ids of this machine's processes whose command line contains `text`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if text.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


async def until_none_with(text):
    """Wait until no command line contains `text`. Wine reports a process's end just before Linux does."""
    async with asyncio.timeout(5):
        while processes_with(text):
            await asyncio.sleep(0.02)


def _write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


async def check_steps(session, steps):
    """Run each step: a command, its stdout, its exit code and, if it writes to stderr, a pattern for that."""
    for command, stdout, code, *stderr in steps:
        result = await session.run(command)
        assert (result.stdout, result.exit_code, result.state_lost) == (stdout, code, False), (
            command,
            result,
        )
        assert re.search(stderr[0], result.stderr) if stderr else not result.stderr, (command, result)
