"""Drawing a screen is bounded, whatever a program prints."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.shell.output import emulator, screen
from aptl_mcp_common.shell.output.emulator import Emulator
from aptl_mcp_common.shell.output.screen import Screen
from support.agent import agent_for, config_with

COSTLY = [b"\x1b#8\x1b[2J", b"\x1bc", b"x\x1b[65535b", "\x1b[4hx\x9b65535b".encode()]
PIECES = ["é", "漢", "\r\n", "\x1b[2;3H", "\x1b[31m", "\x1b[K", "\x1b]0;title\x07", "\x1b[?1049h", "\x1b[3b"]


def drawn(*pieces):
    terminal = Emulator(20, 5)
    for piece in pieces:
        while piece:
            piece = piece[terminal.feed(piece) :]
    return terminal.text()


@given(st.lists(st.sampled_from(PIECES)), st.integers(0, 200))
def test_output_may_be_cut_anywhere(parts, cut):
    data = "".join(parts).encode()
    assert drawn(data[:cut], data[cut:]) == drawn(data)


def test_a_program_cannot_resize_the_screen():
    assert drawn(b"\x1b[8;9999;9999t" + b"x" * 25) == "x" * 20 + "\nxxxxx"


def test_feeding_makes_progress_and_stops_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(emulator, "SLICE_SECONDS", -1)
    assert 0 < Emulator(200, 50).feed(b"x" * 1000) <= 32


@pytest.mark.parametrize("sequence", COSTLY)
async def test_drawing_lets_others_run_and_ends_when_it_is_cancelled(sequence):
    terminal = Screen(200, 50)
    terminal.write(sequence * 15_000)
    drawing = asyncio.create_task(terminal.render(60))
    await asyncio.sleep(0)
    drawing.cancel()
    await asyncio.wait([drawing])
    behind = (await terminal.render(0)).bytes_behind
    await asyncio.sleep(0.02)
    assert 0 < behind == (await terminal.render(0)).bytes_behind < len(sequence) * 15_000


async def test_output_that_was_dropped_undrawn_is_counted():
    terminal = Screen(200, 50)
    terminal.write(b"x" * screen.MAX_PENDING_BYTES + b"\x1bcend")
    assert await terminal.render(60) == ("end", 0, 5)


async def test_a_screen_that_is_slow_to_draw_is_answered_within_max_wait_and_says_so(server_of):
    async with agent_for(config_with(containers={"box": server_of("bash").container(max_wait=300)})) as agent:
        await agent.ok("interactive_session", session_id="s")
        command = r"printf 'x\033[65535b%.0s' $(seq 25000); echo end; read key"
        await agent.ok("session_command", session_id="s", command=command, raw=True)
        while not (
            reply := await agent.ok("get_session_output", session_id="s", wait_for="end", screen=True)
        )["found"]:
            pass
        assert "bytes behind the output" in reply["notes"][0]


@pytest.mark.parametrize("kind", ["bash"])
async def test_an_instructor_sees_no_credential_of_the_target_in_a_command(manager, server):
    session = await manager.open_session(server.target(password="canary-4711"))
    await session.run(": canary-4711")
    assert session.mirror.last_command == ": [hidden]"
