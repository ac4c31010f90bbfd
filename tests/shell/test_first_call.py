"""The shell tools tell an agent what to do next, and spare its context when it asks."""

import pytest

from aptl_mcp_common.shell.output.lines import last_states
from aptl_mcp_common.shell.tools import session_commands

BAR = r"echo start; for n in $(seq 5000); do printf '\r%d of 5000' $n; done; printf '\nend\r\n'"
DRAW = "tput clear; tput cup 2 4; printf corner; tput cup 0 0; printf title; read key"


@pytest.fixture
def kind():
    return "bash"


async def test_errors_name_the_next_step(agent):
    for tool, arguments, step in [
        ("session_command", {"session_id": "main", "command": "true"}, "interactive_session"),
        ("close_session", {"session_id": "main"}, "interactive_session"),
        ("session_input", {"session_id": "s", "text": "y"}, "session_command"),
        ("read_output", {"output_id": "out-1"}, "output_id of a recent reply"),
    ]:
        assert step in (await agent.fails(tool, **arguments))["error"]


async def test_a_command_behind_a_raw_program_answers_queued_and_runs_afterwards(agent, monkeypatch):
    monkeypatch.setattr(session_commands, "_BEHIND_RAW_WAIT_SECONDS", 0.05)
    await agent.ok("session_command", session_id="s", command="echo name?; read name", raw=True)
    reply = await agent.ok("session_command", session_id="s", command="echo hello $name")
    assert reply["queued"]
    assert "session_input" in reply["notes"][0]
    await agent.ok("session_input", session_id="s", text="you")
    assert (await agent.ok("read_output", output_id=reply["output_id"], wait=True))["output"] == "hello you\n"


async def test_a_short_timeout_that_runs_out_names_its_unit(agent):
    hint = "timeout is in milliseconds. For 60 seconds, pass 60000."
    short = {"session_id": "s", "timeout": 60}
    assert hint in (await agent.fails("run_command", command="sleep 60", timeout=60))["notes"]
    assert hint in (await agent.fails("session_command", command="sleep 60", **short))["notes"]
    running = await agent.ok("session_command", command="read key", keep_running=True, **short)
    assert hint in running["notes"]
    assert hint in (await agent.ok("get_session_output", wait=True, **short))["notes"]
    assert (
        hint
        in (await agent.ok("read_output", output_id=running["output_id"], wait=True, timeout=60))["notes"]
    )
    assert "notes" not in await agent.ok("get_session_output", **short)


async def test_a_full_screen_program_can_be_started_with_screen(agent):
    reply = await agent.ok("session_command", session_id="s", command=DRAW, screen=True)
    assert (reply["screen"], reply["output"], reply["running"]) == ("title\n\n    corner", "", True)
    await agent.ok("session_input", session_id="s", text="q")
    reply = await agent.ok("session_command", session_id="s", command=DRAW, raw=True)
    assert "Pass screen" in reply["notes"][0]


async def test_a_progress_bar_is_unchanged_until_its_last_state_is_asked_for(agent):
    last = "start\n5000 of 5000\nend\r\n"
    for tool, arguments in [
        ("run_command", {"command": BAR}),
        ("session_command", {"command": BAR, "session_id": "s"}),
        ("get_session_output", {"session_id": "s", "lines": 3}),
    ]:
        plain = await agent.ok(tool, **arguments)
        assert "\r4999 of 5000\r" in str(plain["output"]).replace("\\r", "\r")
        assert "Pass last_state" in plain["notes"][0]
        brief = await agent.ok(tool, **arguments, last_state=True)
        assert (brief["output"]["stdout"] if tool == "run_command" else brief["output"]) == last
        assert brief["notes"] == ["Lines redrawn with \\r show only their last state."]
        if "command" in arguments:
            assert "\r1 of" in (await agent.ok("read_output", output_id=brief["output_id"]))["output"]


@pytest.mark.parametrize(
    ("text", "last"),
    [("a\r\nb\r\n", "a\r\nb\r\n"), ("1%\r2%\r", "2%\r"), ("1%\r2%\r  \rok\n", "ok\n"), ("x\n\r1\r2", "x\n2")],
)
def test_the_last_state_of_a_line(text, last):
    assert last_states(text) == last


async def test_only_new_output_repeats_nothing_and_misses_nothing(agent):
    async def new(session):
        reply = await agent.ok("get_session_output", session_id=session, wait=True, only_new=True)
        return reply["output"], len(reply["finished"])

    await agent.ok("background_session", session_id="b")
    for word in ("one", "two"):
        await agent.ok("session_command", session_id="b", command=f"echo {word}")
        assert [await new("b"), await new("b")] == [(f"{word}\n", 1), ("", 0)]
    assert (await agent.ok("get_session_output", session_id="b"))["output"] == "one\ntwo\n"

    await agent.ok("session_command", session_id="s", command="echo returned")
    assert await new("s") == ("", 0)
    await agent.ok(
        "session_command", session_id="s", command="sleep 0.3; echo unseen", timeout=50, keep_running=True
    )
    await agent.ok("session_command", session_id="s", command="echo next")
    assert (await new("s"))[0].startswith("unseen\n")


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("run_command", {"command": "true", "timeout": "30s"}, "Milliseconds"),
        ("run_command", {"command": "true", "timeout": 0.5}, "Milliseconds"),
        ("write_file", {"path": "a", "content": "", "mode": 755}, '"755"'),
    ],
)
async def test_a_value_of_the_wrong_type_is_answered_with_its_unit_or_form(agent, tool, arguments, advice):
    assert advice in (await agent.fails(tool, **arguments))["error"]
