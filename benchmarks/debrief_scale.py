"""Measures the time and peak memory of `aptl-mcp debrief` on a large exercise, and on a third of it.

The baseline is a process that only parses each alert with `json.loads`. The verdicts are checked too. It
exits 1 if the debrief takes over twice as long as the baseline, or its processes together hold over 300 MB.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

MAX_RATIO, MAX_MEGABYTES, RUNS = 2, 300, 3
START = datetime(2026, 1, 12, 9, tzinfo=UTC).timestamp()
BASELINE_SECONDS = 600
ALERTS_PER_ACTION = 100
RED = "192.0.2.10"
HOSTS = {f"web{number}": f"192.0.2.{20 + number}" for number in range(50)}
DEBRIEF = "-m aptl_mcp_common debrief exercise.json --record . --alerts alerts.json --json --html page"
PARSE_ONLY = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"

Json = dict[str, Any]


class Action(NamedTuple):
    """A command of red, and the alerts that it raises."""

    command: str
    seconds: float
    alerts: list[Json]


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def eve_alert(time: float, source: str, address: str, rule: int, url: str) -> Json:
    return {
        "timestamp": iso(time),
        "flow_id": int(time * 1e6),
        "event_type": "alert",
        "src_ip": source,
        "src_port": 50_000,
        "dest_ip": address,
        "dest_port": 80,
        "proto": "TCP",
        "alert": {"action": "allowed", "signature_id": rule, "signature": f"rule {rule}", "severity": 3},
        "http": {"hostname": address, "url": url, "http_user_agent": "curl/8.5.0", "http_method": "GET"},
        "direction": "to_server",
        "flow": {"pkts_toserver": 4, "pkts_toclient": 3, "bytes_toserver": 365, "start": iso(time)},
    }


def wazuh_alert(time: float, host: str, rule: int, log: str, **data: str) -> Json:
    return {
        "@timestamp": iso(time),
        "id": f"{time:.6f}",
        "agent": {"id": "001", "name": host, "ip": HOSTS[host]},
        "manager": {"name": "wazuh.manager"},
        "rule": {"id": str(rule), "level": 5, "description": f"rule {rule}", "groups": ["syslog"]},
        "full_log": f"Jan 12 09:00:00 {host} {log}",
        "data": data,
        "location": "/var/log/syslog",
    }


def make_action(number: int, time: float, chance: random.Random) -> Action:
    """One action in ten is a scan that raises 500 alerts, so about half of all alerts are red's."""
    host = chance.choice(list(HOSTS))
    address, marker = HOSTS[host], f"{chance.getrandbits(32):08x}"
    match number % 10:
        case 0:
            probes = [(time + probe / 100, f"/probe/{chance.getrandbits(32):x}") for probe in range(500)]
            return Action(
                f"scan -p 80 {host}", 5, [eve_alert(at, RED, address, 1, url) for at, url in probes]
            )
        case 1 | 2 | 3:
            alert = eve_alert(time + 0.1, RED, address, 2, f"/marker/{marker}")
            return Action(f"curl -s http://{host}/marker/{marker}", 0.2, [alert])
        case 4:
            alert = eve_alert(time + 4, RED, address, 3, "/marker/index")
            return Action(f"(sleep 4; curl -s http://{host}/marker/index) &", 0.1, [alert])
        case 5:
            command = f"touch /srv/{marker}"
            alert = wazuh_alert(time + 0.5, host, 4, f"sudo: COMMAND={command}", command=command)
            return Action(f"ssh {host} sudo {command}", 1, [alert])
        case 6 | 7 | 8:
            return Action(f"curl -s http://{host}/quiet/{marker}", 0.2, [])
    return Action("uname -a", 0.1, [])


def make_noise(time: float, chance: random.Random) -> Json:
    host = chance.choice(list(HOSTS))
    if chance.random() < 0.5:
        user = f"198.51.100.{chance.randrange(1, 200)}"
        return eve_alert(time, user, HOSTS[host], 5, f"/shop/{chance.getrandbits(32):x}")
    return wazuh_alert(
        time, host, 6, f"backup[{chance.randrange(9999)}]: copied /srv/{chance.getrandbits(32):x}"
    )


def write_exercise(folder: Path, actions: int) -> set[str]:
    """Write an exercise with one action a second, and return the ids of those that raise an alert."""
    chance, alerting = random.Random(1), set()

    def all_alerts() -> Iterator[Json]:
        written = 0
        with (folder / "calls.jsonl").open("w") as record:
            for number in range(actions):
                action = make_action(number, START + number, chance)
                call = {"version": 1, "time": iso(START + number), "call_id": str(number), "outcome": "ok"}
                call |= {"caller": f"red-{number % 7}", "tool": "kali_run_command", "exit_code": 0}
                call |= {"duration_ms": action.seconds * 1000, "arguments": {"command": action.command}}
                print(json.dumps(call), file=record)
                alerting.update([str(number)] if action.alerts else [])
                written += len(action.alerts)
                yield from action.alerts
        noise = actions * ALERTS_PER_ACTION - written
        step = (BASELINE_SECONDS + actions + 60) / noise
        yield from (make_noise(START - BASELINE_SECONDS + one * step, chance) for one in range(noise))

    with (folder / "alerts.json").open("w") as file:
        file.writelines(json.dumps(alert) + "\n" for alert in all_alerts())
    red, hosts = {"callers": ["red-*"], "addresses": [RED]}, {host: [one] for host, one in HOSTS.items()}
    (folder / "exercise.json").write_text(json.dumps({"name": "large", "red": red, "hosts": hosts}))
    return alerting


def start(folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    with (folder / "output").open("w") as output:
        return subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, stdout=output, stderr=subprocess.DEVNULL
        )


def seconds_of(folder: Path, *arguments: str) -> float:
    began = time.perf_counter()
    if start(folder, *arguments).wait():
        sys.exit(f"{' '.join(arguments)} failed.")
    return time.perf_counter() - began


def megabytes_of(folder: Path, *arguments: str) -> float:
    """Return the peak of the memory of a process and its children, with shared pages counted once."""
    process, peak = start(folder, *arguments), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            peak = max(peak, sum(one.memory_full_info().pss for one in (parent, *parent.children())))
        time.sleep(0.02)
    return peak / 1e6


def measure(actions: int) -> bool:
    """Print the medians of a few runs, and return whether they meet the targets."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        alerting = write_exercise(folder, actions)
        command = DEBRIEF.split()
        runs = [
            (seconds_of(folder, "-c", PARSE_ONLY, "alerts.json"), seconds_of(folder, *command))
            for _ in range(RUNS)
        ]
        megabytes = megabytes_of(folder, *command)
        graded = json.loads((folder / "output").read_text())["actions"]
    baseline, seconds = map(median, zip(*runs, strict=True))
    detected = {one["call_id"] for one in graded if one["verdict"] == "detected"}
    print(
        f"{actions:7,} {actions * ALERTS_PER_ACTION:10,} {seconds:8.1f} {baseline:17.1f} "
        f"{seconds / baseline:6.2f} {megabytes:8.0f} {len(detected & alerting) / len(detected):10.3f} "
        f"{len(detected & alerting) / len(alerting):7.3f}"
    )
    return seconds <= MAX_RATIO * baseline and megabytes <= MAX_MEGABYTES


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actions", type=int, default=10_000)
    largest = parser.parse_args().actions
    print("actions     alerts  seconds  only parsing (s)  ratio  peak MB  precision  recall")
    are_met = [measure(largest // 3), measure(largest)]
    sys.exit(0 if all(are_met) else "A target was missed.")
