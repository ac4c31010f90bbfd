"""Blue keeps its findings in the record alone, and no reply gives anything away."""

import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from mcp import Client

from aptl_mcp_common import Runtime
from aptl_mcp_common.serving.mcp.server import local_server
from support.agent import Agent
from support.command import aptl_json, saved
from support.debriefing import START, USER, Lab
from support.shared_lab import IDLE_API

EXERCISE = {"name": "week-3", "red": {"callers": ["red-*"]}, "blue": {"callers": ["blue-*"]}}


@pytest.fixture(autouse=True)
def exercise_file():
    saved(EXERCISE, "week-3.json")


@asynccontextmanager
async def server_for(caller):
    async with Client(local_server(Runtime(IDLE_API, exercise="week-3.json"), caller=caller)) as client:
        yield Agent(client, "exercise")


async def listed(agent):
    findings = (await agent.ok("list_findings"))["findings"]
    return [
        {key: value for key, value in one.items() if key not in ("finding_id", "time")} for one in findings
    ]


async def test_findings_outlast_their_server_and_are_each_callers_own():
    async with server_for("blue-1") as agent:
        await agent.ok("file_finding", alert_ids=["a"], host="web1", technique="t1046", note="A scan.")
        await agent.ok("file_finding", host="web2")
        await agent.ok("mark_benign", alert_ids=["b"])
    async with server_for("blue-1") as agent, server_for("blue-2") as other:
        scan, guess, mark = [one["finding_id"] for one in (await agent.ok("list_findings"))["findings"]]
        assert await listed(other) == []
        for tool in ("amend_finding", "withdraw_finding"):
            assert await other.fails(tool, finding_id=scan) == await other.fails(tool, finding_id="none")

        await agent.ok("amend_finding", finding_id=scan, alert_ids=["a", "c"], host="", technique="")
        assert "A finding needs" in (await agent.fails("amend_finding", finding_id=guess, host=""))["error"]
        assert "A mark has" in (await agent.fails("amend_finding", finding_id=mark, host="web1"))["error"]
        await agent.ok("withdraw_finding", finding_id=guess)
        await agent.fails("amend_finding", finding_id=guess, note="Too late.")
        assert await listed(agent) == [
            {"kind": "finding", "alert_ids": ["a", "c"], "note": "A scan."},
            {"kind": "benign", "alert_ids": ["b"]},
        ]


async def test_after_the_end_findings_are_fixed_and_a_new_round_starts_with_none():
    async with server_for("blue-1") as agent:
        await agent.ok("file_finding", alert_ids=["a"])
        saved(EXERCISE | {"end": datetime.now(UTC).isoformat()}, "week-3.json")
        (finding,) = (await agent.ok("list_findings"))["findings"]
        for tool in ("amend_finding", "withdraw_finding"):
            assert "has ended" in (await agent.fails(tool, finding_id=finding["finding_id"]))["error"]
        saved(EXERCISE | {"start": datetime.now(UTC).isoformat()}, "week-3.json")
        assert await listed(agent) == []


async def test_the_debrief_reads_a_finding_in_whatever_form_the_tool_took_it():
    lab = Lab()
    alert = lab.network((datetime.now(UTC) - START).total_seconds(), source=USER)
    lab.save()
    async with server_for("blue-1") as agent:
        await agent.ok("file_finding", alert_ids=json.dumps([alert]), host=None)
        await agent.ok("file_finding", alert_ids=None, host="web1")
    findings = aptl_json("debrief", "week-3.json", "--alerts", "alerts.json")["findings"]
    assert [(one["alert_ids"], one["verdict"]) for one in findings] == [([alert], "wrong"), ([], "unknown")]


async def test_a_stopped_exercise_takes_no_finding_though_the_clock_was_set_back():
    stop = "2999-01-01T00:00Z"
    saved(EXERCISE | {"end": stop, "record_heads": {"until": stop, "chains": {}}}, "week-3.json")
    async with server_for("blue-1") as agent:
        assert "has ended" in (await agent.fails("file_finding", alert_ids=["a"]))["error"]
