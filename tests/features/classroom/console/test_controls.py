"""Each control acts on exactly what was shown, is safe to press twice, and reports what happened."""

import asyncio
import re
import time
from contextlib import nullcontext

import pytest

from aptl_mcp_common.dispatch import approvals
from support.agent import config_with
from support.classroom import access, add, events, full_access_disk, outcomes, waiting
from support.console import call_as, console
from support.jobs import eventually, unique_sleep
from support.shared_lab import IDLE_API, TOKEN, recorded

pytestmark = pytest.mark.anyio


def shells(box, **container):
    return config_with(containers={"box": box.container(**container)})


def paused(lab):
    return [caller.name for caller in lab.control.callers() if caller.state == "paused"]


async def press(client, action, **fields):
    return (await client.submit(action, **fields)).json()["message"]


async def test_resume_all_undoes_only_what_pause_all_did_even_from_the_command_line():
    add("red-1"), add("red-2"), add("helper", "--instructor")
    access("pause", "helper", "red-2")
    async with console(IDLE_API) as (lab, client):
        assert (await press(client, "/class/pause", everyone="yes")).startswith("Paused red-1.")
        assert "paused already" in await press(client, "/class/pause", everyone="yes")
        message = await press(client, "/class/resume", everyone="yes")
        assert message == "Resumed red-1. Paused by name, and still paused: red-2, helper."

        access("pause", "--all")
        await press(client, "/class/resume", everyone="yes")
        assert paused(lab) == ["red-2", "helper"]
    assert not events("access.set")


@pytest.mark.parametrize("is_disk_full", [False, True])
async def test_a_pause_by_name_after_pause_all_says_that_it_outlasts_resume_all(monkeypatch, is_disk_full):
    add("red-1"), add("red-2")
    async with console(IDLE_API) as (lab, client):
        await press(client, "/class/pause", everyone="yes")
        with full_access_disk(monkeypatch) if is_disk_full else nullcontext():
            message = await press(client, "/class/pause", caller="red-2")
        await press(client, "/class/resume", everyone="yes")

        assert message == "They were paused already. Resume all leaves them paused, so resume them by name."
        assert paused(lab) == ["red-2"]


async def test_a_pause_that_could_not_be_saved_is_undone_in_the_same_way(monkeypatch):
    add("red-1"), add("red-2")
    async with console(IDLE_API) as (lab, client):
        with full_access_disk(monkeypatch):
            await press(client, "/class/pause", caller="red-2")
            await press(client, "/class/pause", everyone="yes")
        await eventually(lambda: not lab.control.unsaved_pauses)
        await press(client, "/class/resume", everyone="yes")

        assert paused(lab) == ["red-2"]


async def test_the_shared_token_is_paused_with_the_class_and_by_name():
    async with console(IDLE_API, token=TOKEN) as (lab, client), lab.agent() as shared:
        for fields in {"everyone": "yes"}, {"caller": "token"}:
            assert (await press(client, "/class/pause", **fields)).startswith("Paused token.")
            assert "paused" in (await shared.fails("api_info"))["error"]
            await press(client, "/class/resume", **fields)
            await shared.ok("api_info")
        access("pause", "--all")
        assert "paused" in (await shared.fails("api_info"))["error"]
        access("resume", "--all")
        await shared.ok("api_info")

    assert [by for _, by, _ in events("access.pause")] == ["teacher", "teacher", None]


async def test_only_the_session_that_was_shown_is_ended(box):
    add("red-1")
    async with console(shells(box)) as (lab, client):
        await call_as(lab, "red-1", "interactive_session", session_id="s")
        shown = re.search('name="shown" value="(.+?)"', await client.text("/class"))[1]
        await call_as(lab, "red-1", "close_session", session_id="s")
        await call_as(lab, "red-1", "interactive_session", session_id="s")

        fields = {"caller": "red-1", "session": "s"}
        assert "had ended already" in await press(client, "/class/end-session", **fields, shown=shown)
        (new,) = lab.control.sessions()
        assert "Ended" in await press(client, "/class/end-session", **fields, shown=new.key)

    assert outcomes("console.action") == [("teacher", "failed")]
    assert outcomes("session.end") == [("teacher", "ok")]


async def test_allow_says_what_became_of_the_call(box):
    tokens = {name: add(name, "--approve", "run_command") for name in ("paused", "revoked", "gone")}
    async with console(shells(box, max_wait=1)) as (lab, client):
        ids = {}
        for name, token in tokens.items():
            async with lab.agent(token) as agent:
                ids[name] = (await agent.fails("run_command", command="true"))["approval_id"]
        access("pause", "paused")
        access("revoke", "revoked")

        assert "paused is paused, so this call cannot run" in await client.text("/approvals")
        assert "is paused, so its call has not run" in await press(
            client, "/approvals/allow", id=ids["paused"]
        )
        assert "was withdrawn" in await press(client, "/approvals/allow", id=ids["revoked"])
        assert (await press(client, "/approvals/allow", id=ids["gone"])).startswith("Nothing has run")
        assert "already allowed by teacher" in await press(client, "/approvals/deny", id=ids["gone"])

    assert [details["caller"] for _, _, details in events("approval.allow")] == ["gone"]
    assert outcomes("console.action") == [("teacher", "failed")] * 3


async def test_earlier_decisions_show_their_commands_and_an_expiry_that_nobody_asked_about(box, monkeypatch):
    monkeypatch.setattr(approvals, "SWEEP_SECONDS", 0.01)
    token = add("red-1", "--approve", "run_command")
    async with console(shells(box, max_wait=1)) as (lab, client), lab.agent(token) as red:
        await red.fails("run_command", command="echo unwanted --password=hunter22")
        await press(client, "/approvals/deny", id=waiting()[0]["id"])
        await red.fails("run_command", command="echo forgotten")
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda now=time.time: now() + approvals.LIFETIME_SECONDS)
            await eventually(lambda: events("approval.expire"))
            await red.fails("run_command", command="echo forgotten")
        page = await client.text("/timeline", tool="approval.deny,approval.expire")

    rows = re.findall(r'"command">echo (\w+).*?data-is="(\w+)"', page, re.DOTALL)
    assert rows == [("forgotten", "expired"), ("unwanted", "denied")]
    assert "hunter22" not in str(recorded())


async def test_logging_out_works_from_a_tab_of_an_earlier_login_and_twice():
    async with console(IDLE_API) as (_, client):
        form = {"data": {"csrf": "of an earlier login"}, "headers": {"origin": client.origin}}
        assert (await client.post("/logout", data=form["data"])).status_code == 403
        for _ in range(2):
            assert (await client.post("/logout", **form)).headers["location"] == "/console/login"
        assert (await client.get("/class")).status_code == 401


async def test_a_stop_of_the_server_is_recorded_as_the_reason(box, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.serving.web.server.DRAIN_SECONDS", 0)
    add("red-1")
    async with console(shells(box)) as (lab, _):
        (red,) = (one for one in lab.front_end.gate.authenticator.callers if one.name == "red-1")
        await call_as(lab, "red-1", "background_session", session_id="s")
        await call_as(lab, "red-1", "session_command", session_id="s", command=unique_sleep())
        arguments = {"command": unique_sleep()}
        waited = asyncio.create_task(lab.front_end.runtime.dispatcher.call("lab_run_command", arguments, red))
        await eventually(lambda: red.running and lab.control.sessions()[0].session.running)
    await waited

    errors = [line["error"] for line in recorded() if "command" in line["arguments"]]
    assert [error.endswith("the server is stopping.") for error in errors] == [True, True]
    assert "access" not in str(errors)
