"""Reads APTL's `trace-context.json`, which names the trace of the exercise that is running."""

import json
import os
from pathlib import Path
from typing import Any

from .. import plugins
from ..files.watching import FileWatch


def given_trace_id() -> str | None:
    """Return the trace id that the lab gives. It outranks the file, which is then never written."""
    return next(filter(None, (given() for given in plugins.hooks("trace_id"))), None)


def trace_context_path() -> Path:
    return Path(os.environ.get("APTL_STATE_DIR") or ".aptl", "trace-context.json").expanduser()


def read_trace_context(path: Path) -> dict[str, Any]:
    """Return the file's JSON object, or an empty one if the file is missing or cannot be read."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


class TraceContextFile:
    """The trace context file, which APTL rewrites when an exercise starts."""

    def __init__(self) -> None:
        self._watch = FileWatch(trace_context_path().absolute())
        self._context: dict[str, Any] = {}
        self._given = given_trace_id()

    def read(self) -> dict[str, Any]:
        """Return its content. The file is parsed again only if it has changed."""
        if self._given:
            return {"trace_id": self._given}
        if self._watch.changed():
            self._context = read_trace_context(self._watch.path)
        return self._context
