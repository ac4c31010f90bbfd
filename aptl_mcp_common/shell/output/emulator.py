"""A terminal emulator that, like a real one, ignores what it does not understand."""

from collections.abc import Callable
from contextlib import suppress

import pyte


class Emulator:
    """Applies terminal output to a screen of a fixed size, using pyte."""

    def __init__(self, columns: int, rows: int) -> None:
        self._screen = pyte.Screen(columns, rows)
        for handler in set(pyte.Stream.csi.values()):  # pyte raises on arguments that it does not expect
            setattr(self._screen, handler, _ignoring_bad_arguments(getattr(self._screen, handler)))
        self._stream = pyte.ByteStream(self._screen)

    def text_after(self, output: bytes) -> str:
        """Apply `output` to the screen, and return the text that the screen then shows."""
        self._stream.feed(output)
        screen = self._screen  # pyte's `display` fails if half of a wide character was overwritten
        rows = ("".join(screen.buffer[y][x].data for x in range(screen.columns)) for y in range(screen.lines))
        return "\n".join(row.rstrip() for row in rows).rstrip("\n")


def _ignoring_bad_arguments(handler: Callable[..., None]) -> Callable[..., None]:
    def handle(*arguments: int, **options: bool) -> None:
        with suppress(TypeError, LookupError, UnboundLocalError):
            handler(*arguments, **options)

    return handle
