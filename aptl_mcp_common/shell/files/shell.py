"""A target's files through its shell: `serve.sh` takes the same steps that SFTP would."""

import asyncio
import base64
import re
import shlex
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.resources import files

from ...channels.filesystem import CLEANUP_SECONDS, MAX_ENTRIES, NO_REASON_GIVEN, Status
from ...channels.sinks import Sink, discard
from ...channels.ssh.channel import Channel
from ...channels.ssh.pool import ConnectionPool
from ...channels.ssh.recording_ids import fresh_id
from ...errors import ToolError
from ...util.waiting import Changes
from ..output.capture import Tail
from ..output.markers import MarkerScanner, new_token

_FIELDS = rb"([0-9a-f]+) (\d+) (-?\d+) (\d+) (\d+)"
_ENTRY = re.compile(_FIELDS + rb" \./([^/]+)/\n")  # a name may hold anything but a slash
_MISSING = re.compile("No such file|nonexistent|Not a directory|Too many levels|link loop", re.IGNORECASE)
_DENIED = re.compile("Permission denied|not permitted", re.IGNORECASE)
_PIECE_BYTES = 57 * 1024  # whole lines of base64


class _PacedChannel(Channel):
    full = False

    def pause_writing(self) -> None:
        self.full = True

    def resume_writing(self) -> None:
        self.full = False
        self.changes.announce()


class _EnoughEntriesError(Exception):
    pass


@asynccontextmanager
async def shell_disk(pool: ConnectionPool) -> AsyncIterator["ShellDisk"]:
    disk = ShellDisk()
    try:
        await disk.open(pool)
        yield disk
    finally:
        await disk.close()


class ShellDisk:
    """Everything travels as base64, which a wrapper's terminal leaves alone."""

    def __init__(self) -> None:
        self._token = new_token()
        self._changes = Changes()
        self._preamble = Tail(500)
        self._ready = False
        self._has_draft = False
        self._encoded = bytearray()
        self._problem: bytes | None = None
        scanner = MarkerScanner(self._token, self._on_text, self._on_marker)
        self._channel = _PacedChannel(self._changes, scanner.write, self._preamble.write)

    async def open(self, pool: ConnectionPool) -> None:
        command = f"exec sh -c {shlex.quote(_script())} sh {self._token}"
        await pool.start(self._channel, command, recording_id=fresh_id("files"))
        await self._changes.until(lambda: self._ready or self._channel.closed)
        if self._channel.lost:
            raise ConnectionResetError
        if not self._ready:
            said = self._preamble.take().decode(errors="replace").strip() or "nothing"
            raise ToolError(
                f"{pool.target.address} has no SFTP, and its shell cannot stand in. It said: {said}"
            )

    async def close(self) -> None:
        channel = self._channel
        try:
            if self._has_draft:  # which the script removes as it ends
                channel.send_eof()
                await self._changes.until(lambda: channel.closed, CLEANUP_SECONDS)
        finally:
            channel.close()

    async def home(self) -> bytes:
        return (await self._ask("home", b"/")).removesuffix(b"\n")

    async def status(self, path: bytes, *, follow: bool) -> Status:
        answer = await self._ask("stat" if follow else "lstat", path)
        if not (fields := re.match(_FIELDS, answer)):
            raise OSError("the target's stat is not that of GNU or BusyBox")
        return _status(fields)

    async def link_target(self, path: bytes) -> bytes:
        if not (answer := await self._ask("link", path)):
            raise PermissionError  # readlink fails in silence
        return answer.removesuffix(b"\n")

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        listing, slashes = bytearray(), 0

        def keep(data: bytes) -> None:
            nonlocal slashes
            listing.extend(data)
            slashes += data.count(b"/")
            if slashes > 2 * (MAX_ENTRIES + 1):
                raise _EnoughEntriesError

        self._request("list", folder)
        with suppress(_EnoughEntriesError):
            await self._answer(keep)
        return {entry[6]: _status(entry) for entry in _ENTRY.finditer(bytes(listing))}

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        self._request("read", path, offset, count)
        await self._answer(sink)

    async def may_write(self, path: bytes) -> bool:
        return bool(await self._ask("writable", path))

    async def write_draft(self, draft: bytes, blocks: Iterable[bytes], *, private: bool) -> None:
        channel, size = self._channel, 0
        self._has_draft = True
        await self._ask("create", draft, "private" if private else "")
        self._request("fill", draft)
        for piece in _pieces(blocks):
            await asyncio.sleep(0)  # other calls get their turn, however fast the target reads
            await self._changes.until(lambda: not channel.full or self._answered)
            if self._answered:
                break
            channel.send(base64.encodebytes(piece))
            size += len(piece)
        else:
            channel.send(b".\n.\n")  # BusyBox's sed reads a line ahead; the script skips a spare one
        await self._answer(discard)
        if (await self.status(draft, follow=False)).size != size:
            raise OSError("not all of it arrived")

    async def set_owner(self, path: bytes, user: int, group: int) -> None:
        await self._ask("chown", path, user, group)

    async def set_mode(self, path: bytes, mode: int) -> None:
        await self._ask("chmod", path, f"{mode:o}")

    async def rename(self, draft: bytes, path: bytes) -> None:
        await self._ask("rename", path)
        self._has_draft = False

    @property
    def _answered(self) -> bool:
        return self._problem is not None or self._channel.closed

    async def _ask(self, step: str, path: bytes, *words: object) -> bytes:
        answer = bytearray()
        self._request(step, path, *words)
        await self._answer(answer.extend)
        return bytes(answer)

    def _request(self, step: str, path: bytes, *words: object) -> None:
        self._problem = None
        self._channel.send(f"{step} {base64.b64encode(path).decode()} {' '.join(map(str, words))}\n".encode())

    async def _answer(self, sink: Sink) -> None:
        while not self._answered or len(self._encoded) >= 4:
            await self._changes.until(lambda: self._answered or len(self._encoded) >= 4)
            whole = len(self._encoded) // 4 * 4
            try:
                data = base64.b64decode(self._encoded[:whole], validate=True)
            except ValueError:
                raise OSError("something else on the target wrote into its answer") from None
            del self._encoded[:whole]
            sink(data)
        if self._problem is None:
            raise ConnectionResetError
        if self._problem:
            raise _error_of(base64.b64decode(self._problem).decode(errors="replace"))

    def _on_text(self, text: bytes) -> None:
        if self._ready:
            self._encoded += text.translate(None, b"\r\n")
            self._changes.announce()
        else:
            self._preamble.write(text)

    def _on_marker(self, message: bytes) -> None:
        self._ready, self._problem = True, message
        self._changes.announce()


@cache
def _script() -> str:
    lines = (line.strip() for line in files(__package__).joinpath("serve.sh").read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def _pieces(blocks: Iterable[bytes]) -> Iterable[bytes]:
    """Base64 may be padded only at its very end, so the pieces before that are multiples of three."""
    rest = b""
    for block in blocks:
        rest += block
        while len(rest) >= _PIECE_BYTES:
            yield rest[:_PIECE_BYTES]
            rest = rest[_PIECE_BYTES:]
    yield rest


def _status(fields: re.Match[bytes]) -> Status:
    return Status(int(fields[1], 16), *map(int, fields.group(2, 3, 4, 5)))


def _error_of(complaint: str) -> OSError:
    reason = complaint.rpartition(": ")[2]  # what comes before may hold the path
    if _MISSING.search(reason):
        return FileNotFoundError()
    if _DENIED.search(reason):
        return PermissionError()
    return OSError(NO_REASON_GIVEN if "write error" in complaint else reason)
