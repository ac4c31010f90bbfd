"""A call to a gated tool runs only after a person has allowed it, and then only once."""

import asyncio
import json
import os
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from filelock import FileLock
from mcp import Client, StdioServerParameters

from aptl_mcp_common import ConfigError, Runtime, ToolError
from aptl_mcp_common.dispatch import approval_wait, approvals
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.files.writing import state_folder
from support.agent import Agent, config_with
from support.classroom import access, add, classroom, events, waiting
from support.command import aptl, saved
from support.jobs import eventually
from support.shared_lab import IDLE_API, recorded

pytestmark = pytest.mark.anyio

LONG_WAIT = 60_000


def shells(box, max_wait=1, **keys):
    return config_with(containers={"box": box.container(max_wait=max_wait, **keys)})


@asynccontextmanager
async def gated_agent(config, *flags):
    token = add("red-1", "--approve", "run_command", *flags)
    async with classroom(config) as lab, lab.agent(token) as agent:
        yield lab, agent


async def first_request():
    await eventually(waiting)
    return waiting()[0]


async def test_a_held_call_reports_progress_and_runs_as_soon_as_it_is_allowed(box):
    messages = asyncio.Queue()

    async def on_progress(progress, total, message):
        messages.put_nowait(message)

    async with gated_agent(shells(box, LONG_WAIT)) as (_, red):
        arguments = {"command": "echo ran | tee held"}
        call = asyncio.create_task(
            red.client.call_tool("lab_run_command", arguments, progress_callback=on_progress)
        )
        request = await first_request()

        assert request["id"] in await messages.get()
        assert (request["caller"], request["arguments"]) == ("red-1", arguments)
        assert not (box.home / "held").exists()
        flags = "--by", "teacher", "--reason", "In scope"
        said = await asyncio.to_thread(aptl, "approvals", "allow", request["id"], *flags)
        assert said.stdout == "Allowed lab_run_command for red-1, once.\n"
        assert json.loads((await call).content[0].text)["output"]["stdout"] == "ran\n"

    asked, allowed, used = events("approval.")
    (line,) = (line for line in recorded() if line["tool"])
    assert (asked[:2], allowed[:2]) == (("approval.request", "red-1"), ("approval.allow", "teacher"))
    assert allowed[2]["reason"] == "In scope"
    assert (used[2]["call_id"], used[2]["allowed_by"]) == (line["call_id"], "teacher")
    # The debrief measures the time to an alert from here, so the wait must not count.
    assert line["time"] > next(one["time"] for one in recorded() if one.get("event") == "approval.allow")


async def test_a_grant_is_for_one_caller_and_one_set_of_arguments_and_works_once(box):
    other_token = add("red-2", "--approve", "run_command")
    async with gated_agent(shells(box)) as (lab, red), lab.agent(other_token) as other:
        call = {"command": "true --password=first"}
        pending = await red.fails("run_command", **call)
        assert pending["approval"] == "pending"
        assert (await red.fails("run_command", **call))["approval_id"] == pending["approval_id"]
        said = aptl("approvals", "allow", pending["approval_id"]).stdout
        assert said.startswith("Nothing has run: the call of red-1 is no longer waiting.")

        assert (await other.fails("run_command", **call))["approval"] == "pending"
        assert (await red.fails("run_command", command="true --password=other"))["approval"] == "pending"
        replies = await asyncio.gather(*(red.call("run_command", **call) for _ in range(5)))
        assert [reply["success"] for reply in replies].count(True) == 1


async def test_a_denial_gives_its_reason_and_cannot_be_reversed(box):
    async with gated_agent(shells(box)) as (_, red):
        request_id = (await red.fails("run_command", command="touch denied"))["approval_id"]
        aptl("approvals", "deny", request_id, "--by", "teacher", "--reason", "Out of scope")

        assert "already denied by teacher" in aptl("approvals", "allow", request_id, code=1).stderr
        reply = await red.fails("run_command", command="touch denied")
        assert reply["approval"] == "denied"
        assert "Out of scope" in reply["error"]
        assert not (box.home / "denied").exists()


@pytest.mark.parametrize("allowed", [False, True])
async def test_a_request_and_a_grant_both_expire(box, monkeypatch, allowed):
    async with gated_agent(shells(box)) as (_, red):
        request_id = (await red.fails("run_command", command="true"))["approval_id"]
        if allowed:
            aptl("approvals", "allow", request_id)
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + approvals.LIFETIME_SECONDS)

        assert waiting() == []
        assert "has expired" in aptl("approvals", "allow", request_id, code=1).stderr
        assert (await red.fails("run_command", command="true"))["approval"] == "expired"
        assert len(events("approval.expire")) == 1


