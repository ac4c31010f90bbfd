"""The session tools as an agent uses them."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from support.agent import agent_for, config_with
from support.jobs import eventually
from support.outside import shared_file

on_bash = pytest.mark.parametrize("kind", ["bash"])


@pytest.fixture
def gate(server, tmp_path):
    """A command that waits until the test calls `gate.open()`."""

    class Gate:
        path = server.home / f"gate-{tmp_path.name[-20:]}-{os.urandom(4).hex()}"
        wait = f"until [ -e {path} ]; do sleep 0.02; done"
        open = path.touch

    yield Gate
    Gate.open()


async def in_session(agent, command, **arguments):
    return await agent.call("session_command", **{"session_id": "s", "command": command, **arguments})


@pytest.mark.parametrize("kind", ["bash", "wrapped"])
async def test_aptls_own_red_config_gives_every_key_of_its_contract(server):
    config = json.loads(next(shared_file("aptl/configs").glob("*red*")).read_text())
    config["containers"]["kali"] |= {k: v for k, v in server.container().items() if k != "shell"}
    async with agent_for(config) as agent:
        info = await agent.ok("info")
        assert (info["target_ip"], info["ssh_user"], info["ssh_port"]) == ("127.0.0.1", "tester", server.port)
        assert (info["lab_name"], info["lab_network"], info["target_name"]) == (
            "aptl-local",
            "172.20.0.0/16",
            "Kali Linux",
        )
        ran = await agent.ok("run_command", command="whoami; exit 7")
        assert (ran["target"], ran["command"], ran["username"]) == ("127.0.0.1", "whoami; exit 7", "tester")
        assert ran["output"].pop("sessionId")
        assert ran["output"] == {
            "stdout": "tester\n",
            "stderr": "",
            "code": 7,
            "signal": None,
            "mode": "normal",
        }
        opened = await agent.ok("interactive_session", session_id="s", timeout_ms=60_000)
        identity = {
            "session_id": "s",
            "target": "127.0.0.1",
            "username": "tester",
            "type": "interactive",
            "mode": "normal",
        }
        assert opened == {"success": True, **identity, "created_at": opened["created_at"]}
        assert await in_session(agent, "seq 3; false") == {
            "success": True,
            "session_id": "s",
            "command": "seq 3; false",
            "session_mode": "normal",
            "output": "1\n2\n3\n",
            "stderr": "",
            "exit_code": 1,
        }
        listed = await agent.ok("list_sessions")
        assert listed["total_sessions"] == 1
        assert listed["sessions"][0].items() >= {**identity, "is_active": True, "command_count": 1}.items()
        assert listed["sessions"][0]["last_activity"] >= opened["created_at"]
        read = await agent.ok("get_session_output", session_id="s", lines=2, clear=True)
        assert (read["output"], read["lines_returned"], read["buffer_cleared"]) == ("2\n3\n", 2, True)
        assert (await agent.ok("get_session_output", session_id="s"))["lines_returned"] == 0
        assert await agent.ok("close_session", session_id="s") == {"success": True, "session_id": "s"}
        assert (await agent.ok("background_session", raw=True))["mode"] == "raw"
        assert await agent.ok("close_all_sessions") == {"success": True, "sessions_closed": 1}


@pytest.mark.parametrize("kind", ["wrapped"])
async def test_channels_carry_the_trace_and_never_the_same_session_id(server):
    Path(os.environ["APTL_STATE_DIR"], "trace-context.json").write_text('{"trace_id": "abc123"}')
    show, seen = "echo $APTL_SESSION_ID $APTL_RUN_ID $APTL_TRACE_ID", []
    for _ in range(2):  # the second stands for a restart
        async with agent_for(config_with(containers={"box": server.container()})) as agent:
            await agent.ok("interactive_session", session_id="s")
            seen.append((await in_session(agent, f"{show}; exit"))["output"].split())
            seen.append((await in_session(agent, show))["output"].split())
            output = (await agent.ok("run_command", command=show))["output"]
            assert output["stdout"].split() == [output["sessionId"], "abc123", "abc123"]
    assert seen[0] == ["s", "abc123", "abc123"]
    assert len({ids[0] for ids in seen}) == 4
    assert all(ids[0].startswith("s-") for ids in seen[1:])


@on_bash
async def test_mistakes_about_sessions_are_named(agent):
    for bad in ("../x", "a..b", "-a", "a b", "a\n", "x" * 129):
        assert "A session_id may have" in (await agent.fails("interactive_session", session_id=bad))["error"]
    assert "already open" in (await agent.fails("background_session", session_id="s"))["error"]
    assert "no session t" in (await in_session(agent, "true", session_id="t"))["error"]
    assert "NUL" in (await in_session(agent, "a\0b"))["error"]
    assert "4 MiB" in (await in_session(agent, "x" * 5_000_000))["error"]
    assert "No command is running" in (await agent.fails("session_input", session_id="s", text="x"))["error"]
    await agent.ok("close_session", session_id="s")
    assert "as it was closed" in (await in_session(agent, "true"))["error"]


@on_bash
async def test_a_session_expires_only_when_idle_and_then_says_why(agent, gate):
    await agent.ok("background_session", session_id="busy", timeout_ms=500)
    await in_session(agent, gate.wait, session_id="busy")
    await agent.ok("interactive_session", session_id="idle", timeout_ms=700)
    while "idle" in (ids := [one["session_id"] for one in (await agent.ok("list_sessions"))["sessions"]]):
        await asyncio.sleep(0.05)
    assert "busy" in ids
    assert "idle for 700 ms" in (await in_session(agent, "true", session_id="idle"))["error"]


async def test_background_commands_queue_and_report_their_codes(agent, gate):
    await agent.ok("background_session", session_id="b")
    for command in (f"echo ready; {gate.wait}; echo one", "echo no >&2; (exit 2)"):
        queued = await in_session(agent, command, session_id="b")
        assert (queued["success"], queued["exit_code"], queued["queued"]) == (True, None, True)
    seen = await agent.ok("get_session_output", session_id="b", wait_for="ready")
    assert (seen["found"], seen["running"], seen["queued"], seen["finished"]) == (True, True, 1, [])
    assert not (await agent.ok("get_session_output", session_id="b", wait_for="one", timeout=20))["found"]
    gate.open()
    done = await agent.ok("get_session_output", session_id="b", wait=True)
    assert (done["output"], done["running"]) == ("ready\none\nno\n", False)
    assert [one["exit_code"] for one in done["finished"]] == [0, 2]
    assert (await agent.ok("read_output", output_id=done["finished"][1]["output_id"]))["output"] == "no\n"


async def test_keep_running_returns_the_output_so_far_and_leaves_the_job(agent, gate):
    reply = await in_session(
        agent, f"echo so far; {gate.wait}; echo rest; (exit 3)", timeout=500, keep_running=True
    )
    assert (reply["success"], reply["output"], reply["running"], reply["exit_code"]) == (
        True,
        "so far\n",
        True,
        None,
    )
    gate.open()
    done = await agent.ok("get_session_output", session_id="s", wait=True)
    assert (done["output"], done["finished"][0]["exit_code"]) == ("so far\nrest\n", 3)


@on_bash
async def test_a_call_answers_before_its_client_gives_up(server, gate):
    async with agent_for(config_with(containers={"box": server.container(max_wait=300)})) as agent:
        await agent.ok("interactive_session", session_id="s")
        command = f"{gate.wait}; echo z"
        replies = [await in_session(agent, command), await agent.ok("run_command", command=command)]
        gate.open()
        for reply in replies:
            assert reply["running"]
            while (read := await agent.ok("read_output", output_id=reply["output_id"], wait=True)).get(
                "running"
            ):
                pass
            assert (read["output"], read["exit_code"]) == ("z\n", 0)


@on_bash
async def test_a_long_call_sends_progress(agent, gate):
    async def on_progress(progress, total, message):
        messages.append(message)
        gate.open()

    messages = []
    await agent.client.call_tool("lab_run_command", {"command": gate.wait}, progress_callback=on_progress)
    assert "Still running" in messages[0]


async def test_a_timeout_is_an_error_that_holds_the_output(agent):
    reply = await agent.fails("run_command", command="echo so far; sleep 60", timeout=700)
    assert "timed out after 700 ms" in reply["error"]
    assert (reply["timed_out"], reply["output"]["stdout"], reply["output"]["code"]) == (
        True,
        "so far\n",
        None,
    )


async def test_what_is_printed_between_commands_is_labelled(agent, gate):
    await in_session(agent, f"(({gate.wait}; echo late; rm {gate.path}) &)".replace("((", "( ("))
    gate.open()
    await eventually(lambda: not gate.path.exists())
    reply = await in_session(agent, "echo now")
    assert (reply["output"], reply["late_output"]) == ("now\n", "late\n")


async def test_a_raw_call_knows_no_exit_code(agent):
    await agent.ok("background_session", session_id="r", raw=True)
    reply = await in_session(agent, "echo a; false", session_id="r")
    assert (reply["exit_code"], reply["session_mode"]) == (None, "raw")
    assert (await in_session(agent, "true", session_id="r", raw=False))["session_mode"] == "normal"


async def test_a_python_prompt_is_usable(agent):
    await in_session(agent, "/usr/bin/python3 -q", raw=True)
    assert (await agent.ok("get_session_output", session_id="s", wait_for=">>> "))["found"]
    assert (await in_session(agent, "6 * 7", raw=True))["output"].split() == ["42", ">>>"]
    assert "KeyboardInterrupt" in (await agent.ok("session_input", session_id="s", keys=["Ctrl-C"]))["output"]
    assert "42" in (await agent.ok("session_input", session_id="s", keys=["up", "enter"]))["output"]
    await agent.ok("session_input", session_id="s", keys=["ctrl+d"])
    assert (await in_session(agent, "echo $TERM"))["output"] == "dumb\n"


async def test_ctrl_c_ends_a_running_command_with_its_status(agent):
    await in_session(agent, "sh -c 'echo ready; exec sleep 60'", raw=True)
    await agent.ok("get_session_output", session_id="s", wait_for="ready")
    await agent.ok("session_input", session_id="s", keys=["^C"])
    assert (await agent.ok("get_session_output", session_id="s", wait=True))["finished"][0][
        "exit_code"
    ] == 130


@pytest.mark.parametrize("kind", ["bash", "wrapped"])
async def test_a_secret_reaches_its_prompt_and_nothing_else(server):
    calls = []
    async with agent_for(
        config_with(containers={"box": server.container()}), after_call=calls.append
    ) as agent:
        await agent.ok("interactive_session", session_id="s")
        prompt = await in_session(agent, "printf 'Password: '; read x </dev/tty; echo ${#x}", raw=True)
        assert (prompt["output"], prompt["running"]) == ("Password: ", True)
        answer = await agent.ok("session_input", session_id="s", text="hunter2", secret=True)
        assert (answer["output"], answer["exit_code"]) == ("7\n", 0)
        await agent.ok("get_session_output", session_id="s")
    assert len(calls) == 4
    assert "hunter2" not in repr(calls)


async def test_input_that_a_program_leaves_unread_never_runs(agent, gate):
    await in_session(agent, gate.wait, keep_running=True, timeout=50)
    await agent.ok("session_input", session_id="s", text="ran=yes\nran=again", timeout=50)
    gate.open()
    assert (await in_session(agent, 'echo "[$ran]"'))["output"] == "[]\n"


@on_bash
async def test_input_for_a_program_that_has_ended_unseen_is_refused(agent, gate):
    for tool, late in (
        ("session_input", {"text": "ran=yes"}),
        ("session_command", {"command": "ran=yes", "raw": True}),
    ):
        started = await in_session(agent, f"echo prompt; {gate.wait}; rm -f {gate.path}; echo bye", raw=True)
        gate.open()
        await agent.ok("read_output", output_id=started["output_id"], wait=True)
        refusal = await agent.fails(tool, session_id="s", **late)
        assert (refusal["output"], "Nothing was sent" in refusal["error"]) == ("bye\n", True)
    assert (await in_session(agent, 'echo "[$ran]"', raw=True))["output"] == "[]\n"


@on_bash
async def test_a_screen_survives_sequences_that_the_emulator_does_not_know(agent):
    await in_session(agent, r"printf '\033[?4m\033[1;2;3H漢字\rx'; read key", raw=True)
    assert (await agent.ok("get_session_output", session_id="s", wait_for="x", screen=True))[
        "screen"
    ] == "x漢字"


@on_bash
async def test_a_full_screen_program_is_read_as_its_screen(agent):
    draw = "echo old; tput clear; tput cup 2 4; printf corner; tput cup 0 0; printf title; read key"
    await in_session(agent, f"{draw}; tput cup 2 4; printf $key; read key", raw=True)
    seen = await agent.ok("get_session_output", session_id="s", wait_for="title", screen=True)
    assert seen["screen"] == "title\n\n    corner"
    assert (await agent.ok("session_input", session_id="s", text="B", screen=True))[
        "screen"
    ] == "title\n\n    Borner"
    assert "no key named" in (await agent.fails("session_input", session_id="s", keys=["ctrl-alt"]))["error"]


async def test_a_config_with_several_containers_serves_them_all(server_of):
    containers = {name: server_of(name).container() for name in ("zsh", "dash")}
    async with agent_for(config_with(containers=containers)) as agent:
        for name in containers:
            assert (
                name in (await agent.ok("run_command", command="echo $0", container=name))["output"]["stdout"]
            )
            await agent.ok("interactive_session", session_id=name, container=name)
            assert name in (await in_session(agent, "echo $SHELL", session_id=name))["output"]
        assert "container is required" in (await agent.fails("run_command", command="true"))["error"]


@on_bash
async def test_a_container_that_is_switched_off_says_so(server):
    async with agent_for(config_with(containers={"box": server.container(enabled=False)})) as agent:
        assert "containers.box.enabled" in (await agent.fails("run_command", command="true"))["error"]


@on_bash
@pytest.mark.parametrize("shown", [{}, {"screen": True}, {"lines": 1}], ids=["output", "screen", "lines"])
async def test_waiting_for_new_output_does_not_match_what_was_reported(agent, gate, shown):
    async def found(timeout=30_000):
        arguments = {"wait_for": "READY", "only_new": True, "timeout": timeout, **shown}
        return (await agent.ok("get_session_output", session_id="b", **arguments))["found"]

    await agent.ok("background_session", session_id="b")
    # The second match begins in output that has been returned, and ends in new output.
    command = f"printf 'READY REA'; {gate.wait}; printf DY; read line"
    await agent.ok("session_command", session_id="b", command=command)
    assert [await found(), await found(timeout=50)] == [True, False]
    gate.open()
    assert [await found(), await found(timeout=50)] == [True, False]
    assert (await agent.ok("get_session_output", session_id="b", wait_for="READY"))["found"]


@on_bash
async def test_a_wait_says_when_its_text_may_have_left_the_buffer(agent):
    await agent.ok("session_command", session_id="s", command="echo READY; seq 200000")
    reply = await agent.ok("get_session_output", session_id="s", wait_for="READY", wait=True, lines=1)
    assert not reply["found"]
    assert "were not searched" in reply["notes"][0]
