"""A terminal emulator that, like a real one, ignores what it does not understand."""

from collections.abc import Callable
from contextlib import suppress

import pyte


class Emulator:
    def __init__(self, columns: int, rows: int) -> None:
        self._screen = pyte.Screen(columns, rows)
        for handler in set(pyte.Stream.csi.values()):  # pyte raises on arguments that it does not expect
            setattr(self._screen, handler, _forgiving(getattr(self._screen, handler)))
        self._stream = pyte.ByteStream(self._screen)

    def text_after(self, output: bytes) -> str:
        self._stream.feed(output)
        screen = self._screen  # its own `display` fails where half of a wide character was overwritten
        rows = ("".join(screen.buffer[y][x].data for x in range(screen.columns)) for y in range(screen.lines))
        return "\n".join(row.rstrip() for row in rows).rstrip("\n")


def _forgiving(handler: Callable[..., None]) -> Callable[..., None]:
    def handle(*arguments: int, **options: bool) -> None:
        with suppress(TypeError, LookupError, UnboundLocalError):
            handler(*arguments, **options)

    return handle
