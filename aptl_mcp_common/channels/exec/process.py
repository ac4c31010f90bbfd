"""A local process whose stdin and stdout are pipes or a terminal, and whose output goes to sinks."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from ..base import Sink
from ..output_shares import OutputShare

# After the process has exited, how long its output may stay open, as a daemon that it started can hold it.
_LAST_OUTPUT_SECONDS = 1
_SECONDS_PER_PASS = 0.006  # of the event loop, for all of one caller's output
_LARGEST_READ = 256 * 2**10


class LocalProcess(asyncio.SubprocessProtocol):
    """One run of a local program. Its stderr is always a pipe, so its own messages stay apart."""

    def __init__(self, stdout: Sink, stderr: Sink, on_change: Callable[[], None]) -> None:
        self._sinks = {1: stdout, 2: stderr}
        self._on_change = on_change
        self._process: asyncio.SubprocessTransport | None = None
        self._stdin: asyncio.WriteTransport | None = None
        self._terminal: asyncio.ReadTransport | None = None
        self._open_outputs = {1, 2}
        self._last_output_timer: asyncio.TimerHandle | None = None
        self._share: OutputShare | None = None
        self._read_in_turn = 0
        self._takes_turns = False
        """Reading may pause for the caller's other channels."""
        self.returncode: int | None = None
        self.input_full = False

    @property
    def ended(self) -> bool:
        """Whether the process never started, or has exited and all of its output has been passed on."""
        return not self._process or (self.returncode is not None and not self._open_outputs)

    async def start(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None,
        terminal_size: tuple[int, int] | None,
    ) -> None:
        """Start the program, with `variables` added to our own.

        With a size in rows and columns it gets a raw terminal, which passes every byte through unchanged.
        """
        loop, environment = asyncio.get_running_loop(), {**os.environ, **variables} if variables else None
        # In a session of its own, the process is not hit by a Ctrl-C that is meant for the server.
        run = partial(loop.subprocess_exec, lambda: self, *arguments, env=environment, start_new_session=True)
        if not terminal_size:
            await run()
            return
        if sys.platform == "win32":
            raise OSError("a session needs a local terminal, which Windows does not have")
        import termios
        import tty

        ours, theirs = os.openpty()
        with os.fdopen(theirs, "wb") as terminal:
            self._terminal, _ = await loop.connect_read_pipe(lambda: _Terminal(self), os.fdopen(ours, "rb"))
            writer = os.fdopen(os.dup(ours), "wb")
            self._stdin, _ = await loop.connect_write_pipe(lambda: _Terminal(self), writer)
            tty.setraw(theirs)
            termios.tcsetwinsize(theirs, terminal_size)
            await run(stdin=terminal, stdout=terminal)

    def pace(self) -> None:
        """Count the output as the current caller's, and read only its share in each pass of the loop."""
        self.stop_pacing()
        self._share, self._takes_turns = OutputShare(_SECONDS_PER_PASS), True
        self._limit_reads(self._share.allowance)

    def stop_pacing(self) -> None:
        if self._share:
            self._share.close()
            self._share = None
        self.stop_taking_turns()

    def stop_taking_turns(self) -> None:
        self._takes_turns = False
        self._resume_reading()

    def write(self, data: bytes) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(data)

    def close_input(self) -> None:
        if self._stdin:
            self._stdin.close()

    def kill(self) -> None:
        """End the process. That does not end what it started in a container."""
        if not self._process:
            self._release()
        elif self.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._process.kill()
                else:  # rootless podman does its work in a child process
                    os.killpg(self._process.get_pid(), signal.SIGKILL)

    def _readers(self) -> list[asyncio.ReadTransport]:
        pipes = map(self._process.get_pipe_transport, (1, 2)) if self._process else ()
        return [cast(asyncio.ReadTransport, one) for one in (self._terminal, *pipes) if one]

    def _resume_reading(self) -> None:
        for reader in self._readers():
            reader.resume_reading()

    def _limit_reads(self, size: int) -> None:
        for reader in self._readers():
            if hasattr(reader, "max_size"):  # asyncio's own transports have it
                reader.max_size = min(size, _LARGEST_READ)

    def _release(self) -> None:
        self.stop_pacing()
        if self._last_output_timer:
            self._last_output_timer.cancel()
        if self._stdin and (not self._stdin.is_closing() or self._stdin.get_write_buffer_size()):
            self._stdin.abort()
        for transport in filter(None, [self._terminal, self._process]):
            transport.close()

    def _changed(self) -> None:
        if self.ended:
            self._release()
        self._on_change()

    # asyncio calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = self._stdin or cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not (share := self._share):
            self._sinks[fd](data)
            return
        share.handle(self._sinks[fd], data)
        self._read_in_turn += len(data)
        if self._share is share and self._read_in_turn >= min(share.allowance, _LARGEST_READ) // 2:
            self._read_in_turn = 0
            self._limit_reads(share.allowance)
            if self._takes_turns:
                for reader in self._readers():
                    reader.pause_reading()
                share.take_turn(self._resume_reading)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_outputs.discard(fd)
        self._changed()

    def process_exited(self) -> None:
        self.returncode = self._process.get_returncode() if self._process else None
        self.stop_pacing()
        self._limit_reads(_LARGEST_READ)  # little is left, and it must be read in time
        self._last_output_timer = asyncio.get_running_loop().call_later(_LAST_OUTPUT_SECONDS, self._release)
        self._changed()

    def pause_writing(self) -> None:
        self.input_full = True
        self._on_change()

    def resume_writing(self) -> None:
        self.input_full = False
        self._on_change()


class _Terminal(asyncio.Protocol):
    """Reports the events of our end of a terminal as those of the process's stdin and stdout."""

    def __init__(self, process: LocalProcess) -> None:
        self._process = process

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._descriptor = 1 if isinstance(transport, asyncio.ReadTransport) else 0

    def data_received(self, data: bytes) -> None:
        self._process.pipe_data_received(1, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._process.pipe_connection_lost(self._descriptor, exc)

    def pause_writing(self) -> None:
        self._process.pause_writing()

    def resume_writing(self) -> None:
        self._process.resume_writing()
