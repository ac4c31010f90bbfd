"""Cuts a file or a listing into replies that fit."""

import base64
import posixpath
import stat
from datetime import UTC, datetime, timedelta
from typing import Any

from ...channels.filesystem import Status
from ...util.replies import to_json
from ..output.capture import fitting_start
from .names import spelt
from .remote import RemoteFiles, kind_of

_LONGEST_CHARACTER = 4
_EPOCH = datetime.fromtimestamp(0, UTC)


async def file_page(
    files: RemoteFiles, path: bytes, offset: int, length: int | None, room: int
) -> dict[str, Any]:
    """A negative offset counts from the end. The content takes at most `room` characters."""
    stated = await files.size(path)
    start = max(0, stated + offset) if offset < 0 else offset
    wanted = min(length or room * _LONGEST_CHARACTER, room * _LONGEST_CHARACTER)
    found = bytearray()
    await files.read(path, start, wanted + 1, found.extend)
    data, ends = bytes(found[:wanted]), len(found) <= wanted
    piece = fitting_start(data, room, final=ends)
    if piece.text.encode() == data[: piece.size] and "\0" not in piece.text and (piece.size or not data):
        encoding, content, taken = "text", piece.text, piece.size
    else:
        taken = min(len(data), room // 4 * 3)
        encoding, content = "base64", base64.b64encode(data[:taken]).decode()
    # The files of /proc and /sys misstate their sizes.
    seen = start + len(found)
    size = seen if ends and (found or not start) else stated if stated >= seen or not found else None
    more = {"next_offset": start + taken} if taken < len(found) else {}
    return {"size": size, "offset": start, "bytes": taken, **more, "encoding": encoding, "content": content}


async def folder_page(files: RemoteFiles, folder: bytes, offset: int, room: int) -> dict[str, Any]:
    entries = await files.entries(folder)
    page: list[dict[str, Any]] = []
    for name, status in entries[offset:]:
        entry = _described(name, status)
        if stat.S_ISLNK(status.mode) and (target := await files.link_target(posixpath.join(folder, name))):
            entry["target"] = spelt(target)
        room -= len(to_json(entry)) + 1
        if room < 0 and page:
            break
        page.append(entry)
    end = offset + len(page)
    return {"total": len(entries), **({"next_offset": end} if end < len(entries) else {}), "entries": page}


def _described(name: bytes, status: Status) -> dict[str, Any]:
    modified = _EPOCH + timedelta(seconds=min(max(status.modified, 0), 2**32 - 1))  # SFTP's range
    return {
        "name": spelt(name),
        "type": kind_of(status.mode),
        **({"size": status.size} if stat.S_ISREG(status.mode) else {}),
        "mode": f"{stat.S_IMODE(status.mode):04o}",
        "modified": f"{modified:%Y-%m-%dT%H:%M:%SZ}",
    }
