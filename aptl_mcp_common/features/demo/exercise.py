"""The demo's exercise: a web server whose sensor has rules for two of its pages, and the debrief."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from aptl_mcp_common.features.exercise.debrief.build import build_report
from aptl_mcp_common.features.exercise.file import editing_exercise, load_exercise
from aptl_mcp_common.features.exercise.lifecycle import create_exercise
from aptl_mcp_common.features.exercise.reports import as_summary
from aptl_mcp_common.features.exercise.sensors.sources import file_source

CALLER = "red-1"
_HOST = "127.0.0.1"
_RULES = {"/admin/": (1000001, "Admin page requested"), "/backup/": (1000002, "Backup requested")}
"""The id and the title of each rule, by the start of the paths that it alerts on."""
_FETCH = """
import sys, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(opener.open(sys.argv[-1]).read().decode())
"""


class DemoExercise:
    """The files of the demo's exercise, in the demo's state folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.alerts = folder / "eve.json"
        self.file = folder / "exercise.json"
        red = {"callers": [CALLER], "addresses": [_HOST]}
        create_exercise(self.file, {"name": "demo", "red": red, "settle_seconds": 0})

    def search_path(self) -> str:
        """Return the `PATH` for the lab's shell. It ends with a small `curl`, for a machine that has none."""
        curl = self._folder / "bin" / "curl"
        curl.parent.mkdir()
        curl.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", _FETCH])} "$@"\n')
        curl.chmod(0o700)
        return os.pathsep.join([*os.get_exec_path(), str(curl.parent)])

    @asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        """Run the exercise and its web server for the duration of the block, and yield the server's URL."""
        with closing(await asyncio.start_server(self._answer, _HOST, 0)) as server:
            self._set_to_now("start")
            yield f"http://{_HOST}:{server.sockets[0].getsockname()[1]}"
            self._set_to_now("end")

    def debrief(self) -> str:
        """Return what `aptl-mcp debrief` prints for the record and the sensor's alerts."""
        sources = [file_source(self.alerts)]
        return as_summary(build_report(load_exercise(self.file), self._folder / "record", sources))

    def _set_to_now(self, key: str) -> None:
        with editing_exercise(self.file) as document:
            document[key] = datetime.now(UTC).isoformat()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            _, path, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(maxsplit=2)
            self._apply_rules(path, writer.get_extra_info("sockname")[1])
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\na page")
            await writer.drain()

    def _apply_rules(self, path: str, port: int) -> None:
        """Write an alert, in Suricata's format, for each rule that a request matches."""
        for start, (rule_id, title) in _RULES.items():
            if path.startswith(start):
                event = {
                    "timestamp": datetime.now(UTC).isoformat(),
                    "event_type": "alert",
                    "src_ip": _HOST,
                    "dest_ip": _HOST,
                    "dest_port": port,
                    "alert": {"signature_id": rule_id, "signature": title},
                    "http": {"url": path},
                }
                with self.alerts.open("a") as file:
                    file.write(json.dumps(event) + "\n")
