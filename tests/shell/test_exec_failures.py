"""What `exec` says and leaves when a container, its engine, a client or the server fails."""

import asyncio
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from aptl_mcp_common.diagnostics import Report
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.shell.processes.table import ChannelProcesses
from support.crashes import server_that_crashes
from support.engines import KUBECTL, clients, on_both, on_docker, on_podman
from support.jobs import end, eventually, running, unique_sleep
from support.slow_link import slow_link

pytestmark = pytest.mark.usefixtures("engine")


async def assert_refused(manager, target, cause, key="container_name"):
    attempts = manager.run(target, "true"), manager.open_session(target)
    for error in await asyncio.gather(*attempts, return_exceptions=True):
        assert isinstance(error, ToolError)
        assert f"{target.address}: {cause}, so nothing was run" in str(error)
        assert error.details["config_key"] == key


@on_both
async def test_a_container_that_cannot_be_entered_is_an_error_that_names_the_cause(manager, lab):
    await assert_refused(manager, replace(lab, host="gone"), "the container does not exist")
    await assert_refused(
        manager, replace(lab, exec_user="nobody"), "the container has no such user", "exec_user"
    )


@on_docker
async def test_a_paused_container_is_an_error_that_names_the_cause(manager, engine, lab):
    engine.run_container("frozen")
    engine("pause", "frozen")
    await assert_refused(manager, replace(lab, host="frozen"), "the container is not running")


@on_podman
async def test_a_pod_that_cannot_be_entered_is_an_error_that_names_the_cause(manager):
    await assert_refused(manager, replace(KUBECTL, host="gone"), "the container does not exist")
    await assert_refused(manager, replace(KUBECTL, host="stopped"), "the container is not running")
    other = replace(KUBECTL, pod_container="other")
    await assert_refused(manager, other, "the pod has no such container", "pod_container")


@on_both
async def test_a_container_that_stops_under_a_command_gives_no_exit_code_and_can_come_back(
    manager, engine, lab
):
    engine.run_container("brief")
    target, sleep = replace(lab, host="brief"), unique_sleep()
    await target.transport().diagnose(report := Report("lab", "containers.brief"))
    session = await manager.open_session(target)
    commands = asyncio.gather(session.run(sleep), manager.run(target, sleep), return_exceptions=True)
    await eventually(lambda: len(running(sleep)) == 2)
    engine("stop", "--time=0", "brief")
    for outcome in await commands:
        assert "was lost while the command ran, so its outcome is unknown" in str(outcome)
    with pytest.raises(ToolError, match="the container is not running"):
        await manager.run(target, "true")
    assert await report.watch.is_up() is False
    engine("start", "brief")
    assert await report.watch.is_up() is True
    assert (await session.run("echo back")).stdout == "back\n"


@on_both
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
async def test_a_client_that_is_ended_gives_no_exit_code(manager, how, lab):
    session, sleep = await manager.open_session(lab), unique_sleep()
    commands = asyncio.gather(session.run(sleep), manager.run(lab, sleep), return_exceptions=True)
    await eventually(lambda: len(running(sleep)) == 2)
    for client in clients():
        os.killpg(client.pid, how)
    for outcome in await commands:
        assert "outcome is unknown" in str(outcome)
    end(sleep)


@on_docker
@pytest.mark.parametrize("stays_down", [False, True], ids=["for a moment", "for good"])
async def test_a_cut_connection_to_docker_gives_no_result(manager, engine, monkeypatch, stays_down, lab):
    async with slow_link(engine.socket) as link:
        engine.write_client(folder := Path("bin").absolute(), link.port)
        monkeypatch.setenv("PATH", str(folder))
        session, sleep = await manager.open_session(lab), unique_sleep()
        jobs = [
            session.submit(Job(f"echo; {sleep}", None)),
            manager.start(lab, Job(f"echo; {sleep}", None), "a"),
        ]
        commands = asyncio.gather(*(job.result() for job in jobs), return_exceptions=True)
        await eventually(lambda: len(running(sleep)) == 2 and all(job.stdout.size for job in jobs))
        link.down = stays_down
        link.drop()
        for outcome in await commands:
            assert "was lost while the command ran, so its outcome is unknown" in str(outcome)
        link.down = False
        assert (await session.run("echo back")).stdout == "back\n"
        await manager.close()
        assert not running(sleep)


@on_both
async def test_the_next_server_ends_the_shells_and_jobs_of_a_killed_one(manager, engine, lab):
    engine.run_container("crash")
    target, job, detached = replace(lab, host="crash"), unique_sleep(), unique_sleep()
    async with server_that_crashes(target, [f"setsid {detached} >/dev/null 2>&1 &"], job):
        await eventually(lambda: len(running(job)) == 2)
    await manager.machine(target).recovery._task
    await manager.close()

    def programs():
        return sorted(engine("exec", "crash", "ps", "-o", "stat,comm").stdout.splitlines()[1:])

    await eventually(
        lambda: [one.split()[1] for one in programs() if one[0] != "Z"] == ["ps", *["sleep"] * 3]
    )
    assert (len(running(job)), len(running(detached))) == (0, 2)


@on_docker
async def test_a_close_spares_the_shell_that_has_the_same_pid_after_a_restart(manager, engine, lab):
    engine.run_container("again")
    target = replace(lab, host="again")
    await manager.open_session(target)
    machine = manager.machine(target)
    ((pid, opened_at),) = machine.journal._shells
    engine("restart", "--time=0", "again")
    closed_at, sleep = time.monotonic(), unique_sleep()
    engine("exec", "--detach", "again", "sh", "-c", f"for n in $(seq {pid}); do {sleep} & done; wait")
    await eventually(lambda: len(running(sleep)) == pid)
    assert await machine.processes.end_all(ChannelProcesses(pid, opened_at, closed_at))
    assert len(running(sleep)) == pid
