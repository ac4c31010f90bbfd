"""Keeps recent jobs, so that what a reply left out can be read later."""

from collections import defaultdict

from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ..job import Job

MAX_JOBS = 100
MAX_BYTES = 512 * 2**20


class OutputStore:
    """Each caller has its own ids and its own limits. The oldest jobs make room."""

    def __init__(self) -> None:
        self._jobs: defaultdict[str, dict[str, Job]] = defaultdict(dict)

    def keep(self, job: Job, caller: str) -> str:
        jobs = self._jobs[caller]
        output_id = next((known for known, kept in jobs.items() if kept is job), None) or fresh_id("out")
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
