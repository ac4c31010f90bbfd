import json
import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from aptl_mcp_common import Runtime
from aptl_mcp_common.serving.mcp.server import local_server
from support.agent import Agent
from support.command import aptl, saved
from support.shared_lab import IDLE_API, add_caller, recorded, shared_lab

EXERCISE = {
    "name": "week-3",
    "red": {"callers": ["red-*", "*-both"], "addresses": ["192.0.2.10"], "briefing": "Plan of attack."},
    "blue": {"callers": ["blue-*"], "briefing": "Plan of defence."},
    "hosts": {"web1": ["192.0.2.20"]},
}
BLUE_TOOLS = {"file_finding", "mark_benign", "list_findings", "amend_finding", "withdraw_finding"}


@pytest.fixture
def file():
    return saved(EXERCISE, "exercise.json").absolute()


@asynccontextmanager
async def agent_named(caller, file, **options):
    async with Client(local_server(Runtime(IDLE_API, exercise=file, **options), caller=caller)) as client:
        yield Agent(client, "exercise")


async def exercise_tools(agent):
    return {name for name in await agent.tools() if not name.startswith("lab_")}


@pytest.mark.parametrize(
    ("team", "own", "other"), [("red", {"set_step"}, "file_finding"), ("blue", BLUE_TOOLS, "set_step")]
)
async def test_a_team_has_its_own_briefing_and_tool_and_cannot_learn_of_the_others(file, team, own, other):
    async with agent_named(f"{team}-1", file, only_tools=["api_info"]) as agent:
        assert await exercise_tools(agent) == {"briefing", *own}
        assert await agent.ok("briefing") == {
            "success": True,
            "exercise": "week-3",
            "team": team,
            "start": None,
            "end": None,
            "briefing": EXERCISE[team]["briefing"],
        }
        assert "no tool named" in (await agent.fails(other, technique="T1046"))["error"]
        assert other not in (await agent.fails(other[:-1]))["error"]


async def test_steps_and_findings_reach_the_record_and_every_finding_gets_the_same_reply(file):
    async with agent_named("red-1", file) as red, agent_named("blue-1", file) as blue:
        await red.ok("set_step", technique="t1046", victim="web1")
        right = await blue.ok("file_finding", technique="T1046", host="web1")
        wrong = await blue.ok("file_finding", alert_ids=["none"], host="unknown")
        assert "T1046" in (await red.fails("set_step", technique="scan"))["error"]
        assert "Nothing was filed" in (await blue.fails("file_finding", note="Hm."))["error"]

    assert right == wrong == {"success": True, "filed": True}
    assert [(call["caller"], call["tool"]) for call in recorded() if call["outcome"] == "ok"] == [
        ("red-1", "exercise_set_step"),
        *[("blue-1", "exercise_file_finding")] * 2,
    ]


async def test_a_server_follows_the_file_and_outlasts_a_mistake_in_it(file, caplog):
    async with agent_named("blue-1", file) as agent:
        for times, refusal in (
            ({"start": "2999-01-01T00:00Z"}, "starts at"),
            ({"end": "2001-01-01T00:00Z"}, "ended"),
        ):
            saved(EXERCISE | times, file)
            assert refusal in (await agent.fails("file_finding", host="web1"))["error"]
        saved(b"{", file)
        assert (await agent.ok("briefing"))["end"] == "2001-01-01T00:00:00Z"
        assert "until its file is fixed" in caplog.text

        saved(EXERCISE | {"blue": {"callers": ["blue-2"]}}, file)
        await agent.fails("briefing")
        assert await exercise_tools(agent) == set()


async def test_over_http_a_callers_team_decides_and_one_on_both_teams_is_refused(file, tmp_path):
    names = ("red-1", "blue-1", "blue-both", "guest")
    tokens = {name: add_caller(tmp_path, name, "--server", "*", "--read-only") for name in names}
    with shared_lab(tmp_path, [IDLE_API], "--exercise", file, token=None) as lab:
        offered = {}
        for name, token in tokens.items():
            async with lab.agent(token, "exercise") as agent:
                offered[name] = await exercise_tools(agent)
                reply = await Agent(agent.client, "lab").call("api_info")
                assert ("matches both teams" in reply.get("error", "")) is (name == "blue-both")
                assert (await agent.call("file_finding", host="web1"))["success"] is (name == "blue-1")

    assert list(offered.values()) == [{"briefing", "set_step"}, {"briefing", *BLUE_TOOLS}, set(), set()]


async def test_the_flags_of_a_stdio_server_name_its_caller_and_record_more(file):
    flags = ["--exercise", str(file), "--caller", "red-7", "--record-replies"]
    arguments = ["-m", "aptl_mcp_common", "serve", str(saved(IDLE_API)), *flags]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, env={**os.environ})
    ) as client:
        await Agent(client, "exercise").ok("briefing")

    (call,) = recorded()
    assert (call["caller"], json.loads(call["reply"])["team"]) == ("red-7", "red")


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--caller", "blue-both"], 1, "matches both teams"),
        (["--caller", "../x"], 2, "letters, digits"),
        (["--caller", "red-1", "--http", "127.0.0.1:0"], 2, "comes from its token"),
        (["--no-record"], 1, "graded from the record"),
        (["--no-record", "--record-replies"], 2, "Leave out --no-record"),
    ],
)
def test_a_server_that_could_not_be_graded_does_not_start(file, flags, code, said):
    assert said in aptl("serve", saved(IDLE_API), "--exercise", file, *flags, code=code).stderr
