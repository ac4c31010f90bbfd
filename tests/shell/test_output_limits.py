"""Stored output stays within its budgets, and a reply says what was not kept."""

import errno
import gc
import io
import subprocess
import sys
import tempfile
import weakref

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.concurrency.budgets import current_caller
from aptl_mcp_common.shell.output import capture, lines, storage
from aptl_mcp_common.shell.output.asciicast import Cast
from aptl_mcp_common.shell.output.capture import Capture
from aptl_mcp_common.shell.output.storage import BLOCK_BYTES, MIB, Storage
from aptl_mcp_common.shell.session import PersistentSession
from aptl_mcp_common.shell.tools import session_commands, state
from support.agent import agent_for, config_with


@pytest.fixture
def kind():
    return "bash"


@pytest.fixture
def stored(monkeypatch):
    """A storage that holds nothing of other tests."""
    monkeypatch.setattr(capture, "STORAGE", fresh := Storage())
    yield fresh
    for stream in [one for streams in fresh._streams.values() for one in streams]:
        fresh.release(stream)


def printed(caller, size, *, complete=True):
    token = current_caller.set(caller)
    output = Capture()
    current_caller.reset(token)
    output.write(caller.encode()[:1] * size)
    output.complete = complete
    return output


class SmallDisk(io.BytesIO):
    """A file that takes what still fits, and then fails, as on a real disk."""

    def __init__(self, size):
        super().__init__()
        self.size = size

    def write(self, data):
        if self.tell() >= self.size:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[: self.size - self.tell()])


@pytest.mark.parametrize("room", [0, 1000, BLOCK_BYTES + 1000])
async def test_a_full_temporary_folder_is_reported_and_every_call_ends(stored, agent, monkeypatch, room):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: SmallDisk(room))
    whole = "".join(f"{number}€\n" for number in range(1, 150_001)).encode()
    ran = await agent.ok("run_command", command="seq 150000 | sed 's/$/€/'")
    kept = room // BLOCK_BYTES * BLOCK_BYTES
    assert ran["not_kept"] == {"stdout": {"offset": kept, "bytes": len(whole) - MIB - kept}}
    assert "No space left on device" in ran["notes"][0]

    offset, pages = 0, []
    while offset is not None:
        pages.append(page := await agent.ok("read_output", output_id=ran["output_id"], offset=offset))
        offset = page["next_offset"]
    assert "".join(page["output"] for page in pages) == (whole[:kept] + whole[-MIB:]).decode(errors="replace")

    found = await agent.ok("read_output", output_id=ran["output_id"], search="149999")
    assert [match["line"] for match in found["matches"]] == ["149999€"]
    assert found["not_kept"] == ran["not_kept"]["stdout"]


