"""Writes records as servers would have, with a clock of the test's own. Times are seconds from `START`."""

import heapq
import json
from datetime import timedelta
from itertools import count

from aptl_mcp_common.record.chain import Chain

from .debriefing import START

_ids = count()


def moment(seconds):
    return START + timedelta(seconds=seconds)


class Process:
    """A process that writes a record. Like our first releases, it starts no file when the clock is set back.

    Its methods take the true time, which must not go back. The clock shows that plus `clock_error`.
    """

    def __init__(self, folder, *, version=2, file_bytes=2**25):
        self.clock_error, self.paths = 0, []
        self._folder, self._version, self._file_bytes = folder, version, file_bytes
        self.name = f"{next(_ids):0{8 * version}x}"
        self._chain, self._due, self._files = Chain(self.name), [], [bytearray()]

    def call(self, time, command="id", *, seconds=0.1, kind="command", **fields):
        """Make a call, and return its id. A `read` has one line, a `command` two and a `job` three."""
        call_id = f"{next(_ids):016x}"
        line = {
            "version": self._version,
            "time": f"{moment(time + self.clock_error):%Y-%m-%dT%H:%M:%S.%fZ}",
            "call_id": call_id,
            "trace_id": call_id,
            "caller": "red-1",
            "tool": "kali_run_command",
            "target": "kali@127.0.0.1:2222",
            "outcome": "started",
            "duration_ms": None,
            "arguments": {"command": command},
        } | fields
        stages = [(0, "started")] * (kind != "read") + [(0.01, "running")] * (kind == "job")
        for after, outcome in stages + [(seconds, "ok")] * (seconds is not None):
            duration = None if outcome == "started" else after * 1000
            heapq.heappush(
                self._due, (time + after, next(_ids), line | {"outcome": outcome, "duration_ms": duration})
            )
        self.run_until(time)
        return call_id

    def run_until(self, time):
        while self._due and self._due[0][0] <= time:
            line = json.dumps(heapq.heappop(self._due)[2], separators=(",", ":")).encode() + b"\n"
            if len(self._files[-1]) >= self._file_bytes:
                self._files.append(bytearray())
            if self._version == 1:
                self._files[-1] += line
            else:
                self._chain.write(line, self._files[-1].extend)

    def save(self, until=float("inf")):
        """Write the files as they are at a time."""
        self.run_until(until)
        self._folder.mkdir(parents=True, exist_ok=True)
        names = (f"calls-20260112T000000Z-{self.name}-{n:06}.jsonl" for n in range(1, len(self._files) + 1))
        self.paths = [self._folder / name for name in names]
        for path, data in zip(self.paths, self._files, strict=True):
            path.write_bytes(data)


def use_small_blocks(monkeypatch):
    """Have a small record searched as a large one is, with nothing read to spare."""
    monkeypatch.setattr("aptl_mcp_common.record.survey.MIN_STRIDE_BYTES", 2**13)
    monkeypatch.setattr("aptl_mcp_common.record.survey.SEARCHED_BYTES", 0)
    monkeypatch.setattr("aptl_mcp_common.record.survey.SMALL_BLOCK_BYTES", 2**10)
    monkeypatch.setattr("aptl_mcp_common.record.blocks.SMALL_BLOCK_BYTES", 2**10)
    monkeypatch.setattr("aptl_mcp_common.record.blocks._SCANNED_BLOCK_BYTES", 2**12)
    monkeypatch.setattr("aptl_mcp_common.record.latest.PERIOD_BYTES", (2**12, 2**14))


def count_bytes_read(monkeypatch):
    """Return a list that gets the size of each block that is read."""
    from aptl_mcp_common.record.blocks import Block

    sizes, read = [], Block.read
    monkeypatch.setattr(Block, "read", lambda block: sizes.append(block.size) or read(block))
    return sizes
