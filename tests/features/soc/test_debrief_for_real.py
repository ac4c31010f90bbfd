"""A whole exercise: commands over SSH, Suricata, OpenSearch, a miss, a new rule, and the gap closed."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from support.agent import Agent
from support.command import aptl, saved
from support.jobs import eventually
from support.watched_lab import PORT, RED, WEB, watched_lab

pytestmark = pytest.mark.xdist_group("opensearch")

CLOSED_PORT = f"curl -s http://{WEB}:8023/"
MARKER_A, MARKER_B = (f"curl -s http://{WEB}:{PORT}/marker-{letter}/page" for letter in "ab")
FIRST_RULES = ['alert http any any -> any any (msg:"marker-a"; http.uri; content:"/marker-a/"; sid:1000001;)']
NEW_RULES = [
    'alert http any any -> any any (msg:"marker-b"; http.uri; content:"/marker-b/"; sid:1000002;)',
    'alert tcp any any -> any 8023 (msg:"port check"; flags:S; sid:1000003;)',
]
INDICES = {"alert": "wazuh-alerts-4.x-watched-lab", "http": "wazuh-archives-4.x-watched-lab"}


@pytest.fixture
def siem(indexer):
    yield indexer
    for index in INDICES.values():  # other tests share this OpenSearch
        indexer.admin.delete(f"/{index}")


def events_in(folder):
    return [json.loads(line) for line in (folder / "eve.json").read_text().split("\n")[:-1]]


def ship(siem, folder):
    """Index Suricata's events in the form that Wazuh gives them. Wazuh itself cannot run here."""
    for number, event in enumerate(events_in(folder)):
        document = {"@timestamp": event["timestamp"], "agent": {"name": "sensor"}, "data": event}
        if alert := event.get("alert"):
            description = f"Suricata: Alert - {alert['signature']}"
            document["rule"] = {"id": "86601", "level": 3, "description": description, "groups": ["suricata"]}
        siem.add(INDICES[event["event_type"]], {f"{folder.name}-{number}": document})


@asynccontextmanager
async def running_exercise(name):
    teams = {"red": {"callers": ["red-*"], "addresses": [RED]}, "blue": {"callers": ["blue-*"]}}
    file = saved({"name": name, **teams, "hosts": {"web1": [WEB]}, "settle_seconds": 0}, f"{name}.json")
    aptl("exercise", "start", file)
    yield file.absolute()
    aptl("exercise", "stop", file)


async def red_runs_the_markers(file, rules, siem):
    folder = file.with_suffix("")
    async with Client(watched_lab(folder, rules, "--exercise", file, "--caller", "red-1")) as client:
        await Agent(client, "exercise").ok("set_step", technique="T1595", victim="web1")
        for command, code in ((CLOSED_PORT, 7), (MARKER_A, 0), (MARKER_B, 0)):
            assert (await Agent(client, "kali").ok("run_command", command=command))["output"]["code"] == code
        # Each of the two requests is logged, and each rule raises one alert.
        await eventually(lambda: len(events_in(folder)) == 2 + len(rules))
    assert {(event["src_ip"], event["dest_ip"]) for event in events_in(folder)} == {(RED, WEB)}
    ship(siem, folder)


async def blue_reports_the_alert(file):
    serve = ["-m", "aptl_mcp_common", "serve", "wazuh", "--exercise", str(file), "--caller", "blue-1"]
    async with Client(
        StdioServerParameters(command=sys.executable, args=serve, env={**os.environ})
    ) as client:
        alerts = (await Agent(client, "wazuh").ok("query_alerts"))["data"]
        (alert,) = [one for one in alerts if "marker-a" in one["description"]]
        await Agent(client, "exercise").ok("file_finding", alert_ids=[alert["_id"]], host="web1")


async def debrief(file, *flags):
    return (await asyncio.to_thread(aptl, "debrief", file, *flags)).stdout


def verdicts(report):
    return {action["command"]: action["verdict"] for action in json.loads(report)["actions"]}


async def test_a_new_rule_closes_the_gap_that_the_debrief_found(siem):
    async with running_exercise("first") as first:
        await red_runs_the_markers(first, FIRST_RULES, siem)
        await blue_reports_the_alert(first)
    before = await debrief(first, "--siem", "wazuh", "--json")

    assert verdicts(before) == {CLOSED_PORT: "missed", MARKER_A: "detected", MARKER_B: "logged"}
    assert [finding["verdict"] for finding in json.loads(before)["findings"]] == ["right"]
    assert verdicts(await debrief(first, "--alerts", "first/eve.json", "--json")) == verdicts(before)

    async with running_exercise("second") as second:
        await red_runs_the_markers(second, FIRST_RULES + NEW_RULES, siem)
    Path("before.json").write_text(before)
    after = await debrief(second, "--siem", "wazuh", "--compare", "before.json")

    assert "2 gaps closed, 0 still open" in after
    assert f"closed  {MARKER_B}  by new rule 1000002" in after
    assert f"closed  {CLOSED_PORT}  by new rule 1000003" in after
    for file in (first, second):
        aptl("audit", "--verify", "--exercise", file)
