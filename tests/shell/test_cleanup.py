"""Nothing is left running after a close or a revocation, even on a slow or broken link."""

import asyncio
import time

import pytest

from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.shell.manager import _CLEANUP_TIMEOUT
from aptl_mcp_common.shell.processes import ending
from aptl_mcp_common.shell.processes.table import ChannelProcesses
from support.jobs import eventually, running
from support.slow_link import slow_link

STATED_BOUND = _CLEANUP_TIMEOUT  # read before the fixtures raise it
on_bash = pytest.mark.parametrize("kind", ["bash"])


async def run_as(manager, target, caller, command):
    await manager.start(target, Job(command, 30), "test", caller).result()


async def test_what_a_one_shot_left_ends_with_its_caller_unless_detached(manager, server, sleeps):
    plain, detached, others = sleeps = sleeps[:3]
    quiet = ">/dev/null 2>&1 &"
    for command in (f"{plain} {quiet}", f"sh -c '{plain} {quiet}'"):
        await run_as(manager, server.target(), "red", command)
    for detach in ("nohup", "setsid"):
        await run_as(manager, server.target(), "red", f"{detach} {detached} {quiet}")
    await run_as(manager, server.target(), "blue", f"{others} {quiet}")
    await eventually(lambda: [len(running(one)) for one in sleeps] == [2, 2, 1])
    manager.release("red", "the test says so")
    await eventually(lambda: not running(plain))
    assert running(others)
    await manager.close()
    assert [len(running(one)) for one in sleeps] == [0, 2, 0]


@on_bash
async def test_only_commands_that_left_something_are_remembered(manager, server, sleeps, monkeypatch):
    monkeypatch.setattr(ending, "_PRUNE_AFTER", 3)
    for command in (f"{sleeps[0]} >/dev/null 2>&1 &", "true", "true"):
        await manager.run(server.target(), command)
    await eventually(lambda: len(manager.machine(server.target()).leftovers._callers) == 1)
    await manager.close()
    assert not running(sleeps[0])


@on_bash
async def test_a_reused_pid_is_left_alone(manager, server, session):
    pid, now = int((await session.run("echo $$")).stdout), time.monotonic()
    assert await manager.machine(server.target()).processes.end_all(
        ChannelProcesses(pid, now - 900, now - 600)
    )
    assert not (await session.run("true")).state_lost


@on_bash
async def test_closing_waits_for_a_slow_link(manager, server, sleeps, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.shell.manager._CLEANUP_TIMEOUT", STATED_BOUND)
    async with slow_link(server.port) as link:
        target, stubborn = server.target(port=link.port), f"trap '' TERM; {sleeps[0]}"
        (await manager.open_session(target)).submit(Job(stubborn, None))
        manager.start(target, Job(stubborn, None), "test")
        await eventually(lambda: len(running(sleeps[0])) == 2)
        link.delay = 0.1
        await manager.close()
        assert not running(sleeps[0])


@on_bash
async def test_a_command_that_is_stopped_during_a_slow_login_is_ended(manager, server, sleeps):
    async with slow_link(server.port) as link:
        target = server.target(port=link.port)
        await manager.run(target, "true")
        link.delay = 0.1
        job = manager.start(target, Job(sleeps[0], None), "test")
        await eventually(lambda: job.started)
        job.stop("the test says so")
        await job.wait()
        assert (running(sleeps[0]), job.notes) == ([], [])
        link.delay = 0
        await manager.close()


@on_bash
async def test_what_cannot_be_ended_is_reported_and_ended_once_the_target_is_back(
    manager, server, sleeps, caplog
):
    async with slow_link(server.port) as link:
        session = await manager.open_session(server.target(port=link.port), "s")
        await session.run(f"{sleeps[0]} & disown")
        job = session.submit(Job("read answer", None))
        await eventually(lambda: job.started and running(sleeps[0]))
        link.down = True
        link.drop()
        await job.wait()
        assert not await session.close()
        assert "session s may still be running" in caplog.text
        assert running(sleeps[0])
        link.down = False
        await eventually(lambda: not running(sleeps[0]))
        await manager.close()


@on_bash
async def test_closing_logs_what_it_could_not_end(manager, server, sleeps, caplog):
    before = asyncio.all_tasks()
    async with slow_link(server.port) as link:
        pid = (
            await manager.run(server.target(port=link.port), f"{sleeps[0]} >/dev/null 2>&1 & echo $$")
        ).stdout
        link.down = True
        link.drop()
        await manager.close()
    assert f"Could not end the processes of shell {pid.strip()} on 127.0.0.1:{link.port}" in caplog.text
    await eventually(lambda: asyncio.all_tasks() <= before)
