"""Output that is slow to handle arrives in smaller pieces, and none of it is lost."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from aptl_mcp_common.channels import output_shares
from aptl_mcp_common.channels.output_shares import MAX_BYTES, MIN_BYTES, OutputShare
from aptl_mcp_common.channels.ssh import session
from aptl_mcp_common.channels.ssh.internals import SteppedChannel
from aptl_mcp_common.concurrency.budgets import current_caller
from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.shell.output.escapes import EscapeFilter
from support.jobs import eventually
from support.slow_link import slow_link

on_bash = pytest.mark.parametrize("kind", ["bash"])


@on_bash
async def test_output_stays_whole_and_a_timeout_works_beside_a_flood(manager, server):
    flooding, counting = [await manager.open_session(server.target()) for _ in range(2)]
    await flooding.run("kept=1")
    flood, count = await asyncio.gather(
        flooding.run(r"yes $'\e[m\e[m\e[m'", timeout=0.5), counting.run("seq -f $'\\e[1m%g' 100000")
    )

    assert count.stdout == "".join(f"{number}\n" for number in range(1, 100_001))
    assert flood.timed_out
    assert (await flooding.run("echo $kept")).stdout == "1\n"


@on_bash
async def test_many_waits_all_find_a_text_in_the_middle_of_a_flood(agent):
    await agent.ok("background_session", session_id="b")
    command = "seq 50000; echo nee''dle; seq 50000"
    await agent.ok("session_command", session_id="b", command=command)
    texts = ["needle", "absent"] * 10
    replies = await asyncio.gather(
        *(agent.ok("get_session_output", session_id="b", wait_for=text, wait=True) for text in texts)
    )

    assert [reply["found"] for reply in replies] == [True, False] * 10


async def test_a_caller_divides_its_share_among_its_channels_and_busy_callers_divide_theirs(monkeypatch):
    monkeypatch.setattr(output_shares, "time", SimpleNamespace(thread_time=lambda: 0, monotonic=lambda: 0))
    monkeypatch.setattr(output_shares, "_last_busy", {})

    def flood(caller, seconds_per_byte=1e-7):
        current_caller.set(caller)
        share = OutputShare(0.1, per_byte=seconds_per_byte)
        share.handle(len, bytes(MAX_BYTES))
        return share

    shares = [flood("red") for _ in range(4)]
    assert [round(one.allowance, -4) for one in shares] == [1_000_000, 500_000, 330_000, 250_000]
    assert [round(flood(name).allowance, -4) for name in "abc"] == [1_000_000, 670_000, 500_000]
    assert (flood("a", 1e-12).allowance, flood("a", 1).allowance) == (
        pytest.approx(MAX_BYTES, abs=1),
        MIN_BYTES,
    )
    for share in shares * 2:
        share.close()
    monkeypatch.setattr(output_shares, "_last_busy", {})
    assert round(flood("red").allowance, -4) == 1_000_000


async def test_channels_that_print_together_take_turns_and_one_alone_never_waits():
    current_caller.set("turns")
    shares, turns = [OutputShare(1) for _ in range(3)], []
    for number in 0, 0, 1, 2:
        shares[number].take_turn(partial(turns.append, number))
    assert turns == [0, 0]
    await eventually(lambda: turns == [0, 0, 1, 2])


@pytest.mark.parametrize("kind", ["bash", "ash"])
async def test_a_flood_has_only_its_share_on_its_way(manager, server, monkeypatch):
    monkeypatch.setattr(session, "_SECONDS_PER_BYTE", 1e-6)
    windows, widen = [], SteppedChannel.widen_window
    monkeypatch.setattr(
        SteppedChannel, "widen_window", lambda *given: (windows.append(given[1]), widen(*given))
    )
    floods = [manager.start(server.target(), Job("yes", None), "flood") for _ in range(4)]
    await eventually(lambda: all(job.stdout.size > 200_000 for job in floods))
    assert 4 * max(windows[-20:]) * 1e-6 <= session.BACKLOG_SECONDS


@on_bash
async def test_output_that_waits_for_the_window_at_an_exit_is_not_lost(manager, server, monkeypatch):
    monkeypatch.setattr(session, "BACKLOG_SECONDS", 1e-9)
    async with slow_link(server.port) as link:
        await manager.run(target := server.target(port=link.port), "true")
        link.delay = 0.35
        result = await manager.run(target, "head -c 50000 /dev/zero")
        link.delay = 0
        await manager.close()
    assert (len(result.stdout), result.exit_code, result.notes) == (50_000, 0, ())


def test_escape_sequences_are_removed_wherever_a_read_ends():
    stream = b"a\x1b[m\x1b[1;31mb\x1b]0;title\x1b\\\x1b(Bc\x1b]0;title\x07\x1b[md"
    for cut in range(len(stream)):
        output = bytearray()
        escapes = EscapeFilter(output.extend, crlf=False)
        escapes.write(stream[:cut])
        escapes.write(stream[cut:])
        assert output == b"abcd"
