"""The rule for what an instructor may see and control, which the tools and the console share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class Teams(Protocol):
    """An exercise, as far as a classroom knows it. It is sent to worker processes."""

    @property
    def name(self) -> str: ...

    def teams_of(self, caller: str | None) -> Sequence[str]:
        """Return the teams that a caller matches. Two mean that it is on neither."""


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
