"""Measures the precision and recall of the verdict `detected`, beside matching by time alone.

The marker lab is in the tests' folder. The Wazuh lab and the AIT Alert Data Set are read from
`APTL_TEST_DATA`, if they are there. An argument names another folder like the Wazuh lab's.
"""

import csv
import gzip
import json
import os
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aptl_mcp_common.features.exercise.debrief.build import build_report
from aptl_mcp_common.features.exercise.debrief.report import Report
from aptl_mcp_common.features.exercise.file import load_exercise, validate_exercise
from aptl_mcp_common.features.exercise.sensors.sources import file_source

PROJECT = Path(__file__).parents[1]
MARKER_LAB = PROJECT / "tests/features/exercise/marker-lab"
OUTSIDE = Path(os.environ.get("APTL_TEST_DATA") or PROJECT.parent / "shared") / "data/exercise"
AIT = OUTSIDE / "ait-ads"
SCAN_STEPS = ("network_scans", "service_scans")
TIME_ALONE_SECONDS = 60

Json = dict[str, Any]


def debrief(exercise: Json, calls: Iterable[Json], alerts: Iterable[Json]) -> Report:
    with TemporaryDirectory() as name:
        record, alert_file = Path(name, "calls.jsonl"), Path(name, "alerts.json")
        for path, lines in ((record, calls), (alert_file, alerts)):
            path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return build_report(validate_exercise("exercise", exercise), Path(name), [file_source(alert_file)])


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def score(found: set[Any], truth: set[Any]) -> str:
    right = len(found & truth)
    precision = f"{right / len(found):.3f}" if found else "    -"
    return f"{precision} / {right / len(truth):.3f}  ({right} of {len(found)} right, {len(truth)} to find)"


def with_verdict(report: Report, *verdicts: str) -> set[str]:
    return {action.call_id for action in report.actions if action.verdict in verdicts}


def by_time_alone(report: Report, alert_times: list[float]) -> set[str]:
    return {
        action.call_id
        for action in report.actions
        if any(
            0 <= time - action.time.timestamp() <= action.seconds + TIME_ALONE_SECONDS for time in alert_times
        )
    }


def shifted(event: Json, seconds: float) -> Json:
    def shift(stamp: str) -> str:
        return (datetime.fromisoformat(stamp) + timedelta(seconds=seconds)).isoformat()

    flow = {"flow": {"start": shift(event["flow"]["start"])}} if "flow" in event else {}
    return event | flow | {"timestamp": shift(event["timestamp"])}


