"""The switches that make the record keep more. Each is a variable, and a flag of `serve`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SESSIONS = "APTL_RECORD_SESSIONS"
REPLIES = "APTL_RECORD_REPLIES"
SECRET_INPUT = "APTL_RECORD_SECRET_INPUT"

_turned_on = ContextVar[tuple[str, ...]]("turned_on", default=())


def is_on(switch: str) -> bool:
    given = os.environ.get(switch, "").strip().lower()
    return switch in _turned_on.get() or given not in ("", "0", "false", "no", "off")


@contextmanager
def turned_on(*switches: str) -> Iterator[None]:
    """Turn switches on for a block and the tasks that it starts, whatever their variables say."""
    earlier = _turned_on.set(switches)
    try:
        yield
    finally:
        _turned_on.reset(earlier)
