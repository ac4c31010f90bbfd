"""While nothing can be written, an instructor can still stop things, and the record says so afterwards."""

import asyncio

import pytest

from support.agent import config_with
from support.classroom import access, add, outcomes
from support.console import add_instructor, logged_in, served_console
from support.disks import no_file_beyond
from support.jobs import eventually, running, unique_sleep

pytestmark = pytest.mark.anyio


async def test_an_instructor_logs_in_pauses_and_ends_sessions_on_a_full_disk(box):
    token, teacher_token, jobs = add("red-1"), add_instructor(), {"a": unique_sleep(), "b": unique_sleep()}
    async with (
        served_console(config_with(containers={"box": box.container()})) as lab,
        lab.agent(token) as red,
        lab.agent(teacher_token, "instructor") as teachers_agent,
    ):
        for session, job in jobs.items():
            await red.ok("background_session", session_id=session)
            await red.ok("session_command", session_id=session, command=job)
        await eventually(lambda: all(map(running, jobs.values())))

        with no_file_beyond(20):
            assert "cannot be written" in (await red.fails("run_command", command="true"))["error"]
            assert (await asyncio.to_thread(lab.get, "/ready")).status_code == 503
            async with logged_in(lab, teacher_token) as teacher:
                assert "red-1" in await teacher.text("/sessions")
                assert "cannot be written" in (await teacher.submit("/class/pause", everyone="yes")).text
                await teacher.submit("/class/end-session", caller="red-1", session="a")
            await teachers_agent.ok("end_session", caller="red-1", session_id="b")
        assert not any(map(running, jobs.values()))

        assert (await asyncio.to_thread(lab.get, "/ready")).status_code == 200
        assert "paused" in (await red.fails("info"))["error"]
        await eventually(lambda: not lab.control.unsaved_pauses)
        assert access("resume", "--all").stdout == "Resumed: red-1.\n"
        await red.ok("info")

    assert outcomes("console.login") == [("teacher", "ok")]
    assert outcomes("session.end") == [("teacher", "ok")] * 2
    assert outcomes("access.pause") == [("teacher", "failed"), ("teacher", "ok"), (None, "ok")]
