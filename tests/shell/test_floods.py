"""Output that is slow to handle is read in smaller pieces, and none of it is lost."""

import asyncio
from types import SimpleNamespace

import pytest

from aptl_mcp_common.channels.ssh import read_size
from aptl_mcp_common.channels.ssh.connecting import connect
from aptl_mcp_common.channels.ssh.read_size import MIN_READ_BYTES, SECONDS_PER_READ, with_fitted_reads
from aptl_mcp_common.shell.output.escapes import EscapeFilter

LARGEST = 256 * 2**10
on_bash = pytest.mark.parametrize("kind", ["bash"])


@pytest.fixture
def smallest_reads(monkeypatch):
    """Make every read count as slow."""
    monkeypatch.setattr(read_size, "SECONDS_PER_READ", 1e-9)


def test_reads_shrink_while_they_are_slow_and_grow_again(monkeypatch):
    reader = SimpleNamespace(max_size=LARGEST)
    receive = with_fitted_reads(reader, lambda data: None)

    def size_after_read(seconds):
        monkeypatch.setattr(read_size, "time", SimpleNamespace(thread_time=iter([0, seconds]).__next__))
        receive(bytes(reader.max_size))
        return reader.max_size

    assert size_after_read(4 * SECONDS_PER_READ) == LARGEST // 4
    assert size_after_read(1) == MIN_READ_BYTES
    assert [size_after_read(0) // 2**10 for _ in range(5)] == [32, 64, 128, 256, 256]


@on_bash
async def test_a_real_connection_reads_less_at_a_time(server, smallest_reads):
    async with await connect(server.target()) as connection:
        await connection.run("true")
        sizes, receive = [], connection.data_received
        connection.data_received = lambda data: (sizes.append(len(data)), receive(data))
        assert len((await connection.run("head -c 2000000 /dev/zero")).stdout) == 2_000_000

    assert max(sizes) == MIN_READ_BYTES


@on_bash
async def test_output_stays_whole_and_a_timeout_works_beside_a_flood(manager, server, smallest_reads):
    flooding, counting = [await manager.open_session(server.target()) for _ in range(2)]
    flood, count = await asyncio.gather(
        flooding.run(r"kept=1; yes $'\e[m\e[m\e[m'", timeout=0.5), counting.run("seq -f $'\\e[1m%g' 100000")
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


def test_escape_sequences_are_removed_wherever_a_read_ends():
    stream = b"a\x1b[m\x1b[1;31mb\x1b]0;title\x1b\\\x1b(Bc\x1b]0;title\x07\x1b[md"
    for cut in range(len(stream)):
        output = bytearray()
        escapes = EscapeFilter(output.extend, crlf=False)
        escapes.write(stream[:cut])
        escapes.write(stream[cut:])
        assert output == b"abcd"
