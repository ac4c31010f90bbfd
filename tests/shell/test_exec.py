"""Shells and files through `exec`, on real rootless podman and real Docker. kubectl is a stand-in."""

import asyncio
import json
import shlex
from dataclasses import replace

import pytest

from aptl_mcp_common.channels.base import Channel, discard
from aptl_mcp_common.channels.exec import pool, process, transport
from aptl_mcp_common.channels.output_shares import MIN_BYTES
from aptl_mcp_common.concurrency.waiting import ChangeNotifier
from aptl_mcp_common.shell.job import Job
from support.agent import agent_for, config_with
from support.classroom import add, classroom
from support.command import aptl, aptl_json
from support.engines import KUBECTL, clients, on_both, on_docker, on_podman
from support.jobs import end, eventually, running, unique_sleep
from support.shared_lab import recorded
from support.shell_cases import run_every_case

pytestmark = pytest.mark.usefixtures("engine")


def agent_on(lab, **keys):
    return agent_for(config_with(containers={"box": {"exec": lab.program, "container_name": "lab", **keys}}))


@on_both
async def test_every_shell_case_comes_out_right(lab):
    async with agent_on(lab) as agent:
        await run_every_case(agent)


@on_podman
async def test_a_container_that_is_configured_for_sh_gets_no_bash(manager, lab):
    target, command = replace(lab, shell="sh"), 'echo "$SHELL ${BASH_VERSION-plain}"'
    assert (await manager.run(target, command)).stdout == "/bin/sh plain\n"
    assert (await (await manager.open_session(target)).run(command)).stdout == "/bin/sh plain\n"


@on_both
async def test_a_one_shot_runs_in_the_accounts_home_with_the_images_variables(lab):
    async with agent_on(lab, exec_user="analyst") as agent:
        reply = await agent.ok("run_command", command='echo "$PWD $USER $SHELL $FROM_IMAGE $APTL_SESSION_ID"')
        words = ["/home/analyst", "analyst", "/usr/bin/bash", "kept", reply["output"]["sessionId"]]
        assert reply["output"]["stdout"].split() == words
        assert (reply["target"], reply["username"]) == ("lab", "analyst")
        reply = await agent.ok("run_command", command="echo out >/dev/stdout; echo err >/dev/stderr")
        assert (reply["output"]["stdout"], reply["output"]["stderr"]) == ("out\n", "err\n")


@pytest.mark.parametrize(
    ("engine", "program"),
    [("podman", "podman"), ("podman", "kubectl"), pytest.param("docker", "docker", marks=pytest.mark.root)],
    indirect=["engine"],
)
async def test_a_commands_own_exit_code_and_words_are_never_taken_for_the_programs(manager, lab, program):
    target, words = KUBECTL if program == "kubectl" else lab, "Error: No such container: lab"
    for code in 0, 1, 125, 126, 127, 137, 255:
        result = await manager.run(target, f"printf out; printf '{words}' >&2; exit {code}")
        assert (result.stdout, result.stderr, result.exit_code, result.notes) == ("out", words, code, ())
    session = await manager.open_session(target)
    assert (await session.run("stty size; echo $TERM")).stdout == "50 200\ndumb\n"
    result = await session.run("exec sh -c 'printf last; exit 125'")
    assert (result.stdout, result.exit_code, result.state_lost) == ("last", 125, True)
    assert (await session.run("kill -KILL $$")).exit_code == 137


@on_both
async def test_long_commands_odd_text_and_large_output_pass_unchanged(manager, lab):
    text = 'a\'b\\c "$x" \x01\x10\x11\x1e\x7f é\x81日本🙂\nend'
    for repeats in 1, 20_000:
        assert (await manager.run(lab, f"printf %s {shlex.quote(text * repeats)}")).stdout == text * repeats
    result = await manager.run(lab, "seq 200000; seq 200000 >&2")
    assert result.stdout == result.stderr == "".join(f"{n}\n" for n in range(1, 200_001))


@on_podman
async def test_a_flood_is_read_in_small_pieces_and_arrives_whole(manager, lab, monkeypatch):
    monkeypatch.setattr(process, "_SECONDS_PER_PASS", 1e-9)
    job, pieces = Job("seq 50000; seq 50000 >&2", 30), []
    job.on_output = pieces.append
    result = await manager.start(lab, job, "flood").result()
    assert result.stdout == result.stderr == "".join(f"{n}\n" for n in range(1, 50_001))
    assert max(map(len, pieces)) <= MIN_BYTES


@on_podman
async def test_commands_at_the_same_time_get_their_own_replies(manager, lab):
    results = await asyncio.gather(*(manager.run(lab, f"echo {n}; exit {n}") for n in range(40)))
    assert [(one.stdout, one.exit_code) for one in results] == [(f"{n}\n", n) for n in range(40)]


@on_both
async def test_stopping_a_one_shot_ends_its_processes_in_the_container(manager, lab):
    orphan, stubborn = unique_sleep(), unique_sleep()
    job = manager.start(lab, Job(f"({orphan} &); trap '' TERM; {stubborn}; echo rest", None), "stopped")
    await eventually(lambda: running(orphan) and running(stubborn))
    job.stop("the test asked")
    await job.wait()
    assert running(orphan) == running(stubborn) == job.notes == []
    assert job.stdout.size == job.stderr.size == 0


