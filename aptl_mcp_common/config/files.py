"""Reads the files that operators write."""

import json
import os
from pathlib import Path

from ..errors import Problem, UnusableFileError


def read_text(path: Path, limit: int) -> str:
    """The text of a UTF-8 or UTF-16 file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) <= limit:
            return content.decode(json.detect_encoding(content))
        fault = f"it is larger than such a file may be ({limit:,} bytes)."
    except OSError as error:
        fault = f"{error.strerror}."
    except UnicodeDecodeError:
        fault = "it is not UTF-8 or UTF-16 text. Save it as UTF-8."
    raise UnusableFileError([Problem(str(path), fault)])


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - pathlib's raises for an unknown ~user


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - pathlib's raises in a folder that may not be entered
