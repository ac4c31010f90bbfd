"""Nothing starts while its caller is paused, wherever it was waiting, and the pause uses up no timeout."""

import asyncio

import pytest

from aptl_mcp_common.concurrency.budgets import Slots
from aptl_mcp_common.concurrency.waiting import Pause, current_pause
from aptl_mcp_common.shell.files.access import FileOperation
from aptl_mcp_common.shell.job import Job
from support.jobs import eventually

pytestmark = pytest.mark.parametrize("kind", ["bash"])


def new_pause():
    current_pause.set(pause := Pause(refresh=lambda: None))
    return pause


async def held(pause, *jobs):
    """Wait until something waits for the pause to end, and check that the jobs' clocks have stopped."""
    await eventually(lambda: pause.changes._waiters)
    assert [job._timer for job in jobs] == [None] * len(jobs)


async def test_queued_commands_wait_and_can_still_be_stopped(manager, server):
    pause = new_pause()
    session = await manager.open_session(server.target())
    first, dropped, kept = (session.submit(Job(one, 30)) for one in ("read line", "echo 1", "echo 2"))
    await eventually(lambda: first.started)
    pause.switch(True)
    session.type("\n")
    await held(pause, dropped, kept)
    dropped.stop("the test says so")
    await eventually(lambda: session.jobs[0] is kept)
    await held(pause, kept)
    assert (dropped.started, kept.started) == (False, False)
    pause.switch(False)
    assert (await kept.result()).stdout == "2\n"


async def test_a_one_shot_that_was_connecting_waits_and_keeps_its_timeout(manager, server):
    await manager.run(server.target(), "true")  # a slow login must not use up the timeout
    pause, ran = new_pause(), server.home / "ran-after-pause"
    job = manager.start(server.target(), Job(f"echo once >> {ran}; sleep 60", 2), "test")
    pause.switch(True)
    await held(pause, job)
    assert (job.started, ran.exists()) == (False, False)
    pause.switch(False)
    assert (await job.result()).timed_out
    assert ran.read_text() == "once\n"


async def test_a_transfer_that_waited_for_its_turn_waits_and_lets_others_have_it(manager, server):
    pause, slots, worked = new_pause(), Slots(per_caller=1, total=1), asyncio.Event()

    async def work(files):
        worked.set()

    operation = FileOperation(work, 30, slots)
    async with slots.one():
        operation.start(manager, server.target(), "red")
        await eventually(lambda: operation.job.started)
        pause.switch(True)
    await held(pause, operation.job)
    async with slots.one():
        assert not worked.is_set()
    pause.switch(False)
    await operation.job.result()
    assert worked.is_set()
