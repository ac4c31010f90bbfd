"""A timeout, a cancellation or a close ends the remote job, and no more than that."""

import asyncio
import signal
from contextlib import suppress

import pytest

from aptl_mcp_common import SSHConnectionManager, ToolError
from aptl_mcp_common.shell.job import Job
from support.jobs import end, eventually, running, unique_sleep
from support.sshd import ssh_server

STUBBORN = [
    "{sleep}",
    "{sleep} | cat",
    "echo $({sleep})",
    "for n in 1 2 3; do {sleep}; done",
    "{sleep} & wait",
    "sh -c '{sleep} & {sleep}'",
    "sh -c 'trap \"exit 0\" INT; {sleep} & wait'",
    "sh -c 'trap \"\" INT TERM QUIT; {sleep}'",
    "trap 'echo caught' INT TERM; {sleep}",
    "nohup {sleep} >/dev/null 2>&1",
    "sh -c 'trap \"\" INT HUP; {sleep}'",
    "sh -c 'trap \"\" INT HUP QUIT TERM; {sleep}'",
    # As su and sudo do, this runs its child in a new session.
    "/usr/bin/python3 -c 'import subprocess; subprocess.run(\"{sleep}\".split(), start_new_session=True)'",
]


@pytest.fixture
def sleep():
    command = unique_sleep()
    yield command
    end(command)


@pytest.fixture
def survivor():
    command = unique_sleep()
    yield command
    end(command)


async def stop_once_running(job, sleep):
    await eventually(lambda: running(sleep))
    job.stop("the test says so")
    await job.wait()


async def test_a_stopped_command_ends_whole_and_the_shell_keeps_its_state(session, sleep):
    await session.run("kept=yes")
    for command in STUBBORN:
        job = session.submit(Job(f"{command.format(sleep=sleep)}; kept=overwritten", None))
        await stop_once_running(job, sleep)
        assert (running(sleep), job.exit_code, job.state_lost) == ([], None, False), command
        assert (await session.run("echo $kept")).stdout == "yes\n", command


async def test_a_stopped_one_shot_ends_whole(manager, server, sleep):
    trace = server.home / f"rest-{sleep[6:]}"
    for command in STUBBORN:
        job = manager.start(
            server.target(), Job(f"{command.format(sleep=sleep)}; touch {trace}", None), "test"
        )
        await stop_once_running(job, sleep)
        assert (running(sleep), job.exit_code, job.notes) == ([], None, []), command
        assert not trace.exists(), command


@pytest.mark.parametrize("busy", ["while :; do :; done", "read answer", "yes", "bash --norc"])
async def test_a_timeout_frees_a_busy_shell(session, busy):
    await session.run("kept=yes")
    result = await session.run(f"echo so far; {busy}; kept=overwritten", timeout=0.4)
    assert (result.timed_out, result.exit_code, result.state_lost) == (True, None, False)
    assert result.stdout.startswith("so far\n")
    assert (await session.run("echo $kept")).stdout == "yes\n"


async def test_a_shell_that_cannot_be_freed_is_replaced(session, sleep):
    job = session.submit(Job(f"cd /usr; exec sh -c 'trap \"\" INT QUIT; while :; do {sleep}; done'", None))
    await stop_once_running(job, sleep)
    assert job.state_lost
    assert not running(sleep)
    assert (await session.run("echo back")).stdout == "back\n"


@pytest.mark.parametrize("earlier", ["{0} &", "({0} &)", "nohup {0} >/dev/null 2>&1 &"])
async def test_a_timeout_spares_the_jobs_of_earlier_commands(session, sleep, survivor, earlier):
    await session.run(earlier.format(survivor))
    await stop_once_running(session.submit(Job(sleep, None)), sleep)
    await eventually(lambda: running(survivor))


@pytest.mark.parametrize("detach", ["nohup", "setsid"])
async def test_detached_jobs_survive_a_timeout_and_a_close(manager, server, session, sleep, survivor, detach):
    command = f"{detach} {survivor} >/dev/null 2>&1 & {sleep}"
    jobs = [session.submit(Job(command, None)), manager.start(server.target(), Job(command, None), "test")]
    await eventually(lambda: len(running(survivor)) == len(running(sleep)) == 2)
    for job in jobs:
        job.stop("the test says so")
        await job.wait()
    await manager.close()
    assert (len(running(survivor)), running(sleep)) == (2, [])


async def test_a_one_shot_can_leave_a_job_behind(manager, server, survivor):
    result = await manager.run(server.target(), f"nohup {survivor} 2>/dev/null & echo started")
    assert (result.stdout, result.exit_code) == ("started\n", 0)
    await eventually(lambda: running(survivor))


