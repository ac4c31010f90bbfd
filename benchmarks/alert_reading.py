"""Measures the CPU time from the bytes of a file of alerts to its events, beside that of `json.loads`.

Without arguments, it reads the alerts of `debrief_scale.py`. The maps are compiled before the clock starts.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from debrief_scale import write_exercise

from aptl_mcp_common.features.exercise.sensors.sources import Reading, file_source

ROUNDS = 9


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(path: Path) -> None:
    def parse() -> None:
        with path.open() as file:
            for line in file:
                json.loads(line)

    def read() -> int:
        reading = Reading(file_source(path), lambda event: None)
        reading.run(0, math.inf)
        return reading.events

    events = read()
    rounds = [(cpu_seconds(read), cpu_seconds(parse)) for _ in range(ROUNDS)]
    ours, baseline = (min(times) / events * 1e6 for times in zip(*rounds, strict=True))
    print(f"{events:9,} {ours:14.1f} {baseline:17.1f} {ours / baseline:6.2f}  {path.name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="Plain files of JSON Lines.")
    files = parser.parse_args().files
    print("   events  µs for each  only parsing (µs)  ratio")
    with TemporaryDirectory() as folder:
        if not files:
            write_exercise(Path(folder), 300)
        for one in files or [Path(folder, "alerts.json")]:
            measure(one)
