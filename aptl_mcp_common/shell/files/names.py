r"""Converts a target's paths between bytes and the text that agents see and send.

A byte that is not valid UTF-8 is written as `\xNN`, so that an agent can name every file.
"""

import posixpath
import re

from ...errors import ToolError

MAX_PATH_BYTES = 4000
MAX_NAME_BYTES = 255
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")
_DRIVE_PREFIX = re.compile(rb"/[A-Za-z]:(/|\Z)")


def path_to_text(path: bytes) -> str:
    """Decode a path, escaping invalid bytes and any backslash that would look like such an escape."""
    return _ESCAPE.sub(rb"\\x5cx\1", path).decode(errors="backslashreplace")


def is_windows(home: bytes) -> bool:
    """Return whether a home folder is on Windows, where the transport gives paths like /C:/Users."""
    return bool(_DRIVE_PREFIX.match(home))


def absolute_path(text: str, home: bytes) -> bytes:
    """Turn an agent's path into an absolute one. `~` and relative paths start at `home`.

    `..` is not resolved here, because only the target knows where symbolic links lead.
    """
    path = text.encode()
    if is_windows(home):
        path = path.replace(b"\\", b"/")
        path = b"/" + path if _DRIVE_PREFIX.match(b"/" + path) else path
    else:
        path = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), path)
    first, _, rest = path.partition(b"/")
    if first in (b"~", b"."):
        path = rest.lstrip(b"/")
    path = posixpath.join(home, path) if path else home
    if b"\0" in path:
        raise ToolError("A path cannot contain a NUL character. Remove it.")
    longest_name = 0 if is_windows(home) else max(map(len, path.split(b"/")))
    if len(path) > MAX_PATH_BYTES or longest_name > MAX_NAME_BYTES:
        raise ToolError(
            f"A path may have at most {MAX_PATH_BYTES} bytes, and each name in it at most {MAX_NAME_BYTES}. "
            "Give a shorter one."
        )
    return path
