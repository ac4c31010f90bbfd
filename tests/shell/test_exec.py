"""Shells and files through `exec`, on real rootless podman. docker and kubectl are stand-ins."""

import asyncio
import json
import os
import shlex
import signal
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from aptl_mcp_common.channels.base import Channel
from aptl_mcp_common.channels.exec import pool, transport
from aptl_mcp_common.channels.exec.target import ExecTarget
from aptl_mcp_common.channels.sinks import discard
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.util.waiting import ChangeNotifier
from support.agent import agent_for, config_with
from support.classroom import add, classroom
from support.command import aptl, aptl_json
from support.jobs import end, eventually, running, unique_sleep
from support.podman import rootless_podman
from support.shared_lab import recorded
from support.shell_cases import run_every_case

LAB = ExecTarget("podman", "lab")
DOCKER = ExecTarget("docker", "lab")
KUBECTL = ExecTarget("kubectl", "lab", namespace="class")


@pytest.fixture(scope="session")
def podman():
    with rootless_podman() as podman:
        yield podman


@pytest.fixture(autouse=True)
def only_our_programs(podman, monkeypatch):
    """Make sure that no test finds the machine's own docker or kubectl."""
    monkeypatch.setenv("PATH", str(podman.bin))


def agent_on(program="podman", name="lab", **keys):
    return agent_for(config_with(containers={"box": {"exec": program, "container_name": name, **keys}}))


