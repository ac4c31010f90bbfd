"""Where a stream of bytes goes. Apart from `channel`, so that listing the tools loads no SSH library."""

from collections.abc import Callable

Sink = Callable[[bytes], None]


def discard(data: bytes) -> None:
    pass
