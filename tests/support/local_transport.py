"""A transport that runs programs as local subprocesses.

Like `docker exec`, it has no login and no file protocol. It shows that the shell engine needs nothing
but the interface in `channels.base`.
"""

import asyncio
import os
import pty
import signal
import termios
from dataclasses import dataclass
from pathlib import Path

from aptl_mcp_common.channels.base import Transport
from aptl_mcp_common.channels.recording_ids import recording_variables
from aptl_mcp_common.redaction.secrets import Secrets


@dataclass(frozen=True)
class LocalTarget:
    home: Path
    shell: str = "bash"
    host = address = "local"
    route = ""
    user = "tester"
    encoding = "utf-8"
    columns, rows = 120, 40

    secrets = Secrets()

    def describe(self):
        return {}

    def transport(self):
        return LocalTransport(self)


class LocalTransport(Transport):
    def __init__(self, target):
        super().__init__(target)
        self._programs = []

    async def start(
        self, channel, command, *, recording_id, terminal=False, urgent=False, before_send=lambda: None
    ):
        target = self.target
        arguments = [target.shell, "-i"] if command is None else [target.shell, "-c", command]
        variables = {"HOME": str(target.home), "PATH": os.defpath, "TERM": "dumb"}
        options = {"cwd": target.home, "env": variables | recording_variables(recording_id)}
        program = _Program(channel)
        before_send()
        self._programs.append(program)
        # Shielded, so that a cancelled start still leaves a program that `close` can end.
        start = program.start_on_terminal if terminal else program.start_on_pipes
        program.starting = asyncio.create_task(start(arguments, options, target))
        await asyncio.shield(program.starting)

    async def diagnose(self, report):
        report.note("local", "needs no connection")

    async def close(self):
        await asyncio.gather(*(program.kill() for program in self._programs))


class _Program(asyncio.SubprocessProtocol):
    """One subprocess, which is also the `ChannelInput` of its channel."""

    def __init__(self, channel):
        self._channel = channel
        self._process = self._stdin = self._terminal = None
        self._exited = asyncio.Event()

    async def start_on_pipes(self, arguments, options, target):
        loop = asyncio.get_running_loop()
        await loop.subprocess_exec(lambda: self, *arguments, start_new_session=True, **options)

    async def start_on_terminal(self, arguments, options, target):
        loop = asyncio.get_running_loop()
        ours, theirs = pty.openpty()
        modes = termios.tcgetattr(theirs)
        modes[0] &= ~termios.IXON
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        termios.tcsetwinsize(theirs, (target.rows, target.columns))
        self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(os.dup(ours), "wb"))
        reader = _TerminalReader(self._channel)
        self._terminal, _ = await loop.connect_read_pipe(lambda: reader, os.fdopen(ours, "rb"))
        with os.fdopen(theirs, "wb") as tty:
            streams = {"stdin": tty, "stdout": tty, "stderr": tty}
            await loop.subprocess_exec(lambda: self, "setsid", "--ctty", *arguments, **streams, **options)

    async def kill(self):
        await self.starting
        self.abort()
        self._process.close()
        await self._exited.wait()

    def write(self, data):
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def write_eof(self):
        self._stdin.close()

    def abort(self):
        for pipe in (self._stdin, self._terminal, *map(self._process.get_pipe_transport, (1, 2))):
            if pipe:
                pipe.close()

    def connection_made(self, process):
        self._process = process
        self._stdin = self._stdin or process.get_pipe_transport(0)
        self._channel.attach(self)

    def pipe_data_received(self, descriptor, data):
        (self._channel.stdout if descriptor == 1 else self._channel.stderr)(data)

    def pause_writing(self):
        self._channel.set_input_full(True)

    def resume_writing(self):
        self._channel.set_input_full(False)

    def process_exited(self):
        code = self._process.get_returncode()
        if code >= 0:
            self._channel.set_exit_status(code=code)
        else:
            self._channel.set_exit_status(signal=signal.Signals(-code).name.removeprefix("SIG"))
        self._exited.set()

    def connection_lost(self, error):
        if not self._terminal:
            self._channel.set_closed()


class _TerminalReader(asyncio.Protocol):
    def __init__(self, channel):
        self._channel = channel

    def data_received(self, data):
        self._channel.stdout(data)

    def connection_lost(self, error):
        self._channel.set_closed()
