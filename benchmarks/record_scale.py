"""Measures what one hour of the record costs, with 100,000 calls in it and with ten times as many.

Each time is the least CPU time of three first runs, each in a process of its own. The records are as our
first releases wrote them, with no new file at a step of the clock. They take 1.2 GB of the temporary folder.
It exits with 1 if a ratio is over its limit.
"""

import heapq
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from aptl_mcp_common.record.chain import Chain
from aptl_mcp_common.record.files import MAX_FILE_BYTES

SIZES = 100_000, 1_000_000
LIMIT = 1.5
RUNS = 3
SHAPES = {"4 long chains": (4, sys.maxsize), "a chain for each 200 calls": (10, 200)}
"""How many processes run at a time, and how many calls each makes."""
HOUR = 3600
CALLS_PER_HOUR = 2000
FIRST_SECOND = 1_767_600_000
JOB_EVERY, JOB_SECONDS = 997, 5 * HOUR
STEP_EVERY, STEP_SECONDS = 40_000, -900

Command = tuple[object, ...]
APTL = "-m", "aptl_mcp_common"
LINE = (
    '{"version":2,"time":"%s.%06dZ","call_id":"%016x","trace_id":"%032x","caller":"red-%d",'
    '"server":"kali-red-team","tool":"kali_run_command","target":"kali@192.0.2.10:22","session":null,'
    '"outcome":"%s","exit_code":%s,"status":null,"duration_ms":%s,"error":null,'
    '"arguments":{"command":"curl http://192.0.2.20/page-%d"}}\n'
)
# A child starts with the peak memory of its parent, so this small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
TIMELINE = """
import re, sys
from pathlib import Path
from aptl_mcp_common.record.latest import Search, search_calls
from aptl_mcp_common.record.reading import Filter, parse_bound
folder, text, *ends = sys.argv[1:]
period = {key: parse_bound(end, is_end=False) for key, end in zip(("since", "until"), ends)}
wanted = Filter(text=re.compile(text), **period)
found = search_calls(Path(folder), Search(filter=wanted, limit=101, words=(text,)))
assert len(found.calls) == 101 if period else found.stopped_at
"""


def iso(second: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def clock_at(number: int) -> float:
    """Return what the clock shows when the call with this number begins."""
    return FIRST_SECOND + number * HOUR / CALLS_PER_HOUR + number // STEP_EVERY * STEP_SECONDS


def lines_of(numbers: range) -> Iterator[bytes]:
    """Yield the lines of one process, which stops its jobs when it ends."""

    def line(number: int, outcome: str, seconds: float | None) -> bytes:
        began, exit_code = clock_at(number), 0 if outcome == "ok" else "null"
        duration = "null" if seconds is None else round(seconds * 1000, 3)
        ids = number * 2654435761, number, number % 30
        return (LINE % (iso(began), began % 1 * 10**6, *ids, outcome, exit_code, duration, number)).encode()

    jobs: list[int] = []
    for number in numbers:
        while jobs and (number - jobs[0]) * HOUR / CALLS_PER_HOUR >= JOB_SECONDS:
            yield line(heapq.heappop(jobs), "ok", JOB_SECONDS)
        yield line(number, "started", None)
        yield line(number, "ok" if number % JOB_EVERY else "running", 0.05)
        if not number % JOB_EVERY:
            heapq.heappush(jobs, number)
    yield from (line(job, "ok", (numbers[-1] - job) * HOUR / CALLS_PER_HOUR + 1) for job in jobs)


def write_record(folder: Path, calls: int, at_a_time: int, calls_each: int) -> None:
    folder.mkdir()
    for start in range(0, calls, at_a_time * calls_each):
        for first in range(start, start + at_a_time):
            chain, files = Chain(), [bytearray()]
            for line in lines_of(range(first, min(calls, start + at_a_time * calls_each), at_a_time)):
                if len(files[-1]) >= MAX_FILE_BYTES:
                    files.append(bytearray())
                chain.write(line, files[-1].extend)
            stamp = iso(clock_at(first)).replace("-", "").replace(":", "")
            for number, data in enumerate(files, 1):
                (folder / f"calls-{stamp}Z-{chain.name}-{number:06}.jsonl").write_bytes(data)


def run(command: Command) -> tuple[float, float]:
    """Run Python, and return its CPU seconds and its peak memory in MB."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, sys.executable, *map(str, command)], capture_output=True, check=False
    )
    if done.returncode:
        sys.exit(done.stderr.decode())
    seconds, kilobytes = done.stdout.split()
    return float(seconds), int(kilobytes) / 1000


def timed_commands(folder: Path, calls: int) -> dict[str, Command]:
    commands: dict[str, Command] = {}
    alerts = folder / "eve.json"
    alerts.touch()
    for place, number in ("start", 0), ("middle", calls // 2), ("end", calls - CALLS_PER_HOUR):
        since, until = iso(clock_at(number)), iso(clock_at(number) + HOUR)
        red = {"callers": ["red-*"], "addresses": ["192.0.2.10"]}
        exercise = folder / f"{place}.json"
        exercise.write_text(json.dumps({"name": "hour", "start": since, "end": until, "red": red}))
        hour = f"an hour at the {place}"
        commands[f"debrief, {hour}"] = *APTL, "debrief", exercise, "--record", folder, "--alerts", alerts
        commands[f"audit, {hour}"] = *APTL, "audit", "--folder", folder, "--since", since, "--until", until
        commands[f"timeline, {hour}"] = "-c", TIMELINE, folder, "curl", since, until
    commands["timeline, a text that is nowhere"] = "-c", TIMELINE, folder, "nowhere"
    return commands


def figures(folders: list[Path]) -> Iterator[tuple[str, list[float]]]:
    """Yield each figure for both records. They take turns, so that both meet the same load."""
    commands = list(map(timed_commands, folders, SIZES))
    for label in commands[0]:
        runs = [[run(one[label])[0] for one in commands] for _ in range(RUNS)]
        yield f"{label} (s)", [min(seconds) for seconds in zip(*runs, strict=True)]
    for flag in "--summary", "--verify":
        yield f"audit {flag} (MB)", [run((*APTL, "audit", "--folder", one, flag))[1] for one in folders]


def main() -> bool:
    ratios = []
    for shape, processes in SHAPES.items():
        with tempfile.TemporaryDirectory() as name:
            folders = [Path(name, str(calls)) for calls in SIZES]
            for folder, calls in zip(folders, SIZES, strict=True):
                write_record(folder, calls, *processes)
            print(f"{shape:40}{SIZES[0]:>10,}{SIZES[1]:>10,}{'ratio':>8}")
            for label, (small, large) in figures(folders):
                ratios.append(large / small)
                miss = "  MISSED" * (ratios[-1] > LIMIT)
                print(f"  {label:38}{small:10.2f}{large:10.2f}{ratios[-1]:8.2f}{miss}", flush=True)
    return max(ratios) <= LIMIT


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
