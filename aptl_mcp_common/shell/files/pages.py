"""Builds the replies that hold one page of a file or of a folder's listing."""

import base64
import stat
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from ...channels.base import Status
from ...payloads.replies import fit_page, json_size, room_left
from ...tool import Reply
from ..output.capture import LARGEST_OFFSET, MAX_CHARACTER_BYTES, fitting_start
from ..output.slices import run_slice
from .remote import RemoteFiles, file_type, path_to_text

_EPOCH = datetime.fromtimestamp(0, UTC)
_LARGEST_FILE_PAGE_KEYS = {
    **dict.fromkeys(("size", "offset", "bytes", "next_offset"), LARGEST_OFFSET),
    "encoding": "base64",
    "content": "",
}


class Listable(Protocol):
    """Folders that can be listed: those of a target, or the transfer folder."""

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        """Return the status of each entry, by name."""

    async def link_targets(self, folder: bytes, names: list[bytes]) -> dict[bytes, bytes]:
        """Return the target of each of these links that is known, by name."""


async def file_page(
    files: RemoteFiles, path: bytes, offset: int, length: int | None, other_keys: Reply, limit: int
) -> Reply:
    """Return a reply with as much of the file as fits in `limit`. A negative offset counts from the end."""
    room = room_left({**other_keys, **_LARGEST_FILE_PAGE_KEYS}, limit)
    stated_size = await files.size(path)
    start = max(0, stated_size + offset) if offset < 0 else offset
    wanted = min(length or LARGEST_OFFSET, room * MAX_CHARACTER_BYTES)
    received = bytearray()
    await files.read(path, start, wanted + 1, received.extend)  # the extra byte shows whether more follows
    at_end = len(received) <= wanted
    encoding, content, count = _encode(bytes(received[:wanted]), room, at_end=at_end)
    return {
        **other_keys,
        "size": _true_size(stated_size, start, len(received), at_end=at_end),
        "offset": start,
        "bytes": count,
        **({"next_offset": start + count} if count < len(received) else {}),
        "encoding": encoding,
        "content": content,
    }


async def folder_page(files: Listable, folder: bytes, offset: int, other_keys: Reply, limit: int) -> Reply:
    """Return a reply with as many of the folder's entries, from `offset` on, as fit in `limit`."""
    entries = await files.entries(folder)
    described: dict[bytes, dict[str, Any]] = {}
    size = 0
    for name in (await run_slice(sorted, entries))[offset:]:
        described[name] = _describe_entry(name, entries[name])
        size += json_size(described[name])
        if size > limit:  # each link costs a request, so go no further than one reply can hold
            break
    links = [name for name in described if stat.S_ISLNK(entries[name].mode)]
    for name, target in (await files.link_targets(folder, links)).items():
        described[name]["target"] = path_to_text(target)
    keys = {**other_keys, "total": len(entries)}
    return fit_page("entries", list(described.values()), keys, limit, offset=offset, total=len(entries))


def _encode(data: bytes, room: int, *, at_end: bool) -> tuple[str, str, int]:
    """Encode the start of `data` in `room` characters. Return the encoding, the text and its byte count."""
    piece = fitting_start(data, room, final=at_end)
    is_text = piece.text.encode() == data[: piece.size] and "\0" not in piece.text
    if is_text and (piece.size or not data):
        return "text", piece.text, piece.size
    data = data[: room // 4 * 3]
    return "base64", base64.b64encode(data).decode(), len(data)


def _true_size(stated_size: int, start: int, received: int, *, at_end: bool) -> int | None:
    """Return the file's size, or `None` if it is unknown. Files in /proc and /sys state a wrong size."""
    if at_end and (received or not start):
        return start + received
    return stated_size if stated_size >= start + received or not received else None


def _describe_entry(name: bytes, status: Status) -> dict[str, Any]:
    # Some transports send times in 32 bits, so all times are kept within that range.
    modified = _EPOCH + timedelta(seconds=min(max(status.modified, 0), 2**32 - 1))
    return {
        "name": path_to_text(name),
        "type": file_type(status.mode),
        **({"size": status.size} if stat.S_ISREG(status.mode) else {}),
        "mode": f"{stat.S_IMODE(status.mode):04o}",
        "modified": f"{modified:%Y-%m-%dT%H:%M:%SZ}",
    }
