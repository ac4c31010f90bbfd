"""Access to a target's files through its shell, for transports with no file protocol of their own.

The script `serve.sh` runs on the target, and carries out one `FileSystem` operation for each request.
"""

import asyncio
import base64
import re
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from ...channels.base import MAX_ENTRIES, NO_REASON_GIVEN, Channel, Sink, Status, Transport, discard
from ...channels.markers import MarkerScanner, new_token
from ...channels.recording_ids import fresh_id
from ...concurrency.waiting import ChangeNotifier
from ...errors import NoFileAccessError
from ...redaction.secrets import redact
from ..dialects.base import script_in
from ..dialects.login import in_sh
from ..machine import Machine
from ..output.capture import QUOTABLE_BYTES, Tail, quoted_end

_FIELDS = rb"([0-9a-f]+) (\d+) (-?\d+) (\d+) (\d+)"
_ENTRY = re.compile(_FIELDS + rb" \./([^/]+)/\n")  # a file name may contain anything but a slash
_MISSING = re.compile("No such file|nonexistent|Not a directory|Too many levels|link loop", re.IGNORECASE)
_DENIED = re.compile("Permission denied|not permitted", re.IGNORECASE)
_MAX_SHORT_RESPONSE_BYTES = 2**16  # the limit on any response but a listing or a file's content
_FOREIGN_OUTPUT = "another program on the target printed into the response. Try again"
_PIECE_BYTES = 57 * 1024  # 57 bytes encode to one full line of base64


class _EnoughEntriesError(Exception):
    """Stops reading a listing that has passed `MAX_ENTRIES`."""


@dataclass
class _Response:
    """What has arrived of the response to one request."""

    encoded: bytearray = field(default_factory=bytearray)
    """Base64 that has been received but not yet decoded."""
    stderr: bytes | None = None
    """The operation's stderr, in base64: empty if it succeeded, and `None` until it has ended."""
    abandoned: bool = False
    """Nobody reads the response any more, so the rest of it is dropped."""


@asynccontextmanager
async def open_shell_files(machine: Machine) -> AsyncIterator["ShellFileSystem"]:
    """Start `serve.sh` on the target, or raise `NoFileAccessError` if it cannot run there."""
    if not machine.is_posix:
        raise NoFileAccessError(f"Files cannot be reached through a {machine.target.shell} shell.")
    file_system = ShellFileSystem()
    try:
        await file_system.open(machine.transport)
        yield file_system
    finally:
        file_system.close()


