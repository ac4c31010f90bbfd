"""The limits on what one caller may ask of a shared server."""

from collections.abc import Mapping
from dataclasses import dataclass, field

BURST_SECONDS = 5
"""A caller that has been idle may make this many seconds' worth of calls at once."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits that an HTTP server applies to each caller separately."""

    calls: int = 64
    """The most calls that may be running at once."""
    rate: int = 200
    """The most calls per second, on average."""
    body: int = 4 * 2**20
    """The most bytes in the body of one request."""
    resources: Mapping[str, int] = field(default_factory=dict)
    """Limits on what toolsets hold for a caller, by name. A resource that is left out has its default."""
