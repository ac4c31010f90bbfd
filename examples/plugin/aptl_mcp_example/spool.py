"""A source of alerts, which reads a folder that has one alert in each file."""

import json
from typing import ClassVar

from aptl_mcp_common import AlertReading, AlertSource, Deferred, LocalPath


class Spool(AlertSource):
    """A folder in which a webhook saves each Wazuh alert or Suricata record as a `.json` file."""

    folder: Deferred[LocalPath]

    is_live: ClassVar[bool] = False  # the webhook may be behind the sensors

    def read(self, reading: AlertReading) -> None:
        if not self.folder.is_dir():
            reading.incomplete(f"There is no folder {self.folder}.")
        for file in sorted(self.folder.glob("*.json")):
            try:
                reading.add(json.loads(file.read_bytes()), fallback_id=file.name)
            except (OSError, ValueError):
                reading.incomplete(f"{file.name} cannot be read as JSON.")
