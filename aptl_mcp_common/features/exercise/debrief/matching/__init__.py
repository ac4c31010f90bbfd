"""Ties the sensors' events to the actions in the record.

`intake` reads the events into a `store`, as series of those that differ only in time. `clocks` measures each
sensor. `weighing` compares one event with one action, through `connections`, `runs`, `changes` and `texts`.
`linking` adds their times, and `matcher` gives each event to one action or says what else explains it.
"""

from .matches import Citation, Hit, Matches, Origin, Share, Tally

__all__ = ["Citation", "Hit", "Matches", "Origin", "Share", "Tally"]