def clients():
    """Return the exec processes that this process has started."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] * ("aptl-mcp" in child.cmdline() and "exec" in child.cmdline())
    return found


async def test_every_shell_case_comes_out_right():
    async with agent_on() as agent:
        await run_every_case(agent)


async def test_a_container_that_is_configured_for_sh_gets_no_bash(manager):
    target, command = replace(LAB, shell="sh"), 'echo "$SHELL ${BASH_VERSION-plain}"'
    assert (await manager.run(target, command)).stdout == "/bin/sh plain\n"
    assert (await (await manager.open_session(target)).run(command)).stdout == "/bin/sh plain\n"


async def test_a_one_shot_runs_in_the_accounts_home_with_the_images_variables():
    async with agent_on(exec_user="analyst") as agent:
        reply = await agent.ok("run_command", command='echo "$PWD $USER $SHELL $FROM_IMAGE $APTL_SESSION_ID"')
        words = ["/home/analyst", "analyst", "/usr/bin/bash", "kept", reply["output"]["sessionId"]]
        assert reply["output"]["stdout"].split() == words
        assert (reply["target"], reply["username"]) == ("lab", "analyst")
        reply = await agent.ok("run_command", command="echo out >/dev/stdout; echo err >/dev/stderr")
        assert (reply["output"]["stdout"], reply["output"]["stderr"]) == ("out\n", "err\n")


@pytest.mark.parametrize("target", [LAB, DOCKER, KUBECTL], ids=lambda target: target.program)
async def test_a_commands_own_exit_code_and_words_are_never_taken_for_the_programs(manager, target):
    words = "Error: No such container: lab"
    for code in 0, 1, 125, 126, 127, 137, 255:
        result = await manager.run(target, f"printf out; printf '{words}' >&2; exit {code}")
        assert (result.stdout, result.stderr, result.exit_code, result.notes) == ("out", words, code, ())
    session = await manager.open_session(target)
    assert (await session.run("stty size; echo $TERM")).stdout == "50 200\ndumb\n"
    result = await session.run("exec sh -c 'printf last; exit 125'")
    assert (result.stdout, result.exit_code, result.state_lost) == ("last", 125, True)


async def test_long_commands_odd_text_and_large_output_pass_unchanged(manager):
    text = 'a\'b\\c "$x" \x01\x10\x11\x1e\x7f é\x81日本🙂\nend'
    for repeats in 1, 20_000:
        assert (await manager.run(LAB, f"printf %s {shlex.quote(text * repeats)}")).stdout == text * repeats
    result = await manager.run(LAB, "seq 200000; seq 200000 >&2")
    assert result.stdout == result.stderr == "".join(f"{n}\n" for n in range(1, 200_001))


async def test_commands_at_the_same_time_get_their_own_replies(manager):
    results = await asyncio.gather(*(manager.run(LAB, f"echo {n}; exit {n}") for n in range(40)))
    assert [(one.stdout, one.exit_code) for one in results] == [(f"{n}\n", n) for n in range(40)]


async def test_stopping_a_one_shot_ends_its_processes_in_the_container(manager):
    orphan, stubborn = unique_sleep(), unique_sleep()
    job = manager.start(LAB, Job(f"({orphan} &); trap '' TERM; {stubborn}; echo rest", None), "stopped")
    await eventually(lambda: running(orphan) and running(stubborn))
    job.stop("the test asked")
    await job.wait()
    assert running(orphan) == running(stubborn) == job.notes == []
    assert job.stdout.size == job.stderr.size == 0


async def test_a_timeout_ends_the_job_and_the_rest_of_its_list_and_keeps_the_shell(manager):
    session, sleep = await manager.open_session(LAB), unique_sleep()
    await manager.run(LAB, "true")
    result = await session.run(f"""kept=yes; sh -c 'trap "exit 0" INT; {sleep} & wait'; kept=no""", timeout=1)
    assert (result.timed_out, result.notes, running(sleep)) == (True, (), [])
    assert (await session.run("echo $kept")).stdout == "yes\n"


async def test_closing_ends_background_jobs_and_every_process_of_ours_but_not_detached_ones(manager):
    in_session, left_behind, detached = unique_sleep(), unique_sleep(), unique_sleep()
    await (await manager.open_session(LAB)).run(f"{in_session} &")
    result = await manager.run(LAB, f"{left_behind} & setsid {detached} >/dev/null 2>&1 &")
    assert "still holds its output open" in result.notes[0]
    await eventually(lambda: running(in_session) and running(left_behind) and running(detached))
    await manager.close()
    assert running(in_session) == running(left_behind) == []
    await eventually(lambda: not clients())
    assert running(detached)
    end(detached)


async def test_idle_clients_are_reused_and_then_ended(manager, monkeypatch):
    session_of_loop = "cut -d' ' -f6 /proc/$PPID/stat"
    loops = {(await manager.run(LAB, session_of_loop)).stdout for _ in range(10)}
    assert len(loops) <= pool.MAX_IDLE
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    await manager.run(LAB, "true")
    await eventually(lambda: not clients())


async def test_idle_clients_end_after_a_long_command_that_leaves_its_output_open(manager, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    first, left_behind = unique_sleep(), unique_sleep()
    command = asyncio.ensure_future(manager.run(LAB, f"{first}; {left_behind} &"))
    await eventually(lambda: running(first))
    await manager.run(LAB, "sleep 1")  # this leaves an idle client
    await asyncio.sleep(2 * pool.IDLE_SECONDS)
    end(first)
    await command
    await eventually(lambda: len(clients()) == 1)


async def test_background_processes_hold_only_so_many_clients(manager, monkeypatch):
    monkeypatch.setattr(pool, "MAX_HELD_OPEN", 2)
    sleep = unique_sleep()
    for _ in range(3):
        await manager.run(LAB, f"{sleep} &")
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    await manager.run(LAB, "true")
    await eventually(lambda: len(clients()) == 1)
    assert len(running(sleep)) == 3


async def test_input_that_a_program_left_unread_never_runs(manager):
    output = bytearray()
    channel = Channel(ChangeNotifier(), output.extend)
    await manager.machine(LAB).transport.start(channel, "read -r one; echo $one", recording_id="unread")
    channel.send(b"read\ntouch /tmp/ran\nx touch /tmp/ran\n")
    await channel.changes.wait_until(lambda: channel.closed)
    assert (output, channel.exit_code) == (b"read\n", 0)
    assert (await manager.run(LAB, "test -e /tmp/ran")).exit_code == 1


async def test_closing_a_terminal_hangs_up_its_program(manager):
    channel, sleep = Channel(ChangeNotifier(), discard), unique_sleep()
    await manager.machine(LAB).transport.start(channel, sleep, recording_id="hang-up", terminal=True)
    await eventually(lambda: running(sleep))
    channel.close()
    await eventually(lambda: not running(sleep))


@pytest.mark.parametrize("program", ["podman", "docker"])
async def test_ctrl_p_and_ctrl_q_reach_a_raw_command_at_once(program):
    async with agent_on(program) as agent:
        await agent.ok("interactive_session", session_id="s")
        keys = "for n in 1 2; do dd bs=1 count=1 2>/dev/null | od -An -tx1; done"
        await agent.ok("session_command", session_id="s", command=f"stty raw; echo ready; {keys}", raw=True)
        for key, expected in (None, "ready"), ("ctrl-p", "10"), ("ctrl-q", "11"):
            if key:
                await agent.ok("session_input", session_id="s", keys=[key])
            async with asyncio.timeout(30):
                while (
                    expected
                    not in str((await agent.ok("get_session_output", session_id="s"))["output"]).split()
                ):
                    await asyncio.sleep(0.01)


async def test_every_file_tool_works(tmp_path):
    content = bytes(range(256)) * 4096
    (tmp_path / "up").write_bytes(content)
    async with agent_on(exec_user="analyst", transfer_folder=str(tmp_path)) as agent:
        await agent.ok("write_file", path="case/notes", content="café\x10\x11\n", make_folders=True)
        assert (await agent.ok("read_file", path="/home/analyst/case/notes"))["content"] == "café\x10\x11\n"
        await agent.ok("upload_file", local_path="up", path="case/blob")
        await agent.ok("download_file", path="case/blob", local_path="down")
        assert "blob" in str((await agent.ok("list_files", path="case"))["entries"])
        assert "denied" in (await agent.fails("write_file", path="/etc/new", content="x"))["error"].lower()
    assert (tmp_path / "down").read_bytes() == content


@pytest.mark.parametrize(
    ("target", "cause", "key"),
    [
        (replace(LAB, host="gone"), "the container does not exist", "container_name"),
        (replace(LAB, exec_user="nobody"), "the container has no such user", "exec_user"),
        (replace(DOCKER, host="gone"), "the container does not exist", "container_name"),
        (replace(DOCKER, host="stopped"), "the container is not running", "container_name"),
        (replace(DOCKER, host="paused"), "the container is not running", "container_name"),
        (replace(KUBECTL, host="gone"), "the container does not exist", "container_name"),
        (replace(KUBECTL, host="stopped"), "the container is not running", "container_name"),
        (replace(KUBECTL, pod_container="other"), "the pod has no such container", "pod_container"),
    ],
    ids=lambda value: getattr(value, "address", ""),
)
async def test_a_container_that_cannot_be_entered_is_an_error_that_names_the_cause(
    manager, target, cause, key
):
    for attempt in partial(manager.run, target, "true"), partial(manager.open_session, target):
        with pytest.raises(ToolError, match=f"{target.address}: {cause}, so nothing was run") as raised:
            await attempt()
        assert raised.value.details["config_key"] == key


async def test_a_container_that_stops_under_a_command_gives_no_exit_code_and_can_come_back(manager, podman):
    podman.run_container("brief")
    target, sleep = replace(LAB, host="brief"), unique_sleep()
    session = await manager.open_session(target)
    commands = asyncio.gather(session.run(sleep), manager.run(target, sleep), return_exceptions=True)
    await eventually(lambda: len(running(sleep)) == 2)
    podman("stop", "--time=0", "brief")
    for outcome in await commands:
        assert "was lost while the command ran, so its outcome is unknown" in str(outcome)
    with pytest.raises(ToolError, match="the container is not running"):
        await manager.run(target, "true")
    podman("start", "brief")
    assert (await session.run("echo back")).stdout == "back\n"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
async def test_a_client_that_is_ended_gives_no_exit_code(manager, how):
    session, sleep = await manager.open_session(LAB), unique_sleep()
    commands = asyncio.gather(session.run(sleep), manager.run(LAB, sleep), return_exceptions=True)
    await eventually(lambda: len(running(sleep)) == 2)
    for client in clients():
        os.killpg(client.pid, how)
    for outcome in await commands:
        assert isinstance(outcome, ToolError) or outcome.exit_code is None
    end(sleep)


async def test_no_part_of_a_command_is_among_the_programs_arguments(manager, monkeypatch):
    monkeypatch.setenv("STANDIN_LOG", str(log := Path("calls").absolute()))
    assert (await manager.run(DOCKER, "echo hunter2")).stdout == "hunter2\n"
    assert (await (await manager.open_session(DOCKER)).run("echo hunter2")).stdout == "hunter2\n"
    assert {json.loads(line)[0] for line in log.read_text().splitlines()} == {"exec"}
    assert "hunter2" not in log.read_text()


def test_blue_switches_to_exec_with_two_variables_and_the_record_shows_it(monkeypatch):
    monkeypatch.setenv("BLUE_EXEC", "docker")
    failure = aptl("doctor", "blue", code=1).stdout
    assert "No such container: aptl-wazuh-manager" in failure
    assert "container_name, which reads BLUE_CONTAINER" in failure
    monkeypatch.setenv("BLUE_CONTAINER", "lab")
    (report,) = aptl_json("doctor", "blue")
    assert [(step["step"], step["detail"]) for step in report["steps"][1:]] == [
        ("container", "is running, and commands run as root"),
        ("shell", "bash runs commands"),
    ]
    monkeypatch.setenv("BLUE_SSH_USER", "analyst")
    assert (
        json.loads(aptl("call", "blue", "run_command", "command=id -un").stdout)["output"]["stdout"]
        == "analyst\n"
    )
    assert {line["target"] for line in recorded()} == {"analyst@docker://lab"}


def test_doctor_does_not_take_a_slow_container_for_one_that_lacks_programs(monkeypatch):
    monkeypatch.setenv("BLUE_EXEC", "podman")
    monkeypatch.setenv("BLUE_CONTAINER", "lab")
    monkeypatch.setattr(transport, "STEP_SECONDS", 0)
    assert "a short command did not end within 0 s" in aptl("doctor", "blue", code=1).stdout


async def test_each_caller_can_have_a_container_account_of_its_own():
    tokens = {
        user: add(
            user, "--set", "RED_EXEC=podman", "--set", "RED_CONTAINER=lab", "--set", f"RED_EXEC_USER={user}"
        )
        for user in ("root", "analyst")
    }
    async with classroom("red") as lab:
        for user, token in tokens.items():
            async with lab.agent(token, "kali") as agent:
                assert (await agent.ok("run_command", command="id -un"))["output"]["stdout"] == f"{user}\n"
    calls = {(line["caller"], line["target"]) for line in recorded() if line["tool"]}
    assert calls == {(user, f"{user}@podman://lab") for user in tokens}
