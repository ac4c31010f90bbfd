"""Matching a series in bulk, and reading a file on several cores, change no result."""

import json
import random
import subprocess
import sys

import pytest

from aptl_mcp_common.features.exercise.debrief.matching import sorting
from aptl_mcp_common.features.exercise.reports import as_json
from support.debriefing import RED, USER, WEB1, WEB2, Lab

COMMANDS = (
    *("nmap web1", "nmap -p 23,80 web2", "check web1 23", "scanner -u http://web1/admin/", "./job.sh"),
    *("curl http://web1/", "curl http://web1/admin/$x", "curl http://web2/a", "nmap web2 &", "ssh web1 ls"),
)


def busy_lab(seed):
    chance, lab = random.Random(seed), Lab()
    for time in sorted(chance.uniform(-60, 200) for _ in range(25)):
        caller = f"red-{chance.randrange(2)}"
        lab.run(time, chance.choice(COMMANDS), duration_ms=chance.choice([50, 900, 8000]), caller=caller)
    for _ in range(600):
        time, host = chance.uniform(-chance.choice([0, 0, 0, 100]), 300), chance.choice([WEB1, WEB2])
        url = chance.choice(
            [None, None, "/", "/a", f"/admin/{chance.randrange(99)}", f"/{chance.randrange(9)}"]
        )
        port, source = 80 if url else chance.choice([23, 80, 81, 82]), chance.choice([RED, RED, RED, USER])
        lab.network(time, url, source=source, host=host, port=port, rule=chance.choice([1, 1, 2, None]))
    return lab


def outcome(report):
    return [(one.verdict, one.alerts_at_the_time) for one in report.actions], report.alert_origins


@pytest.mark.parametrize("seed", range(8))
def test_a_series_in_bulk_and_its_events_one_by_one_agree(seed, monkeypatch):
    lab = busy_lab(seed)
    in_bulk = lab.report()
    monkeypatch.setattr(sorting, "_MAX_UNIFORM_SERIES", -1)
    assert outcome(lab.report()) == outcome(in_bulk)
    assert len({one.verdict for one in in_bulk.actions}) > 1


@pytest.mark.parametrize("seed", range(4))
def test_every_alert_of_the_exercise_is_accounted_for_once(seed):
    lab = busy_lab(seed)
    lab.calls = [call for call in lab.calls if call["time"] >= lab.exercise["start"]]
    lab.events = [event for event in lab.events if event["timestamp"] >= lab.exercise["start"]]
    report, alerts = lab.report(), sum("alert" in event for event in lab.events[1:])
    listed = sum(one.count for one in (*report.noise, *report.unmatched_alerts))
    assert sum(report.alert_origins.values()) == alerts == report.alert_origins["action"] + listed


def test_a_file_in_parts_gives_the_same_report():
    """It needs a process of its own, since one with threads does not fork."""
    lab = busy_lab(0)
    whole = json.loads(as_json(lab.report()))
    program = """
import os
from aptl_mcp_common.cli import main
from aptl_mcp_common.features.exercise.debrief.matching import intake
intake.PART_BYTES, os.sched_getaffinity = 5000, lambda pid: range(3)
os.register_at_fork(after_in_parent=lambda: os.write(2, b"forked "))
main()
"""
    run = subprocess.run(
        [sys.executable, "-c", program, *lab.ARGUMENTS, "--json"], capture_output=True, check=True
    )
    assert run.stderr == b"forked forked "
    assert json.loads(run.stdout) | {"generated": None} == whole | {"generated": None}
