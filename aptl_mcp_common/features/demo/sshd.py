"""The demo lab's machine, which is an SSH server that runs commands in this machine's own shell."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import asyncssh

from .channel import Channel, run_channel
from .processes import Shells

_HOST = "127.0.0.1"
_USER = "demo"


@asynccontextmanager
async def ssh_server(folder: Path) -> AsyncIterator[dict[str, Any]]:
    """Run the server with new keys, and yield the `containers` entry that connects to it."""
    home, scratch, key_file = folder / "home", folder / "tmp", folder / "client_key"
    home.mkdir()
    scratch.mkdir()
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    key_file.touch(0o600)
    client_key.write_private_key(key_file)
    shells = Shells(_USER, home, scratch)
    connections: set[asyncssh.SSHServerConnection] = set()
    channels: set[asyncio.Task[None]] = set()

    def open_channel(channel: Channel) -> None:
        task = asyncio.create_task(run_channel(shells, channel))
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
