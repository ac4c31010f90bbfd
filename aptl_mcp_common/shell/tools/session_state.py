"""What the tools remember about a session between calls."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..job import Job

SessionType = Literal["interactive", "background"]

_MAX_TRACKED_JOBS = 50


class Offsets(NamedTuple):
    """A position in each of a job's two output streams, in bytes."""

    stdout: int = 0
    stderr: int = 0


@dataclass
class SessionState:
    """The settings that a session was opened with, and what the agent has been told about it so far."""

    type: SessionType
    raw: bool
    """Whether commands are raw unless a call says otherwise."""
    max_wait: float
    """The longest that one call may wait, in seconds."""
    search_from: int = 0
    """The transcript offset at which `wait_for` starts to search. Earlier output belongs to earlier calls."""
    read_up_to: int = 0
    """The transcript offset up to which replies have returned the output. What follows it is new."""
    found_up_to: int = 0
    """The transcript offset up to which `wait_for` has reported a match, even in a reply with no output."""
    last_seen_running: Job | None = None
    """The job that was running, according to the latest reply."""
    tracked_jobs: list[tuple[str, Job]] = field(default_factory=list)
    """The output id and the job of each command that had not ended when its call returned."""
    dropped_jobs: int = 0
    """How many finished jobs were dropped from `tracked_jobs` to keep it short."""
    listed_ids: set[str] = field(default_factory=set)
    """The output ids of the tracked jobs that `get_session_output` has reported as finished."""
    _reported_job: Job | None = None
    _reported_offsets: Offsets = field(default_factory=Offsets)

    def track(self, output_id: str, job: Job) -> None:
        """Remember an unfinished job, so that `get_session_output` can report its exit code."""
        if all(job is not known for _, known in self.tracked_jobs):
            self.tracked_jobs.append((output_id, job))
        while len(self.tracked_jobs) > _MAX_TRACKED_JOBS and self.tracked_jobs[0][1].finished:
            self.listed_ids.discard(self.tracked_jobs.pop(0)[0])
            self.dropped_jobs += 1

    def forget_finished_jobs(self) -> None:
        self.tracked_jobs = [(output_id, job) for output_id, job in self.tracked_jobs if not job.finished]
        self.dropped_jobs = 0
        self.listed_ids.clear()

    def mark_reported(self, job: Job, offsets: Offsets) -> None:
        """Note that the agent has been sent the job's output up to `offsets`."""
        self._reported_job, self._reported_offsets = job, offsets

    def reported_offsets(self, job: Job) -> Offsets:
        """Return where the part of the job's output that the agent has not seen begins."""
        return self._reported_offsets if self._reported_job is job else Offsets()
