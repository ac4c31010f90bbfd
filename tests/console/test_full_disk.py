"""While nothing can be written, an instructor can still stop things, and the record says so afterwards."""

import asyncio
import resource
from contextlib import contextmanager

import pytest

from support.agent import config_with
from support.classroom import add, outcomes
from support.console import add_instructor, logged_in, served_console
from support.jobs import eventually, running, unique_sleep

pytestmark = pytest.mark.anyio


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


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

        with full_disk():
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
        assert await lab.control.resume(None, by="teacher") == ["red-1"]
        await red.ok("info")

    assert outcomes("console.login") == outcomes("access.resume") == [("teacher", "ok")]
    assert outcomes("session.end") == [("teacher", "ok")] * 2
    assert outcomes("access.pause") == [("teacher", "failed"), ("teacher", "ok")]
