"""What the tools remember between calls: recent jobs with their output, and the state of each session."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ...payloads.replies import longest_start
from ..job import Job

MAX_JOBS = 100
_KEPT_COMMAND_CHARACTERS = 100
_ID_PREFIX = "out"
SAMPLE_OUTPUT_ID = fresh_id(_ID_PREFIX)
"""An id of the same length as a real one, for measuring a reply."""
SessionType = Literal["interactive", "background"]

_MAX_TRACKED_JOBS = 50


def shorten(text: str, room: int) -> str:
    """Return `text`, or its first `room` characters and its length if it is longer."""
    start = longest_start(text, room)
    return text if start == text else f"{start}… ({len(text)} characters)"


def when_finished(job: Job, action: Callable[[], None]) -> None:
    """Call `action` when the job finishes, or now if it has."""
    if job.finished:
        action()
    else:
        job.on_finish.append(action)


class OutputStore:
    """The last `MAX_JOBS` jobs of each caller, by output id. It is what `read_output` reads.

    Finished jobs are dropped first, and keep only the start of their command. `output/storage.py`
    limits the size of the output.
    """

    def __init__(self) -> None:
        self._jobs: defaultdict[str, dict[str, Job]] = defaultdict(dict)

    def keep(self, job: Job, caller: str) -> str:
        """Store a job, and return its output id. A job that is already stored keeps its id."""
        jobs = self._jobs[caller]
        if known_id := next((known for known, kept in jobs.items() if kept is job), None):
            return known_id
        if len(jobs) >= MAX_JOBS:
            _discard_output(jobs.pop(min(jobs, key=lambda known: not jobs[known].finished)))
        jobs[output_id := fresh_id(_ID_PREFIX)] = job
        when_finished(job, lambda: _shorten_command(job))
        return output_id

    def find(self, output_id: str, caller: str) -> Job:
        if job := self._jobs[caller].get(output_id):
            return job
        raise ToolError(
            f"There is no output {output_id[:40]}. Only your last {MAX_JOBS} are kept, and only while the "
            "server runs. Pass the output_id of a recent reply, or run the command again."
        )

    def forget(self, caller: str) -> None:
        for job in self._jobs.pop(caller, {}).values():
            _discard_output(job)

    def clear(self) -> None:
        for caller in list(self._jobs):
            self.forget(caller)


def _shorten_command(job: Job) -> None:
    job.command = shorten(job.command, _KEPT_COMMAND_CHARACTERS)


def _discard_output(job: Job) -> None:
    """Free a job's output now, since a session may refer to the job for much longer."""
    when_finished(job, job.stdout.discard)
    when_finished(job, job.stderr.discard)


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
