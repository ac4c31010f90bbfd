"""Lets work that a caller has queued wait while that caller is paused."""

from collections.abc import Callable
from contextvars import ContextVar

from .waiting import ChangeNotifier


class Pause:
    """Whether one caller's queued work must wait. `refresh` brings that up to date before work starts."""

    def __init__(self, refresh: Callable[[], None]) -> None:
        self.refresh = refresh
        self.is_on = False
        self.changes = ChangeNotifier()

    def switch(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self.is_on = is_on
            self.changes.notify()


current_pause: ContextVar[Pause | None] = ContextVar("current_pause", default=None)
"""The pause of the caller whose call is running. A task that the call starts keeps it."""


def is_paused() -> bool:
    """Return whether the current caller is paused now."""
    if pause := current_pause.get():
        pause.refresh()
    return bool(pause and pause.is_on)


async def wait_while_paused() -> None:
    """Return once the current caller is not paused. If it is not, no other task runs in between."""
    if pause := current_pause.get():
        await pause.changes.wait_until(lambda: not is_paused())
