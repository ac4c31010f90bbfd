"""Copies the broker's capture of each channel from the sidecar into the run's folder."""

import asyncio
import json
import re
from datetime import UTC, datetime

from aptl_mcp_common.channels.recording_ids import Recording
from aptl_mcp_common.files.writing import make_private_folder, replace_file
from aptl_mcp_common.logs import logger
from aptl_mcp_common.shell.harvest import (
    NOT_HARVESTED,
    DockerFailure,
    Harvester,
    copy_captures,
    make_private,
    run_docker,
)
from aptl_mcp_common.text.times import iso

from .census import CensusEntry

_FAILURE_FILE = "capture-harvest-failure.json"


class Captures(Harvester):
    """Harvests into `kali-side/ID`, and leaves the lab's own kind of note there if a copy fails."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[Recording, tuple[CensusEntry, bool]] = {}

    def add_channel(self, sidecar: str, entry: CensusEntry, *, is_in_doubt: bool) -> None:
        """Queue a channel that has ended. It is in doubt if nothing shows that it reached the broker."""
        recording = Recording(entry.run.folder.name, entry.id)
        self._entries[recording] = entry, is_in_doubt
        self.add(sidecar, [recording])

    async def _harvest(self, container: str, recording: Recording) -> None:
        entry, is_in_doubt = self._entries.pop(recording)
        folder = entry.run.folder / "kali-side" / entry.id
        make_private_folder(folder)
        failure, kind = None, "copy-failed"
        try:
            if failure := await copy_captures(container, f"{recording.run_id}/sessions/{entry.id}", folder):
                kind = await _kind_of(failure, container)
        except OSError as error:
            failure = DockerFailure(-1, str(error))
        if is_in_doubt and kind == "session-missing":
            entry.withdraw()
            folder.rmdir()
            return
        if failure:
            logger.warning(NOT_HARVESTED, entry.id, container, failure.complaint)
            note = {
                "failure": f"aptl.capture-harvest.{kind}",
                "container": container,
                "run_id": recording.run_id,
                "session_id": entry.id,
                "exit_code": failure.exit_code,
                "recorded_at": iso(datetime.now(UTC)),
            }
            replace_file(folder / _FAILURE_FILE, json.dumps(note, indent=2) + "\n")
        await asyncio.to_thread(make_private, folder)


async def _kind_of(failure: DockerFailure, container: str) -> str:
    """Return the lab's name for a failure. Docker 20 has one message for a missing container and path."""
    if not re.search("No such container|Could not find the file", failure.complaint):
        return "copy-failed"
    return "container-missing" if await run_docker("container", "inspect", container) else "session-missing"