def stored_requests():
    with FileLock((folder := state_folder() / "approvals") / "lock"):
        return "".join(path.read_text() for path in folder.glob("*.json"))


async def test_a_requests_arguments_leave_the_disk_once_it_is_decided_or_has_expired(box, monkeypatch):
    monkeypatch.setattr(approvals, "SWEEP_SECONDS", 0.01)
    async with gated_agent(shells(box)) as (_, red):
        aptl("approvals", "deny", (await red.fails("run_command", command="echo decided"))["approval_id"])
        await red.fails("run_command", command="echo forgotten")
        assert "echo decided" not in stored_requests()
        assert "forgotten" in stored_requests()

        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + approvals.LIFETIME_SECONDS)
        await eventually(lambda: "forgotten" not in stored_requests())
        assert (await red.fails("run_command", command="echo forgotten"))["approval"] == "expired"


async def test_a_server_deletes_the_old_requests_that_an_earlier_one_left():
    (folder := state_folder() / "approvals").mkdir(parents=True)
    (left := folder / "left.json").write_text("{}")
    (waiter := folder / "left.1.waiting").touch()
    os.utime(left, (0, 0))
    add("red-1")

    async with classroom(IDLE_API):
        await eventually(lambda: not (left.exists() or waiter.exists()))


@pytest.mark.parametrize(
    "change", [["pause", "red-1"], ["set", "red-1", "--read-only"], ["set", "red-1", "--set", "WAIT=50000"]]
)
async def test_rights_are_checked_again_after_the_wait(box, change):
    async with gated_agent(shells(box, f"${{WAIT:-{LONG_WAIT}}}")) as (_, red):
        call = asyncio.create_task(red.fails("run_command", command="touch too-late"))
        request = await first_request()
        access(*change)
        approvals.Approvals().allow(request["id"], by="teacher")

        assert "approval" not in await call
        assert not (box.home / "too-late").exists()


def revoke_by_hand():
    document = json.loads(Path("access.json").read_text())
    del document["callers"]["red-1"]
    saved(document, "access.json")


@pytest.mark.parametrize(
    "take_away",
    [lambda: access("revoke", "red-1"), revoke_by_hand, lambda: access("set", "red-1", "--read-only")],
)
async def test_a_request_is_withdrawn_when_its_caller_loses_the_tool(box, take_away):
    other_token = add("red-2", "--approve", "run_command")
    async with gated_agent(shells(box)) as (lab, red), lab.agent(other_token) as other:
        request_id = (await red.fails("run_command", command="true --password=hunter22"))["approval_id"]
        await other.fails("run_command", command="true")
        take_away()

        assert [request.caller for request in await lab.control.approvals()] == ["red-2"]
        assert "No request" in aptl("approvals", "allow", request_id, code=1).stderr
    assert [details["id"] for *_, details in events("approval.withdraw")] == [request_id]


async def test_a_request_is_withdrawn_while_no_server_runs(box):
    async with gated_agent(shells(box)) as (_, red):
        await red.fails("run_command", command="true")
    assert waiting()
    access("revoke", "red-1")

    assert not list((state_folder() / "approvals").glob("*.json"))


async def test_a_grant_does_not_pass_to_a_new_caller_of_the_same_name(box):
    async with gated_agent(shells(box)) as (lab, red):
        aptl("approvals", "allow", (await red.fails("run_command", command="true"))["approval_id"])
        access("revoke", "red-1")
        async with lab.agent(add("red-1", "--approve", "run_command")) as successor:
            assert (await successor.fails("run_command", command="true"))["approval"] == "pending"


async def test_no_caller_decides_its_own_request(box):
    async with gated_agent(shells(box), "--instructor") as (lab, red):
        await red.fails("run_command", command="true")
        (request,) = await lab.control.approvals()

        for decide in lab.control.allow, lab.control.deny:
            with pytest.raises(ToolError, match="someone else"):
                await decide(request.id, by="red-1")
        await lab.control.allow(request.id, by="teacher")
        await red.ok("run_command", command="true")


