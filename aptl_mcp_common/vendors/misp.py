"""What a config may name for MISP."""

from ..features.soc.misp import (
    add_sighting,
    check_warninglists,
    correlate_observable,
    get_events,
    search_iocs,
)

__all__ = ["add_sighting", "check_warninglists", "correlate_observable", "get_events", "search_iocs"]
