"""The demo lab's machine, which is an SSH server that runs commands in this machine's own shell."""

import asyncio
import fcntl
import os
import shutil
import signal
import termios
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Any

import anyio
import asyncssh
import psutil

_HOST = "127.0.0.1"
_USER = "demo"
_CHUNK = 64 * 1024

Channel = asyncssh.SSHServerProcess[bytes]


@asynccontextmanager
async def ssh_server(folder: Path) -> AsyncIterator[dict[str, Any]]:
    """Run the server with new keys, and yield the `containers` entry that connects to it."""
    home, scratch, key_file = folder / "home", folder / "tmp", folder / "client_key"
    home.mkdir()
    scratch.mkdir()
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    key_file.touch(0o600)
    client_key.write_private_key(key_file)
    shells = _Shells(home, scratch)
    connections: set[asyncssh.SSHServerConnection] = set()
    channels: set[asyncio.Task[None]] = set()

    def open_channel(channel: Channel) -> None:
        task = asyncio.create_task(_run_channel(shells, channel))
        channels.add(task)
        task.add_done_callback(channels.discard)

    listener = await asyncssh.listen(
        _HOST,
        0,
        config=None,
        server_factory=partial(_ConnectionTracker, connections),
        server_host_keys=[host_key],
        authorized_client_keys=asyncssh.import_authorized_keys(client_key.export_public_key().decode()),
        gss_host=None,
        agent_forwarding=False,
        process_factory=open_channel,
        sftp_factory=partial(_HomeSFTPServer, home),
        encoding=None,
        line_editor=False,
    )
    try:
        yield {
            "container_ip": _HOST,
            "ssh_port": listener.get_port(),
            "ssh_user": _USER,
            "ssh_key": str(key_file),
            "host_key_fingerprint": host_key.get_fingerprint(),
            "shell": shells.name,
        }
    finally:
        listener.close()
        for connection in tuple(connections):
            connection.abort()
        await asyncio.gather(*channels, return_exceptions=True)
        await shells.end_all()


class _ConnectionTracker(asyncssh.SSHServer):
    """Keeps the set of open connections, so that they can be aborted at shutdown."""

    def __init__(self, connections: set[asyncssh.SSHServerConnection]) -> None:
        self._connections = connections

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._connections.add(conn)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self._connection)


class _HomeSFTPServer(asyncssh.SFTPServer):
    """An SFTP server that resolves relative paths against the home folder, as a shell does."""

    def __init__(self, home: Path, channel: asyncssh.SSHServerChannel[bytes]) -> None:
        super().__init__(channel)
        self._home = home

    def map_path(self, path: bytes) -> bytes:
        return bytes(self._home / os.fsdecode(path))


class _Shells:
    """The lab's shell processes. Each starts its own POSIX session, which identifies its descendants."""

    def __init__(self, home: Path, scratch: Path) -> None:
        self._program = shutil.which("bash") or "/bin/sh"
        self.name = Path(self._program).name
        self._home = home
        # Nothing else is inherited, since the user's environment may hold secrets.
        self._variables = {
            "HOME": str(home),
            "LANG": os.environ.get("LANG", "C.UTF-8"),
            "LOGNAME": _USER,
            "PATH": os.environ.get("PATH", os.defpath),
            "SHELL": self._program,
            "TMPDIR": str(scratch),
            "USER": _USER,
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


async def _run_channel(shells: _Shells, channel: Channel) -> None:
    """Start the shell or command that a channel asks for, and relay its streams until it closes."""
    if channel.subsystem:
        channel.exit(1)
        return
    variables = {name: value for name, value in channel.env.items() if name.startswith("APTL_")}
    with ExitStack() as server_ends:
        with ExitStack() as shell_ends:
            if channel.term_type is None:
                ends = [os.pipe()[::-1], os.pipe(), os.pipe()]
            else:
                variables["TERM"] = channel.term_type
                master, terminal = _open_terminal(channel)
                ends = [(master, terminal), (os.dup(master), os.dup(terminal))]
            stdin, *outputs = [
                server_ends.enter_context(_open_nonblocking(server_fd)) for server_fd, _ in ends
            ]
            streams = [shell_fd for _, shell_fd in ends]
            for shell_fd in streams:
                shell_ends.callback(os.close, shell_fd)
            shell = await shells.start(channel.command, variables, [*streams[:2], streams[-1]])
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_relay_input, channel, stdin, shell)
                tasks.start_soon(_relay_output_and_status, channel, outputs, shell)
                await channel.wait_closed()
                tasks.cancel_scope.cancel()
        finally:
            _send_signal(shell, signal.SIGHUP)


def _open_terminal(channel: Channel) -> tuple[int, int]:
    master, terminal = os.openpty()
    columns, rows, *_ = channel.term_size
    termios.tcsetwinsize(terminal, (rows, columns))
    if not channel.term_modes.get(asyncssh.PTY_ECHO, 1):
        modes = termios.tcgetattr(terminal)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
    return master, terminal


def _open_nonblocking(descriptor: int) -> FileIO:
    os.set_blocking(descriptor, False)
    return FileIO(descriptor, "r+")


async def _relay_input(channel: Channel, stdin: FileIO, shell: asyncio.subprocess.Process) -> None:
    while True:
        try:
            data = await channel.stdin.read(_CHUNK)
        except asyncssh.TerminalSizeChanged as size:
            with suppress(termios.error):
                termios.tcsetwinsize(stdin, (size.height, size.width))
        except asyncssh.SignalReceived as request:
            if number := signal.Signals.__members__.get(f"SIG{request.signal}"):
                _send_signal(shell, number)
        except asyncssh.BreakReceived:
            pass
        except (asyncssh.Error, OSError):
            return
        else:
            if not data:
                stdin.close()
                return
            with suppress(OSError):  # the shell has stopped reading
                while data:
                    await anyio.wait_writable(stdin)
                    data = data[stdin.write(data) or 0 :]


async def _relay_output_and_status(
    channel: Channel, outputs: list[FileIO], shell: asyncio.subprocess.Process
) -> None:
    async with anyio.create_task_group() as copies:
        for output, writer in zip(outputs, (channel.stdout, channel.stderr), strict=False):
            copies.start_soon(_copy, output, writer)
        status = await shell.wait()
        # Pipes are read until EOF. A terminal ends when its shell exits, even if jobs still have it open.
        if channel.term_type is not None:
            copies.cancel_scope.cancel()
    with suppress(OSError):
        while rest := outputs[0].read(_CHUNK):
            channel.stdout.write(rest)
            if channel.channel.get_write_buffer_size() > 16 * _CHUNK:  # a job that never stops writing
                break
    if status < 0:
        channel.exit_with_signal(signal.Signals(-status).name.removeprefix("SIG"))
    else:
        channel.exit(status)


async def _copy(output: FileIO, writer: asyncssh.SSHWriter[bytes]) -> None:
    with suppress(asyncssh.Error, OSError):  # reading a closed terminal raises an error instead of EOF
        while True:
            await anyio.wait_readable(output)
            data = output.read(_CHUNK)
            if data == b"":
                return
            writer.write(data or b"")
            await writer.drain()


def _send_signal(shell: asyncio.subprocess.Process, number: int) -> None:
    if shell.returncode is None:
        with suppress(OSError):
            os.killpg(shell.pid, number)
