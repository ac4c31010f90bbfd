"""Tells work that waits for a channel which limit it is waiting at, so that its error can name that."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class LimitWatch:
    """A transport sets `reason` while the work waits at a limit, and refuses it after `patience` seconds."""

    def __init__(self, patience: float | None = None) -> None:
        self.patience = patience
        self.reason: str | None = None
        """A sentence without its full stop."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the block, and the tasks that it starts."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[LimitWatch | None] = ContextVar("limit_watch", default=None)


@contextmanager
def waiting_at_limit(reason: str) -> Iterator[float | None]:
    """Wrap a transport's wait. It gets the seconds after which to refuse, if the work should not wait on."""
    watch = _current.get() or LimitWatch()
    watch.reason = reason
    try:
        yield watch.patience
    finally:
        watch.reason = None
