"""The debrief on what real sensors and a real shell recorded."""

import gzip
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise.debrief.build import build_report
from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.features.exercise.sensors.sources import Reading, file_source
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.reading import Filter, RecordReader
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json
from support.debriefing import RED, START, Lab
from support.outside import shared_file
from support.sshd import ssh_server

MARKER_LAB = Path(__file__).with_name("marker-lab")


def lines_of(name):
    return [json.loads(line) for line in gzip.decompress((MARKER_LAB / name).read_bytes()).splitlines()]


def test_precision_and_recall_on_the_marker_lab_without_its_answer_key():
    lab = Lab()
    phases = json.loads((MARKER_LAB / "run1-truth.json").read_text())["phases"]
    lab.exercise |= {"start": datetime.fromtimestamp(phases["solo"], UTC).isoformat(), "end": None}
    lab.exercise["red"]["callers"] = ["local"]
    lab.calls, lab.events = lines_of("run1-record.jsonl.gz"), lines_of("run1-eve.jsonl.gz")
    call_ids, owners = {}, {}
    for call in lab.calls:
        _, number, call["arguments"]["command"] = re.split(r"^export N=(\d+); ", call["arguments"]["command"])
        call_ids[int(number)] = call["call_id"]
    for line, event in enumerate(lab.events, 1):
        port = event.pop("src_port", 0)
        event.get("flow", {}).pop("src_port", None)
        if "alert" in event and event["src_ip"] == RED and 10_000 <= port < 50_000:
            owners[f"alerts.json:{line}"] = call_ids[(port - 10_000) // 100]

    detected = [one for one in lab.report(now=phases["end"] + 3600).actions if one.verdict == "detected"]
    right = {one.call_id for one in detected} & set(owners.values())
    assert len(right) / len(detected) >= 0.98
    assert len(right) / len(set(owners.values())) >= 0.94
    links = [owners.get(alert.id) == one.call_id for one in detected for alert in one.alerts]
    assert sum(links) / len(links) >= 0.98


@pytest.mark.parametrize("others", [[], ["archives.json.gz"]])
def test_every_alert_of_a_real_wazuh_goes_to_the_command_that_raised_it(others):
    folder = shared_file("data/exercise/wazuh-lab/truth.json").parent
    sources = [file_source(folder / name) for name in (*others, "alerts.json")]
    report = build_report(load_exercise(folder / "exercise.json"), folder / "record", sources)
    truth = json.loads((folder / "truth.json").read_text())
    assert {one.call_id: {alert.id for alert in one.alerts} for one in report.actions} == {
        call_id: set(alert_ids) for call_id, alert_ids in truth.items()
    }
    assert [one.verdict == "detected" for one in report.actions] == [
        bool(truth[one.call_id]) for one in report.actions
    ]
    assert report.alert_origins == {"action": 81, "other": 56, "baseline": 22, "login": 2}
    assert (report.complete, report.warnings) == (True, [])


@pytest.mark.parametrize(
    ("file", "verdicts"),
    [
        ("response-alert/alerts.json", "detected detected missed"),
        ("auditd-arguments/alerts.json", "detected detected missed"),
        ("sysmon-backslashes/alerts.json", "detected detected missed"),
        ("filebeat-ecs/alerts.json", "detected detected logged missed"),
        ("dns-names/alerts.json", "detected missed detected detected logged missed"),
        ("wazuh-5/alerts.json", "detected detected missed"),
        ("syslog-prefix/alerts.json", "detected detected logged missed"),
        ("search-response/alerts.json", "detected detected missed"),
        ("search-response/one-page.json", "detected unknown unknown"),
        ("cut-line/alerts.json", "detected missed not_observable unknown detected"),
    ],
)
def test_what_sensors_write(file, verdicts):
    path = Path(__file__).with_name("sensor-cases") / file
    report = build_report(load_exercise(path.with_name("exercise.json")), path.parent, [file_source(path)])
    assert [one.verdict for one in report.actions] == verdicts.split()
    assert report.complete == (not report.warnings) == ("unknown" not in verdicts)


def test_the_alerts_of_aptls_lab():
    """The run has no record, so the commands are rebuilt from what its alerts show."""
    lab = Lab()
    lab.exercise |= {"start": "2026-02-23T05:36Z", "end": None}
    lab.exercise["red"]["addresses"] = ["172.20.4.30", "172.20.1.30", "172.20.2.35"]
    lab.exercise["hosts"] = {"webapp": ["172.20.1.20", "172.20.2.25"]}
    for time, seconds, command in [
        ("05:36:41", 1, "id"),
        ("05:36:44", 8, "nmap -sn 172.20.2.0/24 --min-rate 1000"),
        ("05:39:10", 70, "nmap -sV -sC 172.20.1.0/24 --min-rate 1000"),
        ("05:39:45", 9, "nmap -sV --top-ports 20 172.20.1.20 --min-rate 2000"),
        ("05:40:07.8", 0.3, "curl -s http://172.20.1.20:8080/.env"),
        ("05:40:09", 0.3, "curl -s http://172.20.1.20:8080/robots.txt"),
    ]:
        since_start = (datetime.fromisoformat(f"2026-02-23T{time}Z") - START).total_seconds()
        lab.run(since_start, command, duration_ms=seconds * 1000)
    report = lab.report([file_source(shared_file("data/exercise/aptl-run/alerts.jsonl"))])
    assert [one.verdict for one in report.actions] == ["not_observable", *["detected"] * 4, "missed"]
    assert [rule.id for rule in report.actions[4].rules] == ["302040"]
    assert report.complete
    assert report.alert_origins["login"] >= 60


@pytest.mark.parametrize("name", ["wazuh/alerts-sample.jsonl", "suricata/eve-sample.jsonl"])
def test_every_real_sample_can_be_read(name):
    path, events = shared_file(f"data/soc/{name}"), []
    reading = Reading(file_source(path), events.append)
    reading.run(0, 2**32)
    assert (len(events), reading.failures) == (len(path.read_bytes().splitlines()), [])


async def test_what_a_real_shell_records():
    """A command that timed out did run, and a line typed into a nested shell is an action of its own."""
    with ssh_server("bash") as server:
        async with agent_for(config_with(containers={"box": server.container()})) as agent:
            session = {"session_id": (await agent.ok("interactive_session"))["session_id"]}
            await agent.fails(
                "session_command", command="sleep 30; portcheck web1 23", timeout=500, **session
            )
            await agent.ok("session_command", command="sh", raw=True, **session)
            await agent.ok("session_input", text="touch marker-4711", **session)
    lab = Lab()
    lab.calls = list(RecordReader(record_folder(), Filter()).new_calls())
    lab.exercise = {"name": "real", "red": {"callers": ["local"], "addresses": [RED]}, "settle_seconds": 0}
    lab.host(
        (datetime.fromisoformat(lab.calls[-1]["time"]) - START).total_seconds() + 0.1, "New: marker-4711"
    )
    lab.save()
    report = aptl_json("debrief", "exercise.json", "--alerts", "alerts.json")
    assert [one["verdict"] for one in report["actions"]] == ["missed", "not_observable", "detected"]
    assert not report["warnings"]

    (path,) = record_folder().glob("*.jsonl")
    path.write_bytes(path.read_bytes().replace(b"portcheck", b"echo"))
    assert "The record is not intact" in aptl("debrief", "exercise.json", "--alerts", "alerts.json").stderr