@on_both
async def test_a_timeout_ends_the_job_and_the_rest_of_its_list_and_keeps_the_shell(manager, lab):
    session, sleep = await manager.open_session(lab), unique_sleep()
    await manager.run(lab, "true")
    result = await session.run(f"""kept=yes; sh -c 'trap "exit 0" INT; {sleep} & wait'; kept=no""", timeout=1)
    assert (result.timed_out, result.notes, running(sleep)) == (True, (), [])
    assert (await session.run("echo $kept")).stdout == "yes\n"


@on_both
async def test_closing_ends_background_jobs_and_every_process_of_ours_but_not_detached_ones(manager, lab):
    in_session, left_behind, detached = unique_sleep(), unique_sleep(), unique_sleep()
    await (await manager.open_session(lab)).run(f"{in_session} &")
    result = await manager.run(lab, f"{left_behind} & setsid {detached} >/dev/null 2>&1 &")
    assert "still holds its output open" in result.notes[0]
    await eventually(lambda: running(in_session) and running(left_behind) and running(detached))
    await manager.close()
    assert running(in_session) == running(left_behind) == []
    await eventually(lambda: not clients())
    assert running(detached)
    end(detached)


@on_podman
async def test_idle_clients_are_reused_and_then_ended(manager, monkeypatch, lab):
    session_of_loop = "cut -d' ' -f6 /proc/$PPID/stat"
    loops = {(await manager.run(lab, session_of_loop)).stdout for _ in range(10)}
    assert len(loops) <= pool.MAX_IDLE
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    await manager.run(lab, "true")
    await eventually(lambda: not clients())


@on_podman
async def test_idle_clients_end_after_a_long_command_that_leaves_its_output_open(manager, monkeypatch, lab):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    first, left_behind = unique_sleep(), unique_sleep()
    command = asyncio.ensure_future(manager.run(lab, f"{first}; {left_behind} &"))
    await eventually(lambda: running(first))
    await manager.run(lab, "sleep 1")  # this leaves an idle client
    await asyncio.sleep(2 * pool.IDLE_SECONDS)
    end(first)
    await command
    await eventually(lambda: len(clients()) == 1)


@on_both
async def test_background_processes_hold_only_so_many_clients_and_can_still_print(manager, monkeypatch, lab):
    monkeypatch.setattr(pool, "MAX_HELD_OPEN", 2)
    monkeypatch.setattr(pool, "_EXIT_SECONDS", 0.3)
    sleep, gate = unique_sleep(), unique_sleep()
    for _ in range(3):
        await manager.run(lab, f"({gate}; seq 500000 && seq 500000 >&2 && {sleep}) &")
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    await manager.run(lab, "true")
    await eventually(lambda: len(clients()) == 1)
    end(gate)
    await eventually(lambda: len(running(sleep)) == 3)


@on_podman
async def test_input_that_a_program_left_unread_never_runs(manager, lab):
    output = bytearray()
    channel = Channel(ChangeNotifier(), output.extend)
    await manager.machine(lab).transport.start(channel, "read -r one; echo $one", recording_id="unread")
    channel.send(b"read\ntouch /tmp/ran\nx touch /tmp/ran\n")
    await channel.changes.wait_until(lambda: channel.closed)
    assert (output, channel.exit_code) == (b"read\n", 0)
    assert (await manager.run(lab, "test -e /tmp/ran")).exit_code == 1


@on_both
async def test_closing_a_terminal_hangs_up_its_program(manager, lab):
    channel, sleep = Channel(ChangeNotifier(), discard), unique_sleep()
    await manager.machine(lab).transport.start(channel, sleep, recording_id="hang-up", terminal=True)
    await eventually(lambda: running(sleep))
    channel.close()
    await eventually(lambda: not running(sleep))


@on_both
async def test_ctrl_p_and_ctrl_q_reach_a_raw_command_at_once(lab):
    async with agent_on(lab) as agent:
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


@on_both
async def test_every_file_tool_works(tmp_path, lab):
    content = bytes(range(256)) * 4096
    (tmp_path / "up").write_bytes(content)
    async with agent_on(lab, exec_user="analyst", transfer_folder=str(tmp_path)) as agent:
        await agent.ok("write_file", path="case/notes", content="café\x10\x11\n", make_folders=True)
        assert (await agent.ok("read_file", path="/home/analyst/case/notes"))["content"] == "café\x10\x11\n"
        await agent.ok("upload_file", local_path="up", path="case/blob")
        await agent.ok("download_file", path="case/blob", local_path="down")
        assert "blob" in str((await agent.ok("list_files", path="case"))["entries"])
        assert "denied" in (await agent.fails("write_file", path="/etc/new", content="x"))["error"].lower()
    assert (tmp_path / "down").read_bytes() == content


@on_both
async def test_no_part_of_a_command_is_among_the_programs_arguments(manager, lab):
    session, sleep = await manager.open_session(lab), unique_sleep()
    manager.start(lab, Job(sleep, None), "test")
    session.submit(Job(sleep, None))
    await eventually(lambda: len(running(sleep)) == 2)
    assert len(clients()) >= 2
    assert "sleep" not in str([client.cmdline() for client in clients()])


@on_docker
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


@on_podman
def test_doctor_does_not_take_a_slow_container_for_one_that_lacks_programs(monkeypatch):
    monkeypatch.setenv("BLUE_EXEC", "podman")
    monkeypatch.setenv("BLUE_CONTAINER", "lab")
    monkeypatch.setattr(transport, "STEP_SECONDS", 0)
    assert "a short command did not end within 0 s" in aptl("doctor", "blue", code=1).stdout


@on_podman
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
