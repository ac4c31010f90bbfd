"""Starts the demo lab's shells, and kills any processes that they leave running."""

import asyncio
import fcntl
import os
import shutil
import signal
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil


class Shells:
    """The lab's shell processes. Each starts its own POSIX session, which identifies its descendants."""

    def __init__(self, user: str, home: Path, scratch: Path) -> None:
        self._program = shutil.which("bash") or "/bin/sh"
        self.name = Path(self._program).name
        self._home = home
        # Nothing else is inherited, since the user's environment may hold secrets.
        self._variables = {
            "HOME": str(home),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
            "LOGNAME": user,
            "PATH": os.environ.get("PATH", os.defpath),
            "SHELL": self._program,
            "TMPDIR": str(scratch),
            "USER": user,
        }
        # Tracks processes instead of session ids, since an unrelated process may reuse an ended session's id.
        self._known: set[psutil.Process] = set()
        self._watchers: set[asyncio.Task[None]] = set()

    async def start(
        self, command: str | None, variables: Mapping[str, str], streams: Sequence[int]
    ) -> asyncio.subprocess.Process:
        """Run a command, or else a login shell, on the given stdin, stdout and stderr."""
        shell = await asyncio.create_subprocess_exec(
            *([f"-{self.name}"] if command is None else [self.name, "-c", command]),
            executable=self._program,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd=self._home,
            env={**self._variables, **variables},
            start_new_session=True,
            preexec_fn=_prepare_child,
        )
        with suppress(psutil.NoSuchProcess):
            self._known.add(psutil.Process(shell.pid))
        watcher = asyncio.create_task(self._track_leftovers(shell))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)
        return shell

    async def end_all(self) -> None:
        """Kill every shell and every process that one of them started."""
        self._kill_known()
        await asyncio.gather(*self._watchers)
        self._kill_known()  # catches processes that were forked in the meantime

    async def _track_leftovers(self, shell: asyncio.subprocess.Process) -> None:
        await shell.wait()
        self._known = {process for process in self._known if process.is_running()} | set(
            _session_members(shell.pid)
        )

    def _kill_known(self) -> None:
        to_kill: set[psutil.Process] = set()
        for known in filter(psutil.Process.is_running, self._known):
            with suppress(psutil.Error, OSError):
                to_kill.update(_session_members(os.getsid(known.pid)), known.children(recursive=True))
        for process in to_kill:
            with suppress(psutil.Error):
                process.kill()


def _session_members(session: int) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getsid(pid) == session:
                yield psutil.Process(pid)


def _prepare_child() -> None:
    """Give the child default signal handlers and a controlling terminal, as a login does."""
    # The child would inherit any signal that this process ignores, and then Ctrl-C would do nothing.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    if os.isatty(0):
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
