"""Makes writes fail, as on a full disk."""

import resource
import sys
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def no_file_beyond(size):
    """Let this process write no file beyond its first `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with patch.object(sys, "dont_write_bytecode", True):  # an import would leave a truncated .pyc
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