async def test_closing_answers_every_call_and_ends_every_job(session, sleep):
    calls = [asyncio.create_task(session.run(command)) for command in (f"{sleep} & {sleep}", "echo queued")]
    await eventually(lambda: len(running(sleep)) == 2)
    assert await session.close()
    first, second = await asyncio.gather(*calls, return_exceptions=True)
    assert "was interrupted" in str(first)
    assert "never started" in str(second)
    assert not running(sleep)


async def test_closing_the_manager_leaves_no_task_or_process(server, sleep):
    before = asyncio.all_tasks()
    async with SSHConnectionManager() as manager:
        (await manager.open_session(server.target())).submit(Job(sleep, None))
        manager.start(server.target(), Job(sleep, None), "test")
        await eventually(lambda: len(running(sleep)) == 2)
    assert not running(sleep)
    await eventually(lambda: asyncio.all_tasks() <= before)


async def test_a_cancelled_request_ends_its_job(agent, sleep):
    for tool, where in (("session_command", {"session_id": "s"}), ("run_command", {})):
        call = asyncio.create_task(agent.call(tool, command=sleep, **where))
        await eventually(lambda: running(sleep))
        call.cancel()
        await eventually(lambda: not running(sleep))
    assert (await agent.ok("session_command", session_id="s", command="echo a"))["output"] == "a\n"


@pytest.mark.parametrize("kind", ["bash"])
async def test_a_command_that_times_out_in_the_queue_never_runs(session, sleep):
    blocker = session.submit(Job(sleep, None))
    with pytest.raises(ToolError, match="never started: it timed out"):
        await session.run("ran=yes", timeout=0.05)
    await stop_once_running(blocker, sleep)
    assert (await session.run('echo "[$ran]"')).stdout == "[]\n"


async def test_an_sshd_that_was_started_in_the_background_of_a_script_is_no_different(manager, sleep):
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with ssh_server() as server:
            signal.signal(signal.SIGINT, handler)
            session = await manager.open_session(server.target())
            await stop_once_running(session.submit(Job(f"{sleep}; ran=yes", None)), sleep)
            assert not running(sleep)
            assert (await session.run('echo "[$ran]"')).stdout == "[]\n"
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("kind", ["bash", "dash", "ash"])
async def test_a_stop_under_set_e_keeps_the_shell_and_the_option(session, sleep):
    await session.run("set -e; kept=yes")
    await stop_once_running(session.submit(Job(sleep, None)), sleep)
    assert (await session.run("case $- in *e*) echo $kept; esac")).stdout == "yes\n"


async def test_the_jobs_of_a_shell_that_has_exited_are_ended(session, sleep, survivor):
    await session.run(f"{sleep} & nohup {survivor} >/dev/null 2>&1 &")
    await eventually(lambda: running(sleep) and running(survivor))
    await session.run("exit")
    await eventually(lambda: not running(sleep))
    assert running(survivor)


@pytest.mark.parametrize("kind", ["bash"])
async def test_a_loss_of_state_in_a_cancelled_call_is_told_to_the_next(session, sleep):
    call = asyncio.create_task(session.run(f"exec {sleep}"))
    await eventually(lambda: running(sleep))
    call.cancel()
    assert [(await session.run("true")).state_lost for _ in range(2)] == [True, False]


async def test_a_slow_and_noisy_start_up_file_does_not_delay_the_stop(manager, sleep):
    with ssh_server() as server:
        session = await manager.open_session(server.target())
        (server.home / ".bashrc").write_text("printf welcome; until [ -e ~/go ]; do sleep 0.02; done\n")
        job = session.submit(Job(f"sh -c '{sleep} & {sleep}'; ran=yes", None))
        await eventually(lambda: len(running(sleep)) == 2)
        job.stop("the test says so")
        await eventually(lambda: len(running(sleep)) == 1)
        (server.home / "go").touch()
        await job.wait()
        assert (running(sleep), job.notes) == ([], [])
        assert (await session.run('echo "[$ran]"')).stdout == "[]\n"
        await session.close()


@pytest.mark.parametrize("kind", ["bash", "wrapped"])
async def test_a_timeout_that_races_the_end_gives_one_outcome_or_the_other(manager, server, session):
    await manager.run(server.target(), "true")
    for run in (session.run, lambda command, timeout: manager.run(server.target(), command, timeout=timeout)):
        for _ in range(10):
            with suppress(ToolError):  # it never started
                result = await run("(exit 3)", timeout=0.002)
                assert (result.timed_out, result.exit_code) in [(True, None), (False, 3)]
    assert (await session.run("echo fine")).stdout == "fine\n"
