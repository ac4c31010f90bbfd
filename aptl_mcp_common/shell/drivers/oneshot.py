"""Runs one command on a POSIX target, in a channel of its own."""

import time
from collections.abc import Callable

from ...channels.base import Channel
from ...channels.sinks import Sink, discard
from ...errors import ToolError
from ..dialects.sh import NO_PAGERS, Sh, say
from ..job import UNCONFIRMED, Job, connection_lost
from ..machine import Machine
from ..output.capture import Tail
from ..output.escapes import EscapeFilter
from ..output.markers import MarkerScanner, new_token

_LONGEST_IN_REQUEST = 8000  # Dropbear takes 9,000 bytes a command
_DRAIN_SECONDS = 0.3
_TRICKLE_BYTES = 4096
_KILLED = 128 + 9
_LEFT_RUNNING = (
    "A process that the command left in the background still holds its output open. "
    "What it prints from now on is dropped: redirect it to a file, or use a session."
)


class _Stream:
    """One stream of the channel. What the login prints before our marker is not the command's."""

    def __init__(self, token: str, sink: Sink, on_message: Callable[[bytes], None]) -> None:
        self.preamble = Tail(2000)
        self._sink = sink
        self._on_message = on_message
        self._filter: EscapeFilter | None = None
        self.scanner = MarkerScanner(token, self._text, self._message)

    def flush(self) -> None:
        self.scanner.flush()
        if self._filter:
            self._filter.flush()

    def _text(self, data: bytes) -> None:
        (self._filter or self.preamble).write(data)

    def _message(self, message: bytes) -> None:
        self._filter = self._filter or EscapeFilter(self._sink, crlf=self.scanner.crlf)
        self._on_message(message)


class OneShot:
    def __init__(self, machine: Machine, job: Job, recording_id: str) -> None:
        self._machine = machine
        self._job = job
        self._recording_id = recording_id
        token = new_token()
        self._request, self._feed = _request(job.command, token)
        self._stdout = _Stream(token, job.write_stdout, self._on_message)
        self._stderr = _Stream(token, job.write_stderr, discard)
        self._channel = Channel(job.changes, self._stdout.scanner.write, self._stderr.scanner.write)
        self._pid: int | None = None
        self._on_terminal = False
        self._said_code: int | None = None

    async def run(self) -> None:
        job, channel = self._job, self._channel
        opened_at = time.monotonic()
        async with job.preparing():
            await self._machine.transport.start(
                channel, self._request, recording_id=self._recording_id, before_send=job.start
            )
        await job.changes.wait_until(lambda: self._over or job.stop_reason)
        if not self._over:
            await self._end_processes(opened_at)
        if self._ended_by_itself:
            job.completed_after_all()
        if not job.stop_reason and self._said_code is None:
            await self._drain()
        if job.stop_reason:
            channel.close()
        self._stdout.flush()
        self._stderr.flush()
        channel.stdout = channel.stderr = discard
        if not job.stop_reason:
            self._conclude()

    @property
    def _over(self) -> bool:
        return self._channel.closed or self._channel.exited or self._said_code is not None

    @property
    def _ended_by_itself(self) -> bool:
        """We end its shell first, by force, which then gives no code."""
        code = self._said_code if self._on_terminal else self._channel.exit_code
        return code not in (None, _KILLED)

    def _on_message(self, message: bytes) -> None:
        if message.startswith(b"E") and message[1:].isdigit():
            self._said_code = int(message[1:])
            self._stdout.flush()
            self._channel.stdout = discard
        elif message.isdigit() and self._pid is None:
            self._pid, self._on_terminal = int(message), self._stdout.scanner.crlf
            if self._feed:
                self._channel.send(self._feed)
        self._job.changes.notify()

    async def _drain(self) -> None:
        """The status can overtake the last output, and the output may never end."""
        job, channel = self._job, self._channel
        while not job.stop_reason:
            before = job.stdout.size + job.stderr.size
            if await job.changes.wait_until(lambda: channel.closed, _DRAIN_SECONDS):
                return
            if job.stdout.size + job.stderr.size - before < _TRICKLE_BYTES:
                job.notes.append(_LEFT_RUNNING)  # the channel stays open, to spare it a broken pipe
                return

    async def _end_processes(self, opened_at: float) -> None:
        job = self._job
        await job.changes.wait_until(lambda: self._pid or self._channel.closed, 1)
        if not (self._pid and await self._machine.processes.end_all(self._pid, opened_at)):
            job.notes.append(UNCONFIRMED)

    def _conclude(self) -> None:
        job, channel = self._job, self._channel
        if self._said_code is not None:
            job.exit_code = self._said_code
        elif channel.lost:
            raise connection_lost(self._machine.target)
        elif self._pid is None:
            said = (self._stdout.preamble.take() + self._stderr.preamble.take()).decode(errors="replace")
            raise ToolError(
                f"{self._machine.target.address} did not run the command. Is its login shell a POSIX one, "
                f"as the config's shell says? It answered: {said.strip() or 'nothing'}",
                step="shell",
                config_key="shell",
            )
        elif not (self._on_terminal and channel.exit_code == 0):  # a wrapper's 0 may be only its own
            job.exit_code, job.signal = channel.exit_code, channel.signal


def _request(command: str, token: str) -> tuple[str, bytes]:
    """The command line for the login shell, and what to send once that has answered."""
    word = Sh().quote(command)
    load, feed = f"__aptl={word}", b""
    if len(word.encode()) > _LONGEST_IN_REQUEST:
        feed = f"{word}\n".encode()
        lines = feed.count(b"\n")
        load = f'eval "__aptl=$(head -n {lines})"'
    run = 'eval "$__aptl" </dev/null'
    # Behind a wrapper's terminal: a process group of its own spares what the command leaves in the
    # background from the hang-up, and we report the status, since the wrapper may not.
    wrapped = f"{NO_PAGERS}; set -m; (set +m; {run}); {say(token, 'E$?')}"
    plain = f"{say(token, '')} >&2; {run}"
    no_echo = "[ -t 0 ] && stty -echo; " if feed else ""
    return f"{no_echo}{say(token, '$$')}; {load}; if [ -t 1 ]; then {wrapped}; else {plain}; fi", feed
