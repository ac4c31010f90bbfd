"""A sink is a function that receives a stream of bytes, piece by piece."""

from collections.abc import Callable

Sink = Callable[[bytes], None]


def discard(data: bytes) -> None:
    """A sink that drops everything."""
