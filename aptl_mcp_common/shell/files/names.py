r"""Paths as text. A byte that is not UTF-8 is spelt `\xNN`, so that every name can be asked for."""

import posixpath
import re

from ...errors import ToolError

MAX_PATH_BYTES = 4000
MAX_NAME_BYTES = 255
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")
_ON_A_DRIVE = re.compile(rb"/[A-Za-z]:(/|\Z)")


def spelt(path: bytes) -> str:
    return _ESCAPE.sub(rb"\\x5cx\1", path).decode(errors="backslashreplace")


def is_windows(home: bytes) -> bool:
    """Windows' SFTP server writes its paths as /C:/Users."""
    return bool(_ON_A_DRIVE.match(home))


def absolute(text: str, home: bytes) -> bytes:
    """`..` is left to the target, which alone knows where links lead."""
    path = text.encode()
    if is_windows(home):
        path = path.replace(b"\\", b"/")
        path = b"/" + path if _ON_A_DRIVE.match(b"/" + path) else path
    else:
        path = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), path)
    first, _, rest = path.partition(b"/")
    if first in (b"~", b"."):
        path = rest.lstrip(b"/")
    path = posixpath.join(home, path) if path else home
    if b"\0" in path:
        raise ToolError("A path cannot hold a NUL character.")
    longest_name = 0 if is_windows(home) else max(map(len, path.split(b"/")))
    if len(path) > MAX_PATH_BYTES or longest_name > MAX_NAME_BYTES:
        raise ToolError(f"A path has at most {MAX_PATH_BYTES} bytes, and each name in it {MAX_NAME_BYTES}.")
    return path
