"""Makes a server start faster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pause the garbage collector, for a block that makes many objects and keeps nearly all of them.

    Importing the MCP SDK is such a block. The collector would scan its models again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
