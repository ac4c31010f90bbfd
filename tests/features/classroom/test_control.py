"""An instructor pauses callers, changes their rights, and sees and ends their sessions."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, ToolError
from aptl_mcp_common.features.classroom.access.rights import read_expiry
from aptl_mcp_common.serving.access.file import read_grants
from aptl_mcp_common.text.times import parse_deadline
from support.agent import config_with
from support.classroom import access, add, classroom, events, full_access_disk, outcomes
from support.command import saved
from support.jobs import eventually, running, unique_sleep
from support.shared_lab import IDLE_API, bearer

pytestmark = pytest.mark.anyio


@pytest.fixture
def shells(box):
    return config_with(containers={"box": box.container()})


def stored():
    return json.loads(Path("access.json").read_text())


async def test_a_pause_refuses_calls_and_keeps_shells(shells):
    token, teacher = add("red-1"), add("teacher", "--instructor")
    async with classroom(shells) as lab, lab.agent(token) as red, lab.agent(teacher) as instructor:
        await red.ok("interactive_session", session_id="s")
        await red.ok("session_command", session_id="s", command="kept=yes")

        assert access("pause", "--all").stdout == "Paused: red-1.\n"
        assert "paused" in (await red.fails("session_command", session_id="s", command="kept=no"))["error"]
        await instructor.ok("info")
        access("resume", "red-1")

        assert (await red.ok("session_command", session_id="s", command="echo $kept"))["output"] == "yes\n"


async def test_a_queued_command_waits_while_its_caller_is_paused(box, shells):
    token, go, marker = add("red-1"), box.home / "go", box.home / "queued-ran"
    async with classroom(shells) as lab, lab.agent(token) as red:
        await red.ok("background_session", session_id="s")
        await red.ok("session_command", session_id="s", command=f"until [ -e {go} ]; do sleep 0.01; done")
        await red.ok("session_command", session_id="s", command=f"touch {marker}")
        (found,) = lab.control.sessions()
        await eventually(lambda: found.session.running)
        access("pause", "red-1")
        go.touch()
        await eventually(lambda: len(found.session.jobs) < 2)
        await asyncio.sleep(0.3)  # there is no event for a command that does not start

        assert not marker.exists()
        access("resume", "red-1")
        await eventually(marker.exists)


async def test_a_pause_does_not_count_as_idle_time(shells):
    tokens = add("paused"), add("idle")
    async with classroom(shells) as lab, lab.agent(tokens[0]) as paused, lab.agent(tokens[1]) as idle:
        await paused.ok("interactive_session", timeout_ms=3000)
        access("pause", "paused")
        await idle.ok("interactive_session", timeout_ms=3500)
        await eventually(lambda: len(lab.control.sessions()) < 2)

        assert [one.caller for one in lab.control.sessions()] == ["paused"]


async def test_a_config_may_have_the_prefix_of_the_instructors_tools(box):
    config = config_with(containers={"box": box.container()}, server={"toolPrefix": "instructor"})
    token = add("a")
    async with classroom(config) as lab, lab.agent(token, "instructor") as agent:
        assert (await agent.ok("list_sessions"))["sessions"] == []


async def test_an_instructor_who_is_on_a_team_cannot_read_the_debrief():
    exercise = saved({"name": "week-3", "red": {"callers": ["red-*"]}}, "exercise.json")
    tokens = add("red-lead", "--instructor"), add("teacher", "--instructor")
    async with classroom(IDLE_API, exercise=exercise) as lab:
        for token, answer in zip(tokens, ["There is no tool", "no SIEM"], strict=True):
            async with lab.agent(token, "instructor") as agent:
                assert answer in (await agent.fails("debrief"))["error"]


async def test_set_changes_only_what_it_names_and_keeps_the_token(shells):
    token = add("red-1", "--tool", "info,run_command", "--expires", "2h")
    expires = stored()["callers"]["red-1"]["expires"]
    async with classroom(shells) as lab, lab.agent(token) as red:
        access("set", "red-1", "--read-only")
        assert "read-only" in (await red.fails("run_command", command="true"))["error"]
        access("set", "red-1", "--no-read-only")
        await red.ok("run_command", command="true")

    entry = stored()["callers"]["red-1"]
    assert (entry["tools"], entry["expires"]) == (["info", "run_command"], expires)


async def test_access_ends_by_itself(shells):
    token, job = add("red-1"), unique_sleep()
    async with classroom(shells) as lab:
        async with lab.agent(token) as red:
            await red.ok("background_session", session_id="s")
            await red.ok("session_command", session_id="s", command=job)
            await eventually(lambda: running(job))
        access("set", "red-1", "--expires", "0.5s")
        await eventually(lambda: not running(job))

        assert (await asyncio.to_thread(lab.post, bearer(token))).status_code == 401
        assert [caller.state for caller in lab.control.callers()] == ["expired"]
        assert events("access.expire") == [("access.expire", None, {"name": "red-1"})]
        access("set", "red-1", "--expires", "never")
        assert (await asyncio.to_thread(lab.post, bearer(token))).status_code == 200


async def test_each_change_is_one_line_in_the_record_whoever_made_it():
    add("red-1")
    async with classroom(IDLE_API) as lab:
        access("set", "red-1", "--tool", "api_info")
        lab.control.callers()
        await lab.control.pause(["red-1"], by="teacher")
        document = stored()
        document["callers"]["red-1"]["paused"] = False
        saved(document, "access.json")
        lab.control.callers()
        access("revoke", "red-1")
        lab.control.callers()

    assert events("access.") == [
        ("access.add", "local", {"name": "red-1", "servers": ["*"], "tools": ["*"], "read_only": False}),
        ("access.set", "local", {"name": "red-1", "tools": ["api_info"]}),
        ("access.pause", "teacher", {"name": "red-1"}),
        ("access.resume", None, {"name": "red-1"}),
        ("access.revoke", "local", {"name": "red-1"}),
    ]


async def test_a_change_that_fails_is_recorded_as_failed_and_a_later_edit_by_hand_is_recorded(monkeypatch):
    add("red-1"), add("red-2")
    async with classroom(IDLE_API) as lab:
        with full_access_disk(monkeypatch):
            access("revoke", "red-1", code=1)
        document = stored()
        del document["callers"]["red-1"]
        saved(document, "access.json")
        lab.control.callers()

    assert outcomes("access.revoke") == [("local", "failed"), (None, "ok")]


def test_a_revocation_works_when_it_cannot_be_recorded(monkeypatch):
    add("red-1")
    monkeypatch.setenv("APTL_STATE_DIR", str(saved(b"", "a-file").absolute()))
    access("revoke", "red-1")

    assert read_grants(Path("access.json")) == {}


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        (["pause", "a"], ["resume", "--all"]),
        (["set", "a", "--instructor"], ["set", "a", "--no-instructor"]),
        (["set", "a", "--expires", "1h"], ["set", "a", "--expires", "never"]),
        (["set", "a", "--approve", "run_*"], ["set", "a", "--approve", ""]),
        (["set", "a", "--set", "RED_SSH_PORT=2101"], ["set", "a", "--set", "RED_SSH_PORT="]),
    ],
)
def test_a_file_is_of_format_2_only_while_it_uses_something_new(change, undo):
    add("a", server="red")
    before = stored()
    access(*change)
    assert (before["version"], stored()["version"]) == (1, 2)
    access(*undo)
    assert stored() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pause"], "names or --all"),
        (["pause", "red-1", "red1"], "Did you mean red-1?"),
        (["set", "red-1"], "what to change"),
        (["set", "red-1", "--expires", "2020-01-01"], "already passed"),
        (["set", "red-1", "--expires", "01/02/2040"], "Write 2040-01-02 or 2040-02-01"),
        (["set", "red-1", "--server", "wazhu"], "Did you mean wazuh?"),
        (["set", "red-1", "--server", "red", "--tool", "run_comand"], "Did you mean run_command?"),
        (["add", "red-2"], "--server"),
    ],
)
def test_a_mistaken_command_changes_nothing(arguments, cause):
    add("red-1")
    before = stored()

    assert cause in access(*arguments, code=2 if cause.startswith(("names", "what", "--")) else 1).stderr
    assert stored() == before


@pytest.mark.parametrize(
    ("typed", "later"),
    [("90m", 1.5), ("in 2 hours", 2), ("2031-01-31", 12), ("2031-01-31T17:00+01:00", 4)],
)
def test_an_expiry_is_a_duration_the_end_of_a_day_or_a_time(typed, later):
    now = datetime(2031, 1, 31, 12, tzinfo=UTC)

    assert parse_deadline(typed, now) == now + timedelta(hours=later)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        *((day, "2031-03-18T00:00Z") for day in ["17/03/2031", "3/17/2031", "17.03.2031", "2031/03/17"]),
        *((day, "2031-03-18T00:00Z") for day in ["17 Mar 2031", "March 17th, 2031", "17-Mar-31", "3/17/31"]),
        ("2031/03/04", "2031-03-05T00:00Z"),
        ("2031-3-4", "2031-03-05T00:00Z"),
        ("4 March 2031", "2031-03-05T00:00Z"),
        ("05/05/2031", "2031-05-06T00:00Z"),
        ("3/17/2031 5:30 PM", "2031-03-17T17:30Z"),
        ("17.03.2031 17:00 UTC+2", "2031-03-17T15:00Z"),
    ],
)
def test_an_expiry_is_read_in_any_form_that_has_one_meaning(typed, expected):
    assert read_expiry(typed, datetime(2027, 1, 1, tzinfo=UTC)) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("03/04/2031", "ambiguous"),
        ("28/03/31", "ambiguous"),
        ("17 March", "give a duration"),
        ("March 2031", "give a duration"),
        ("31/02/2031", "give a duration"),
        ("47924", "give a duration"),
        ("17 Mar 2031 17:00 CST", "as an offset"),
    ],
)
def test_an_expiry_is_never_guessed(typed, cause):
    with pytest.raises(ConfigError, match=cause):
        read_expiry(typed, datetime(2027, 1, 1, tzinfo=UTC))


async def test_only_an_instructor_sees_and_ends_the_sessions_of_others(shells):
    token, job = add("red-1"), unique_sleep()
    teacher = access("add", "teacher", "--instructor").stdout.strip()
    async with (
        classroom(shells) as lab,
        lab.agent(token) as red,
        lab.agent(token, "instructor") as student,
        lab.agent(teacher, "instructor") as instructor,
    ):
        await red.ok("background_session", session_id="s")
        await red.ok("session_command", session_id="s", command=job)
        await eventually(lambda: running(job))

        assert all(name.startswith("lab_") for name in await student.tools())
        assert "no tool" in (await student.fails("list_sessions"))["error"]
        (session,) = (await instructor.ok("list_sessions"))["sessions"]
        assert (session["caller"], session["session_id"], session["running"]) == ("red-1", "s", True)
        await instructor.ok("end_session", caller="red-1", session_id="s")
        assert not running(job)
        assert (
            "teacher ended it" in (await red.fails("session_command", session_id="s", command=":"))["error"]
        )

        access("set", "teacher", "--no-instructor")
        assert "no tool" in (await instructor.fails("list_sessions"))["error"]
    assert events("session.") == [
        ("session.end", "teacher", {"name": "red-1", "server": "test", "session_id": "s"})
    ]


async def test_control_shows_each_callers_state_target_and_last_call(box, shells):
    token, _ = add("red-1"), add("red-2")
    other = {**shells, "server": {"name": "other", "toolPrefix": "other"}}
    async with classroom(shells, other) as lab, lab.agent(token) as red, lab.agent(token, "other") as second:
        await red.ok("interactive_session", session_id="s")
        await second.ok("interactive_session", session_id="s")
        await lab.control.pause(["red-2"], by="teacher")
        busy, idle = lab.control.callers()

        assert (busy.state, busy.open_sessions, busy.last_call.tool) == (
            "active",
            2,
            "other_interactive_session",
        )
        assert busy.targets == dict.fromkeys(["test", "other"], f"{box.user}@127.0.0.1:{box.port}")
        assert (idle.state, idle.open_sessions, idle.last_call) == ("paused", 0, None)
        with pytest.raises(ToolError, match="Name the server"):
            await lab.control.end_session("red-1", "s", by="teacher")
        await lab.control.end_session("red-1", "s", "other", by="teacher")
        assert [one.server for one in lab.control.sessions()] == ["test"]
