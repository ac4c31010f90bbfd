"""Connects one SSH channel to a local shell, as sshd does."""

import asyncio
import os
import signal
import termios
from contextlib import ExitStack, suppress
from io import FileIO

import anyio
import asyncssh

from .processes import Shells

Channel = asyncssh.SSHServerProcess[bytes]

_CHUNK = 64 * 1024


async def run_channel(shells: Shells, channel: Channel) -> None:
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