def measure_marker_lab() -> None:
    calls, events = (
        [json.loads(line) for line in gzip.decompress((MARKER_LAB / name).read_bytes()).splitlines()]
        for name in ("run1-record.jsonl.gz", "run1-eve.jsonl.gz")
    )
    exercise = {
        "name": "marker-lab",
        "start": iso(json.loads((MARKER_LAB / "run1-truth.json").read_text())["phases"]["solo"]),
        "red": {"callers": ["local"], "addresses": ["192.0.2.10"]},
        "hosts": {"web1": ["192.0.2.20"], "web2": ["192.0.2.21"]},
    }
    # The answer key is taken out of the data before the debrief sees it.
    call_ids = {}
    for call in calls:
        _, number, call["arguments"]["command"] = re.split(r"^export N=(\d+); ", call["arguments"]["command"])
        call_ids[int(number)] = call["call_id"]
    truth = set()
    for event in events:
        port = event.pop("src_port", 0)
        event.get("flow", {}).pop("src_port", None)
        if event["event_type"] == "alert" and event["src_ip"] == "192.0.2.10" and 10_000 <= port < 50_000:
            truth.add(call_ids[(port - 10_000) // 100])

    chance = random.Random(1)
    variants: dict[str, Callable[[Json], Json]] = {
        "as recorded": lambda event: event,
        "0 to 2 s of added delay": lambda event: shifted(event, chance.uniform(0, 2)),
        "sensor 90 minutes behind": lambda event: shifted(event, -5400),
        "no URL in any event": lambda event: event | {"http": {}},
    }
    for name, change in variants.items():
        report = debrief(exercise, calls, map(change, events))
        print(f"marker-lab, {name:26}{score(with_verdict(report, 'detected'), truth)}")
    times = [datetime.fromisoformat(one["timestamp"]).timestamp() for one in events if "alert" in one]
    print(f"marker-lab, {'time alone':26}{score(by_time_alone(report, times), truth)}")


def measure_wazuh_lab(folder: Path) -> None:
    """Measure an exercise whose `truth.json` gives the ids of the alerts that each call raised."""
    truth = json.loads((folder / "truth.json").read_text())
    alerting = {call_id for call_id, alert_ids in truth.items() if alert_ids}
    links = {(call_id, one) for call_id, alert_ids in truth.items() for one in alert_ids}
    exercise, alerts = load_exercise(folder / "exercise.json"), folder / "alerts.json"
    for name, files in {"alerts": [alerts], "and archives": [alerts, *folder.glob("archives.json*")]}.items():
        report = build_report(exercise, folder / "record", list(map(file_source, files)))
        detected = [one for one in report.actions if one.verdict == "detected"]
        found = {(action.call_id, alert.id) for action in detected for alert in action.alerts}
        print(f"{folder.name + ',':12}{name:26}{score(with_verdict(report, 'detected'), alerting)}")
        print(f"{folder.name + ',':12}{name + ', links':26}{score(found, links)}")
    lines = alerts.read_text().splitlines()
    times = [datetime.fromisoformat(json.loads(line)["timestamp"]).timestamp() for line in lines]
    print(f"{folder.name + ',':12}{'time alone':26}{score(by_time_alone(report, times), alerting)}")


def ait_calls(steps: list[Json], hosts: list[str]) -> Iterator[Json]:
    """The set has no commands. Each step becomes one, aimed at all hosts (a scan) or at the intranet."""
    for step in steps:
        yield {
            "version": 1,
            "time": iso(int(step["start"])),
            "call_id": f"{step['scenario']} {step['step']}",
            "caller": "red",
            "tool": "kali_run_command",
            "outcome": "ok",
            "duration_ms": (int(step["end"]) - int(step["start"])) * 1000,
            "arguments": {
                "command": " ".join(["step", *(hosts if step["step"] in SCAN_STEPS else ["intranet_server"])])
            },
        }


def ait_alert(row: Json) -> Json:
    rule = {"id": row["name"], "description": row["name"]}
    return {"timestamp": iso(int(row["time"])), "rule": rule, "agent": {"name": row["host"]}}


def measure_ait() -> None:
    all_steps = list(csv.DictReader((AIT / "steps.csv").read_text().splitlines()))
    all_rows = list(
        csv.DictReader(gzip.decompress((AIT / "alerts.csv.gz").read_bytes()).decode().splitlines())
    )
    truth: set[str] = set()
    found: dict[str, set[str]] = {"detected": set(), "detected or possible": set(), "time alone": set()}
    for scenario in dict.fromkeys(step["scenario"] for step in all_steps):
        steps, rows = (
            [one for one in table if one["scenario"] == scenario] for table in (all_steps, all_rows)
        )
        hosts = sorted({row["host"] for row in rows})
        exercise: Json = {
            "name": scenario,
            "red": {"callers": ["red"]},
            "hosts": {host: [] for host in hosts},
        }
        report = debrief(exercise, ait_calls(steps, hosts), map(ait_alert, rows))
        found["detected"] |= with_verdict(report, "detected")
        found["detected or possible"] |= with_verdict(report, "detected", "possible")
        found["time alone"] |= by_time_alone(report, [int(row["time"]) for row in rows])
        labelled = {int(row["time"]) for row in rows if row["event_label"] != "-"}
        truth |= {
            f"{scenario} {step['step']}"
            for step in steps
            if any(int(step["start"]) <= time < int(step["end"]) for time in labelled)
        }
    for name, steps_found in found.items():
        print(f"ait-ads,    {name:26}{score(steps_found, truth)}")


if __name__ == "__main__":
    print(f"{'':38}precision / recall")
    measure_marker_lab()
    if OUTSIDE.exists():
        measure_wazuh_lab(OUTSIDE / "wazuh-lab")
        measure_ait()
    else:
        print(f"{OUTSIDE} is missing, so wazuh-lab and ait-ads were not measured.")
    for argument in sys.argv[1:]:
        measure_wazuh_lab(Path(argument))
