"""Keeps recent jobs, so that `read_output` can return the output that a reply left out."""

from collections import defaultdict
from collections.abc import Callable

from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ...payloads.replies import longest_start
from ..job import Job

MAX_JOBS = 100
_KEPT_COMMAND_CHARACTERS = 100
_ID_PREFIX = "out"
SAMPLE_OUTPUT_ID = fresh_id(_ID_PREFIX)
"""An id of the same length as a real one, for measuring a reply."""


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
    """The last `MAX_JOBS` jobs of each caller, by output id. Finished jobs are dropped first.

    A finished job keeps only the start of its command. `storage.py` limits the size of the output.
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
