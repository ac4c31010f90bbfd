"""Reads the text files that operators write, such as configs and `.env` files."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import Problem, UnusableFileError
from ..text.nesting import MAX_NESTING
from .problems import syntax_problem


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


def read_json(path: Path, limit: int, max_objects: float = math.inf) -> Any:
    """Return the value in a JSON file of at most `limit` bytes, or raise `UnusableFileError`."""
    objects = count(1)

    def parsed(pairs: list[tuple[str, Any]]) -> _ParsedObject:
        if next(objects) > max_objects:
            raise UnusableFileError([Problem(str(path), f"it has more than {max_objects:,} values.")])
        return _ParsedObject(pairs)

    try:
        document = json.loads(read_text(path, limit), object_pairs_hook=parsed)
        # This fails on a lone surrogate, as in "\ud800", and on what Python reads though JSON lacks it.
        json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
        return document
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise UnusableFileError([Problem(str(path), f"{half} is only half of a character.")]) from None
    except json.JSONDecodeError as error:
        raise UnusableFileError([syntax_problem(str(path), error)]) from None
    except ValueError:
        fault = "it holds NaN, Infinity or a number that is too long."
        raise UnusableFileError([Problem(str(path), fault)]) from None
    except RecursionError:
        raise too_deep(str(path)) from None


def repeated_key_problems(label: str, document: Any) -> list[Problem]:
    """Return a problem for each key that appears twice in an object that `read_json` returned."""
    return [Problem(label, "appears twice; keep one.", key) for key in _repeated_keys(document)]


def absolute(path: str | os.PathLike[str]) -> Path:
    """Expand `~`, and make the path absolute."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path.expanduser raises for an unknown ~user


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises if the folder is forbidden


def too_deep(label: str) -> UnusableFileError:
    """Return the error for a document that is nested too deeply."""
    return UnusableFileError([Problem(label, f"it is nested more than {MAX_NESTING} levels deep.")])


class _ParsedObject(dict[str, Any]):
    """A JSON object that remembers which keys it was given more than once."""

    __slots__ = ("repeated",)  # a file may hold a million of these

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs).items() if len(self) < len(pairs) else ()
        self.repeated = tuple(key for key, times in counts if times > 1)


def _repeated_keys(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, _ParsedObject):
        yield from (prefix + key for key in value.repeated)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _repeated_keys(item, f"{prefix}{key}.")
