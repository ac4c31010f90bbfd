"""An instructor who is on a team gets nothing of the other team, from the console or from a tool."""

import pytest

from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.record import switches
from support.agent import config_with
from support.classroom import add
from support.command import saved
from support.console import add_instructor, logged_in, served_console
from support.shared_lab import recorded

pytestmark = pytest.mark.anyio

EXERCISE = {"name": "week-3", "red": {"callers": ["red-*"]}, "blue": {"callers": ["blue-*"]}}
LISTS = ["/class", "/sessions", "/approvals", "/timeline", "/timeline/export", "/replay"]


async def test_an_instructor_on_a_team_sees_and_controls_only_that_team(box, monkeypatch):
    monkeypatch.setenv(switches.SESSIONS, "true")
    tokens = {name: add(name, "--approve", "close_session") for name in ("red-1", "blue-1")}
    lead_token, teacher_token = add_instructor("blue-lead"), add_instructor()
    config = config_with(containers={"box": box.container(max_wait=1)})
    options = {"exercise": saved(EXERCISE, "exercise.json"), "alert_files": [saved(b"", "alerts.json")]}
    async with (
        served_console(config, **options) as lab,
        logged_in(lab, lead_token) as lead,
        logged_in(lab, teacher_token) as teacher,
        lab.agent(lead_token, "instructor") as leads_agent,
    ):
        requests = {}
        for name, token in tokens.items():
            async with lab.agent(token) as agent:
                await agent.ok("background_session", session_id="s")
                requests[name] = (await agent.fails("close_session", session_id="s"))["approval_id"]
        call_id = next(line["call_id"] for line in recorded() if line["caller"] == "red-1")
        cast = next(state_folder().glob("casts/red-1/*.cast")).relative_to(state_folder()).as_posix()

        for path in LISTS:
            own, whole = await lead.text(path), await teacher.text(path)
            assert ("blue-1" in own, "red-1" in own, "red-1" in whole) == (True, False, True), path
        for path, query in {
            "/debrief": {},
            "/debrief/download": {"format": "json"},
            "/timeline/call": {"id": call_id},
            "/replay/play": {"file": cast},
            "/replay/frames": {"file": f"casts/blue-1/../../{cast}"},
        }.items():
            statuses = [(await client.get(path, params=query)).status_code for client in (lead, teacher)]
            assert statuses == [400, 200], path
        for path, form in {
            "/approvals/allow": {"id": requests["red-1"]},
            "/approvals/deny": {"id": requests["red-1"]},
            "/class/pause": {"caller": "red-1"},
            "/class/end-session": {"caller": "red-1", "session": "s"},
            "/debrief/overrule": {"call_id": call_id, "verdict": "detected"},
        }.items():
            assert (await lead.submit(path, **form)).status_code == 400, path
        assert [one["caller"] for one in (await leads_agent.ok("list_sessions"))["sessions"]] == ["blue-1"]
        await leads_agent.fails("end_session", caller="red-1", session_id="s")

        assert (await lead.submit("/approvals/deny", id=requests["blue-1"])).status_code == 200
        assert "Paused blue-1." in (await lead.submit("/class/pause", everyone="yes")).text
