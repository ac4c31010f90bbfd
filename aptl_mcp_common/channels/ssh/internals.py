"""The only module that uses asyncssh's private interface. pyproject.toml pins the minor version for it.

asyncssh opens a channel and starts its program in one call, and waits for each reply before it sends the
next request. This module separates those steps, so that they need not cost a round trip each. It also
lets us choose each channel's window, with which a flood is paced.
"""

import asyncio
import codecs
import selectors
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import asyncssh
from asyncssh.config import SSHClientConfig
from asyncssh.constants import MSG_CHANNEL_WINDOW_ADJUST
from asyncssh.misc import lookup_env
from asyncssh.packet import Byte, SSHPacket, String, UInt32

MAX_CONFIG_BYTES = 4 * 2**20
MAX_CONFIG_LINE_BYTES = 2**16
MAX_INCLUDE_DEPTH = 16  # as in OpenSSH
_SMALLEST_FILE_BYTES = 1024  # so that the limit on size also bounds the number of files

Reply = asyncio.Future[bool | None]
"""Whether the server agreed to a request, or `None` if the channel closed without an answer."""


class SteppedChannel(asyncssh.SSHClientChannel[bytes]):
    """A session channel that is opened first, and is given its program later.

    Each `request_` method sends at once, and returns the future reply. The server may send only `window`
    bytes, until `widen_window` allows more.
    """

    def __init__(
        self, connection: asyncssh.SSHClientConnection, session: asyncssh.SSHClientSession[bytes], window: int
    ) -> None:
        options = connection._options
        connection._update_recv_pktlen(options.max_pktsize)
        loop = asyncio.get_running_loop()
        super().__init__(connection, loop, "replace", None, "strict", window, options.max_pktsize)
        self._init_recv_window = 0  # so that asyncssh never widens the window itself
        self._session = session
        self._recv_paused = False
        self._variables_to_forward = options.send_env or ()

    async def open(self) -> None:
        """Open the channel. This starts nothing on the server."""
        try:
            await self._open(b"session")
        except asyncio.CancelledError:
            self.abort()
            raise

    def send_variables(self, variables: Mapping[str, str]) -> None:
        """Send these environment variables, and those that an ssh_config names under `SendEnv`."""
        ours = [(name.encode(), value.encode()) for name, value in variables.items()]
        for name, value in [*lookup_env(self._variables_to_forward), *ours]:
            self._send_request(b"env", String(name), String(value))

    def request_terminal(self, kind: str, columns: int, rows: int, modes: Mapping[int, int]) -> Reply:
        size = UInt32(columns) + UInt32(rows) + UInt32(0) + UInt32(0)  # the size in pixels is not given
        encoded_modes = b"".join(Byte(mode) + UInt32(value) for mode, value in modes.items()) + Byte(0)
        return self._request(b"pty-req", String(kind), size, String(encoded_modes))

    @property
    def window(self) -> int:
        """How many more bytes the server may send."""
        return self._recv_window

    def widen_window(self, size: int) -> None:
        if size > self._recv_window and not self.is_closing():
            self.send_packet(MSG_CHANNEL_WINDOW_ADJUST, UInt32(size - self._recv_window))
            self._recv_window = size

    def request_program(self, command: str | None) -> Reply:
        return self._request(b"exec", String(command)) if command else self._request(b"shell")

    def process_open_confirmation(
        self, send_chan: int, send_window: int, send_pktsize: int, packet: SSHPacket
    ) -> None:
        abandoned = self._open_waiter and self._open_waiter.cancelled()
        super().process_open_confirmation(send_chan, send_window, send_pktsize, packet)
        if abandoned:  # it would otherwise count against the server's limit for ever
            self.abort()

    def _cleanup(self, exc: Exception | None = None) -> None:
        # asyncssh would report these as refused, although the server may have carried them out.
        while self._request_waiters:
            if not (reply := cast(Reply, self._request_waiters.pop())).done():
                reply.set_result(None)
        super()._cleanup(exc)

    def _request(self, name: bytes, *arguments: bytes) -> Reply:
        reply: Reply = self._loop.create_future()
        self._request_waiters.append(cast(asyncio.Future[bool], reply))
        self._send_request(name, *arguments, want_reply=True)
        return reply


@contextmanager
def in_one_write(connection: asyncssh.SSHClientConnection) -> Iterator[None]:
    """Collect the packets that the block sends, and write them together. The block must not await.

    asyncssh writes each packet by itself, and a filler packet before it. Each write wakes the server.
    """
    packets: list[bytes] = []
    vars(connection)["_send"] = packets.append
    try:
        yield
    finally:
        del vars(connection)["_send"]
        connection._send(b"".join(packets))


def check_ssh_config(path: Path, user: str, host: str, port: int) -> None:
    """Raise `ValueError` if asyncssh would misread an ssh_config or a file that it includes, or never end."""
    _CheckedConfig.load(None, [path], False, False, False, user, user, host, port)


class _CheckedConfig(SSHClientConfig):
    _room = MAX_CONFIG_BYTES
    _depth = 0

    def parse(self, path: Path) -> None:
        with path.open("rb") as file:
            content = file.read(self._room + 1)
        self._room -= max(len(content), _SMALLEST_FILE_BYTES)
        if self._room < 0:
            raise ValueError(
                f"with what it includes, it is larger than the limit of {MAX_CONFIG_BYTES // 2**20} MiB"
            )
        if self._depth > MAX_INCLUDE_DEPTH:
            raise ValueError(f"Include goes deeper than the limit of {MAX_INCLUDE_DEPTH} files, at {path}")
        if max(map(len, content.splitlines()), default=0) > MAX_CONFIG_LINE_BYTES:
            raise ValueError(f"{path} has a line over the limit of {MAX_CONFIG_LINE_BYTES:,} bytes")
        # asyncssh skips a line that it does not know, so one host's settings would apply to all.
        if b"\0" in content or (content.startswith(codecs.BOM_UTF8) and content[3:4] not in b"#\r\n"):
            raise ValueError(f"{path} is not plain UTF-8. Save it as UTF-8 without a byte order mark")
        self._depth += 1
        super().parse(path)
        self._depth -= 1


async def check_if_in_doubt(connection: asyncssh.SSHClientConnection) -> None:
    """If there is a sign that the connection has broken, wait until the server answers or it closes.

    The signs are a keepalive that has not been answered, and unread input, which may be the end of file.
    """
    if not connection.is_closed() and (connection._keepalive_count or _has_unread_input(connection)):
        await round_trip(connection)


async def round_trip(connection: asyncssh.SSHClientConnection) -> None:
    """Wait until the server has read all that was sent so far, or the connection closes."""
    if not connection.is_closed():
        await connection._make_global_request(b"keepalive@openssh.com")


def _has_unread_input(connection: asyncssh.SSHClientConnection) -> bool:
    if (socket := connection.get_extra_info("socket")) is None:  # as with a ProxyCommand
        return False
    if socket.fileno() < 0:
        return True
    with selectors.DefaultSelector() as selector:
        selector.register(socket.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