class ShellFileSystem:
    """A `FileSystem` that sends each operation to `serve.sh`.

    All data is sent as base64, because a recording wrapper such as script(1) may put the channel on a
    terminal, which would alter raw bytes. Requests may be sent ahead, and the script answers them in order.
    """

    def __init__(self) -> None:
        self._token = new_token()
        self._changes = ChangeNotifier()
        self._preamble = Tail(QUOTABLE_BYTES)
        self._ready = False
        self._is_filling = False
        """The script is reading a draft's content, or has exited as that failed. It takes no request."""
        self._responses: deque[_Response] = deque()
        """The responses that have not ended yet, in the order of their requests."""
        scanner = MarkerScanner(self._token, self._on_text, self._on_marker)
        self._channel = Channel(self._changes, scanner.write, self._preamble.write)

    async def open(self, transport: Transport) -> None:
        command = in_sh(f"set -- {self._token}\n{script_in(__package__, 'serve.sh')}")
        await transport.start(self._channel, command, recording_id=fresh_id("files"))
        await self._changes.wait_until(lambda: self._ready or self._channel.closed)
        if self._channel.lost:
            raise ConnectionResetError
        if not self._ready:
            printed = quoted_end(self._preamble.take()) or "nothing"
            raise NoFileAccessError(
                f"Files cannot be reached through the target's shell. It printed: {printed}"
            )

    def close(self) -> None:
        self._channel.close()

    async def home(self) -> bytes:
        return (await self._call("home", b"/")).removesuffix(b"\n")

    async def status(self, path: bytes, *, follow: bool) -> Status:
        response = await self._call("stat" if follow else "lstat", path)
        if not (fields := re.match(_FIELDS, response)):
            raise OSError("the target's stat program is neither GNU's nor BusyBox's")
        return _status(fields)

    async def link_target(self, path: bytes) -> bytes:
        if not (response := await self._call("link", path)):
            raise PermissionError  # readlink prints no message when it fails
        return response.removesuffix(b"\n")

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        found: dict[bytes, Status] = {}
        unparsed = bytearray()

        def parse(data: bytes) -> None:
            unparsed.extend(data)
            listing, position = bytes(unparsed), 0
            while entry := _ENTRY.match(listing, position):
                found[entry[6]], position = _status(entry), entry.end()
            del unparsed[:position]
            _require_short(unparsed)
            if len(found) > MAX_ENTRIES:
                raise _EnoughEntriesError

        with suppress(_EnoughEntriesError):
            await self._read_response(self._send_request("list", folder), parse)
            if unparsed:
                raise OSError(_FOREIGN_OUTPUT)
        return found

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        await self._read_response(self._send_request("read", path, offset, count), sink)

    async def may_write(self, path: bytes) -> bool:
        return bool(await self._call("writable", path))

    async def make_folder(self, path: bytes) -> None:
        await self._call("mkdir", path)

    async def create_draft(self, draft: bytes, *, private: bool) -> None:
        await self._call("create", draft, "private" if private else "")

    async def fill_draft(self, draft: bytes, blocks: Iterable[bytes]) -> Status:
        channel, size = self._channel, 0
        response, self._is_filling = self._send_request("fill", draft), True
        for piece in _base64_pieces(blocks):
            await asyncio.sleep(0)  # let other calls run, even if the target never makes us wait
            await self._changes.wait_until(lambda: not channel.input_full or self._has_ended(response))
            if self._has_ended(response):
                break
            channel.send(base64.encodebytes(piece))
            size += len(piece)
        else:
            # A dot ends the content. BusyBox's sed reads one line ahead, so a second dot follows. If sed
            # leaves that one unread, the script skips it.
            channel.send(b".\n.\n")
        await self._read_response(response, discard)
        self._is_filling = False
        status = await self.status(draft, follow=False)
        if status.size != size:
            raise OSError("not all of the content arrived. Try again")
        return status

    async def remove_draft(self, draft: bytes) -> None:
        if not self._is_filling:
            await self._call("remove", draft)
            return
        self._channel.send_eof()  # the script removes the draft when its input ends
        await self._changes.wait_until(lambda: self._channel.closed)
        if self._channel.lost or not self._channel.exited or self._channel.signal:
            raise ConnectionResetError

    async def set_owner(self, path: bytes, user: int, group: int) -> None:
        await self._call("chown", path, user, group)

    async def set_mode(self, path: bytes, mode: int) -> None:
        await self._call("chmod", path, f"{mode:o}")

    async def rename(self, draft: bytes, path: bytes) -> None:
        await self._call("rename", path)

    def _has_ended(self, response: _Response) -> bool:
        return response.stderr is not None or self._channel.closed

    async def _call(self, operation: str, path: bytes, *arguments: object) -> bytes:
        """Send a request, and return its decoded response."""
        decoded = bytearray()

        def keep(data: bytes) -> None:
            decoded.extend(data)
            _require_short(decoded)

        await self._read_response(self._send_request(operation, path, *arguments), keep)
        return bytes(decoded)

    def _send_request(self, operation: str, path: bytes, *arguments: object) -> _Response:
        self._responses.append(response := _Response())
        line = f"{operation} {base64.b64encode(path).decode()} {' '.join(map(str, arguments))}\n"
        self._channel.send(line.encode())
        return response

    async def _read_response(self, response: _Response, sink: Sink) -> None:
        """Decode the response into `sink` as it arrives, and raise `OSError` if the operation failed."""
        encoded = response.encoded
        try:
            while not self._has_ended(response) or len(encoded) >= 4:
                await self._changes.wait_until(lambda: self._has_ended(response) or len(encoded) >= 4)
                decodable = len(encoded) // 4 * 4
                try:
                    data = base64.b64decode(encoded[:decodable], validate=True)
                except ValueError:
                    raise OSError(_FOREIGN_OUTPUT) from None
                del encoded[:decodable]
                sink(data)
        finally:
            response.abandoned = True
        if response.stderr is None:
            raise ConnectionResetError
        if response.stderr:
            raise _error_of(base64.b64decode(response.stderr).decode(errors="replace"))

    def _on_text(self, text: bytes) -> None:
        if not self._ready:
            self._preamble.write(text)
        elif self._responses and not self._responses[0].abandoned:
            self._responses[0].encoded += text.translate(None, b"\r\n")
            self._changes.notify()

    def _on_marker(self, message: bytes) -> None:
        if self._ready and self._responses:
            self._responses.popleft().stderr = message
        self._ready = True
        self._changes.notify()


def _require_short(response: bytearray) -> None:
    if len(response) > _MAX_SHORT_RESPONSE_BYTES:
        raise OSError(_FOREIGN_OUTPUT)


def _base64_pieces(blocks: Iterable[bytes]) -> Iterable[bytes]:
    """Split the content into multiples of three bytes, because only the last piece may be padded."""
    rest = b""
    for block in blocks:
        rest += block
        while len(rest) >= _PIECE_BYTES:
            yield rest[:_PIECE_BYTES]
            rest = rest[_PIECE_BYTES:]
    yield rest


def _status(fields: re.Match[bytes]) -> Status:
    return Status(int(fields[1], 16), *map(int, fields.group(2, 3, 4, 5)))


def _error_of(stderr: str) -> OSError:
    reason = stderr.rpartition(": ")[2]  # the earlier part may contain the path, which must not match
    if _MISSING.search(reason):
        return FileNotFoundError()
    if _DENIED.search(reason):
        return PermissionError()
    return OSError(NO_REASON_GIVEN if "write error" in stderr else redact(stderr).rpartition(": ")[2])
