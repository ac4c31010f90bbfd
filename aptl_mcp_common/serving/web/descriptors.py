"""The process's limit on descriptors, and the share of it that clients' connections may take."""

import sys
from contextlib import suppress

_MAX_CONNECTIONS = 10_000
_WANTED_DESCRIPTORS = _MAX_CONNECTIONS * 5 // 2
_MOST_ON_MACOS = 10_240  # its hard limit says "unlimited", but a higher soft limit may be refused


def raise_soft_limit() -> None:
    """Raise the soft limit as far as is of use. The usual 1,024 is less than a large class needs."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_DESCRIPTORS, _MOST_ON_MACOS:
        possible = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < possible:
                resource.setrlimit(resource.RLIMIT_NOFILE, (possible, hard))
            return


def max_connections() -> int:
    """Return how many connections callers may have. The other descriptors are for targets and services."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MAX_CONNECTIONS if descriptors < 0 else min(_MAX_CONNECTIONS, descriptors * 2 // 5)
