"""The rule for what an instructor may see and control, which the tools and the console share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from aptl_mcp_common import plugins

if TYPE_CHECKING:  # a worker that filters the record does not need it
    from aptl_mcp_common.runtime import Runtime


class Teams(Protocol):
    """An exercise, as far as a classroom knows it. It is sent to worker processes."""

    @property
    def name(self) -> str: ...

    def teams_of(self, caller: str | None) -> Sequence[str]:
        """Return the teams that a caller matches. Two mean that it is on neither."""


def teams_in(runtime: "Runtime") -> Teams | None:
    """Return the teams as they are now, if a feature has put the runtime's callers into any."""
    return next(filter(None, (find(runtime) for find in plugins.hooks("teams"))), None)


@dataclass(frozen=True)
class Sight:
    """An instructor who is on a team of the exercise reaches only that team. Any other reaches everyone.

    Callers on neither team are hidden too, since what another instructor does tells of both teams.
    """

    viewer: str = ""
    teams: Teams | None = None

    @property
    def is_limited(self) -> bool:
        return bool(self.teams and self.teams.teams_of(self.viewer))

    def includes(self, caller: str | None) -> bool:
        if not (self.teams and (own := self.teams.teams_of(self.viewer))):
            return True
        return caller == self.viewer or (len(own) == 1 and self.teams.teams_of(caller) == own)
