"""Makes writes fail, as on a full disk."""

import resource
from contextlib import contextmanager


@contextmanager
def no_file_beyond(size):
    """Let this process write no file beyond its first `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