@pytest.mark.parametrize("pattern", ["run_command", "lab_session_command"])
def test_gating_a_command_tool_gates_every_way_to_run_a_command(box, pattern):
    gated = Runtime(shells(box, transfer_folder=".")).catalog.gated_by([pattern])

    assert {name.removeprefix("lab_") for name in gated} == {
        *("run_command", "session_command", "session_input", "write_file", "upload_file", "download_file")
    }


def test_gating_a_command_tool_that_is_not_offered_still_gates_the_other_ways(box):
    runtime = Runtime(shells(box), only_tools=["*session*"], approve=["run_command"])

    assert runtime.catalog.gated_tools == {"lab_session_command", "lab_session_input"}


async def test_the_servers_patterns_gate_an_instructors_tools_too(monkeypatch):
    monkeypatch.setattr(approval_wait, "_max_wait", lambda config, arguments: 0)
    token = add("teacher", "--instructor")
    async with classroom(IDLE_API, approve=["*"]) as lab, lab.agent(token, prefix="instructor") as teacher:
        assert (await teacher.fails("end_session", caller="red-1", session_id="s"))["approval"] == "pending"


async def test_a_call_that_is_cancelled_while_it_waits_is_recorded_as_never_run(box):
    async with Runtime(shells(box, LONG_WAIT), approve=["run_command"]) as runtime:
        call = asyncio.create_task(runtime.dispatcher.call("lab_run_command", {"command": "id"}, Caller()))
        await first_request()
        call.cancel()
        await asyncio.wait([call])

    assert [line["outcome"] for line in recorded() if line["tool"]] == ["refused"]


def test_a_pattern_that_gates_nothing_stops_the_server():
    with pytest.raises(ConfigError, match="Did you mean api_call"):
        Runtime(IDLE_API, approve=["api_cal"])


def test_the_access_command_refuses_a_misspelt_pattern_and_warns_of_an_unknown_one(caplog):
    flags = ["red-1", "--server", "red,wazuh", "--approve"]

    assert "Did you mean run_command?" in access("add", *flags, "run_comand", code=1).stderr
    access("add", *flags, "query_alerts,kali_*,python_tool")
    (warning,) = caplog.messages
    assert "python_tool" in warning


async def test_requests_are_private_and_bounded_for_each_caller(box):
    dispatcher = Runtime(shells(box), approve=["run_command"]).dispatcher

    async def send(caller, command):
        return (await dispatcher.call("lab_run_command", {"command": command}, Caller(caller))).text

    for number in range(approvals.MAX_REQUESTS):
        assert "pending" in await send("a", f"echo {number}")
    assert "limit of 16" in await send("a", "echo more")
    assert "pending" in await send("a", "echo 0")
    assert "pending" in await send("b", "echo more")
    assert "at most" in await send("b", "x" * approvals.MAX_ARGUMENT_BYTES)
    folder = state_folder() / "approvals"
    assert not [path for path in (folder, *folder.iterdir()) if path.stat().st_mode & 0o077]


async def test_the_list_shows_what_would_run_and_the_record_hides_its_secrets(box):
    async with gated_agent(shells(box)) as (_, red):
        await red.fails("run_command", command="true --password=hunter22 \u202e\u200b\x1b[2K\rls")

    assert (
        r'command: "true --password=hunter22 \u202e\u200b\u001b[2K\rls"' in aptl("approvals", "list").stdout
    )
    assert "hunter22" not in json.dumps(recorded())


async def test_a_call_that_has_waited_still_replies_within_max_wait(box, monkeypatch):
    monkeypatch.setattr(approval_wait, "_max_wait", lambda config, arguments: 0)
    monkeypatch.setattr(approval_wait, "_LEAST_SECONDS_LEFT", 0.1)
    async with gated_agent(shells(box, 10 * LONG_WAIT)) as (_, red):
        call = {"command": "sleep 200", "timeout": 300_000}
        aptl("approvals", "allow", (await red.fails("run_command", **call))["approval_id"])

        assert (await red.ok("run_command", **call))["output"]["code"] is None


async def test_serve_gates_the_caller_on_stdio():
    arguments = ["-m", "aptl_mcp_common", "serve", str(saved(IDLE_API)), "--approve", "api_info"]
    server = StdioServerParameters(
        command=sys.executable, args=arguments, cwd=Path.cwd(), env={"APTL_STATE_DIR": str(state_folder())}
    )
    async with Client(server) as client:
        call = asyncio.create_task(Agent(client, "lab").ok("api_info"))
        assert aptl("approvals", "allow", (await first_request())["id"]).stdout.startswith("Allowed")
        await call
