"""Keeps recent jobs, so that `read_output` can return the output that a reply left out."""

from collections import defaultdict

from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ..job import Job

MAX_JOBS = 100
MAX_BYTES = 512 * 2**20
_ID_PREFIX = "out"
SAMPLE_OUTPUT_ID = fresh_id(_ID_PREFIX)
"""An id of the same length as a real one, for measuring a reply."""


class OutputStore:
    """The recent jobs of each caller, by output id.

    The limits apply to each caller separately. When one is exceeded, that caller's oldest jobs are
    dropped, finished ones first.
    """

    def __init__(self) -> None:
        self._jobs: defaultdict[str, dict[str, Job]] = defaultdict(dict)

    def keep(self, job: Job, caller: str) -> str:
        """Store a job, and return its output id. A job that is already stored keeps its id."""
        jobs = self._jobs[caller]
        output_id = next((known for known, kept in jobs.items() if kept is job), None) or fresh_id(_ID_PREFIX)
        jobs[output_id] = job
        while (
            len(jobs) > MAX_JOBS
            or sum(one.stdout.kept + one.stderr.kept for one in jobs.values()) > MAX_BYTES
        ):
            del jobs[min(jobs, key=lambda known: (known == output_id, not jobs[known].finished))]
        return output_id

    def find(self, output_id: str, caller: str) -> Job:
        if job := self._jobs[caller].get(output_id):
            return job
        raise ToolError(
            f"There is no output {output_id[:40]}. Only the last {MAX_JOBS} are kept, "
            f"up to {MAX_BYTES // 2**20} MiB, and only while the server runs."
        )

    def forget(self, caller: str) -> None:
        self._jobs.pop(caller, None)

    def clear(self) -> None:
        self._jobs.clear()