async def test_short_output_is_whole_even_with_no_temporary_folder(stored, agent, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/proc/absent")
    ran = await agent.ok("run_command", command="seq 30000")
    found = await agent.ok("read_output", output_id=ran["output_id"], search="15000")
    assert (found["matches"][0]["line"], "not_kept" in found) == ("15000", False)


def test_paging_gets_past_a_character_whose_end_is_lost(stored, monkeypatch):
    monkeypatch.setattr(storage, "MAX_START_BYTES", BLOCK_BYTES)
    output = Capture()
    output.write("€".encode() * MIB)
    assert output.page(BLOCK_BYTES - 1, 100) == ("�", 1)


def test_all_output_and_recordings_share_one_descriptor(stored, server):
    gc.collect()
    before = psutil.Process().num_fds()
    outputs = [printed(f"caller{number % 50}", 79_000) for number in range(1200)]
    casts = [Cast("caller", "s", server.target()) for _ in range(20)]
    assert psutil.Process().num_fds() <= before + 1
    assert all(output.read(0, MIB) == b"c" * 79_000 for output in outputs)
    del outputs, casts
    assert (stored.disk.by_all, stored.memory.by_all) == (0, 0)
    assert psutil.Process().num_fds() <= before


def test_a_caller_at_its_limit_loses_its_own_oldest_output(stored):
    stored.disk.per_caller = 4 * MIB
    other, first, second = printed("other", 2 * MIB), printed("me", 2 * MIB), printed("me", MIB)
    latest = printed("me", 3 * MIB)
    assert [bool(one.lost) for one in (other, first, second, latest)] == [False, True, False, False]
    assert "your output reached its limit of 4 MiB" in first.loss_reason
    assert (other.read(0, 3 * MIB), latest.read(0, 3 * MIB)) == (b"o" * 2 * MIB, b"m" * 3 * MIB)


def test_a_program_that_exits_with_stored_output_prints_no_error():
    program = f"""from {capture.__name__} import Capture
class Holder: pass
kept = []
for _ in range(4):
    kept.append(holder := Holder())
    holder.circle, holder.output = holder, Capture()
    holder.output.write(bytes({MIB}))"""
    ended = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_output_that_a_call_waits_for_is_not_dropped(stored):
    stored.disk.per_caller = MIB
    awaited = printed("me", MIB)
    awaited.reserve(1)
    latest = printed("me", 3 * MIB)
    assert (bool(awaited.lost), bool(latest.lost)) == (False, True)


@pytest.mark.parametrize("complete", [True, False])
def test_at_the_limit_for_the_process_the_largest_holder_gives_way(stored, monkeypatch, complete):
    monkeypatch.setattr(storage, "MAX_START_BYTES", 2 * MIB)
    stored.disk.total = 8 * MIB
    modest = printed("modest", MIB)
    greedy = [printed("greedy", 4 * MIB, complete=complete) for _ in range(5)]
    late = printed("late", 2 * MIB)
    assert (bool(modest.lost), bool(late.lost)) == (False, False)
    assert stored.disk.by_all <= 8 * MIB
    assert all(one.read(4 * MIB - 3, 3) == b"ggg" for one in greedy)


@pytest.mark.parametrize("limit", ["per_caller", "total"])
def test_memory_is_limited_too(stored, limit):
    stored.disk.total = 0
    setattr(stored.memory, limit, 3 * MIB)
    outputs = [printed("me", MIB) for _ in range(10)]
    assert stored.memory.by_all == 3 * MIB
    assert [len(one.lost) for one in outputs] == [MIB] * 7 + [0] * 3


async def test_output_after_the_reply_counts_across_servers_and_is_freed_on_closing(stored, server):
    stored.disk.per_caller = 4 * MIB
    config = config_with(containers={"box": server.container()})
    async with agent_for(config) as first, agent_for(config) as second:
        for agent in (first, second):
            await agent.ok("background_session", session_id="s")
            for _ in range(2):
                await agent.ok("session_command", session_id="s", command="head -c 1500000 /dev/zero")
            await agent.ok("get_session_output", session_id="s", wait=True, lines=1)
        assert 2 * MIB < stored.disk.by_all <= 4 * MIB
        oldest = (await first.ok("get_session_output", session_id="s"))["finished"][0]["output_id"]
        assert "limit of 4 MiB" in (await first.ok("read_output", output_id=oldest))["notes"][0]
    assert stored.disk.by_all == 0


async def test_a_job_that_is_forgotten_frees_its_output(stored, agent, monkeypatch):
    monkeypatch.setattr(state, "MAX_JOBS", 1)
    first = await agent.ok("session_command", session_id="s", command="seq 30000")
    held = stored.disk.by_all
    await agent.ok("run_command", command="seq 30000")
    assert stored.disk.by_all == held > 0
    assert (
        "run the command again" in (await agent.fails("read_output", output_id=first["output_id"]))["error"]
    )


async def test_queued_commands_have_a_total_size(agent, monkeypatch):
    monkeypatch.setattr(session_commands, "MAX_WAITING_COMMAND_CHARACTERS", 100)
    await agent.ok("background_session", session_id="b")
    await agent.ok("session_command", session_id="b", command="read key #" + "x" * 60)
    assert "not queued" in (await agent.fails("session_command", session_id="b", command="#" * 60))["error"]


@given(st.lists(st.text("ab", max_size=30), max_size=30), st.text("ab", min_size=1, max_size=9))
async def test_a_search_finds_text_that_spans_slices(texts, wanted):
    output = Capture()
    output.write("\n".join(texts).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_SLICE_BYTES", 64)
        matches = await lines.find_lines(output, wanted.encode(), 0, 100)
    assert [match.line.decode() for match in matches] == [line for line in texts if wanted in line]


@pytest.mark.parametrize("command", ["true", "seq 30000", "sleep 60"])
async def test_a_closed_session_is_freed_though_its_output_is_stored(agent, monkeypatch, command):
    opened = weakref.WeakSet()
    monkeypatch.setattr(PersistentSession, "touch", lambda session: opened.add(session))
    await agent.ok("background_session", session_id="b")
    ran = await agent.ok("session_command", session_id="b", command=command)
    await agent.ok("session_command", session_id="s", command="seq 30000")
    assert len(opened) == 2

    await agent.ok("close_all_sessions")
    await agent.ok("run_command", command="true")  # the channels have closed by the end of this
    gc.collect()
    assert not opened
    assert "output" in await agent.ok("read_output", output_id=ran["output_id"])
