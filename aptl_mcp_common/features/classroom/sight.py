"""The rule for what an instructor may see and control, which the tools and the console share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from aptl_mcp_common.errors import ToolError

if TYPE_CHECKING:
    from aptl_mcp_common.features.exercise.model import Exercise


@dataclass(frozen=True)
class Sight:
    """An instructor who is on a team of the exercise reaches only that team. Any other reaches everyone.

    Callers on neither team are hidden too, since what another instructor does tells of both teams.
    """

    viewer: str = ""
    exercise: "Exercise | None" = None

    @property
    def is_limited(self) -> bool:
        return bool(self.exercise and self.exercise.teams_of(self.viewer))

    def includes(self, caller: str | None) -> bool:
        if not (self.exercise and (own := self.exercise.teams_of(self.viewer))):
            return True
        return caller == self.viewer or (len(own) == 1 and self.exercise.teams_of(caller) == own)

    def require_both_teams(self) -> None:
        """Raise `ToolError` for an instructor who may not have the debrief."""
        if self.is_limited:
            raise ToolError(
                f"{self.viewer} is on a team of the exercise, and the debrief shows what the other team did. "
                "Use an instructor who is on neither team: aptl-mcp access add teacher --instructor"
            )
