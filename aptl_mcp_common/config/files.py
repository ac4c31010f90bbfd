"""Reads the text files that operators write, such as configs and `.env` files."""

import json
import os
from pathlib import Path

from ..errors import Problem, UnusableFileError


def read_text(path: Path, limit: int) -> str:
    """Return the text of a UTF-8 or UTF-16 file of at most `limit` bytes, or raise `UnusableFileError`."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) <= limit:
            return content.decode(json.detect_encoding(content))
        fault = f"it is larger than the limit of {limit:,} bytes."
    except OSError as error:
        fault = f"{error.strerror}."
    except UnicodeDecodeError:
        fault = "it is not UTF-8 or UTF-16 text. Save it as UTF-8."
    raise UnusableFileError([Problem(str(path), fault)])


def absolute(path: str | os.PathLike[str]) -> Path:
    """Expand `~`, and make the path absolute."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path.expanduser raises for an unknown ~user


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises if the folder is forbidden
