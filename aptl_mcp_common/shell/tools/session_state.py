"""What the tools remember about a session, beyond what its shell knows."""

from dataclasses import dataclass, field
from typing import Literal

from ..job import Job

_JOBS_LISTED = 50


@dataclass
class Desk:
    type: Literal["interactive", "background"]
    raw: bool
    max_wait: float
    watched_from: int = 0
    """Where in the transcript an awaited text may begin: what came before answered an earlier call."""
    told: tuple[Job | None, int, int] = (None, 0, 0)
    """The latest job to be reported, and how much of its two streams."""
    last_seen_running: Job | None = None
    """What the latest reply said was running."""
    left_running: list[tuple[str, Job]] = field(default_factory=list)
    """The jobs that outlived their call, each with its output id."""
    unlisted: int = 0
    """How many finished ones have made room in that list."""

    def leave_running(self, output_id: str, job: Job) -> None:
        if all(job is not known for _, known in self.left_running):
            self.left_running.append((output_id, job))
        while len(self.left_running) > _JOBS_LISTED and self.left_running[0][1].finished:
            del self.left_running[0]
            self.unlisted += 1

    def already_told(self, job: Job) -> tuple[int, int]:
        return self.told[1:] if self.told[0] is job else (0, 0)
