"""Channels that are opened ahead of a call, and the private parts of asyncssh that they need."""

import asyncio
import socket
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.channels.base import Channel
from aptl_mcp_common.channels.ssh import connecting
from aptl_mcp_common.channels.ssh.internals import SteppedChannel
from aptl_mcp_common.concurrency.waiting import ChangeNotifier
from support.account import give_to_account
from support.jobs import eventually, running, unique_sleep
from support.slow_link import slow_link
from support.sshd import ssh_server

openssh = pytest.mark.parametrize("kind", ["bash"])


@pytest.fixture
def tally(server):
    """Return a file to which commands append, so that a test can count how often they ran."""
    return give_to_account(Path(tempfile.mkdtemp(dir=server.home))) / "tally"


@pytest.fixture
async def transport_to():
    transports = []
    yield lambda target: transports.append(target.transport()) or transports[-1]
    for transport in transports:
        await transport.close()


async def run(transport, command, **options):
    output = bytearray()
    channel = Channel(ChangeNotifier(), output.extend)
    await transport.start(channel, command, recording_id="test", **options)
    await channel.changes.wait_until(lambda: channel.closed)
    return output.decode()


async def ready_connection(transport):
    """Run a command, and return the pool's one connection once it has a ready channel and no other."""
    await run(transport, "true")
    (pooled,) = transport._pool._connections
    await eventually(lambda: pooled.ready and pooled.ready.done() and pooled.ready.result().is_open)
    return pooled


@openssh
@pytest.mark.parametrize("terminal", [False, True])
async def test_all_requests_are_sent_without_waiting_for_the_server(server, transport_to, terminal):
    transport = transport_to(server.target(columns=91, rows=17))
    await ready_connection(transport)
    output = bytearray()
    channel = Channel(ChangeNotifier(), output.extend)
    command = "stty size" if terminal else "echo 17 91"
    starting = transport.start(channel, command, recording_id="test", terminal=terminal)
    starting.send(None)  # runs it up to its first wait, and no further
    await channel.changes.wait_until(lambda: channel.closed, 30)
    starting.close()
    assert output.split() == [b"17", b"91"]


async def test_a_ready_channel_starts_no_program(transport_to):
    with ssh_server(settings=["LogLevel VERBOSE"]) as server:
        transport = transport_to(server.target())
        await ready_connection(transport)
        await transport.close()
        assert (server.folder / "log").read_text().count("Starting session") == 1


@openssh
async def test_variables_are_those_of_the_call_and_of_the_ssh_config(
    server, transport_to, tmp_path, monkeypatch
):
    (tmp_path / "config").write_text("SendEnv APTL_FORWARDED\n")
    transport = transport_to(server.target(ssh_config=tmp_path / "config"))
    await ready_connection(transport)
    monkeypatch.setenv("APTL_FORWARDED", "yes")
    assert await run(transport, "echo $APTL_SESSION_ID $APTL_FORWARDED") == "test yes\n"


@openssh
async def test_a_broken_connection_that_the_loop_has_not_noticed_fails_no_call(server, transport_to, tally):
    transport = transport_to(server.target())
    pooled = await ready_connection(transport)
    pooled.connection.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    await run(transport, f"echo ran >> {tally}")
    assert tally.read_text() == "ran\n"


@openssh
async def test_no_command_is_sent_while_a_keepalive_is_unanswered(server, transport_to, tally, monkeypatch):
    monkeypatch.setattr(connecting, "_KEEPALIVE_INTERVAL", 0.05)
    monkeypatch.setattr(connecting, "_MAX_MISSED_KEEPALIVES", 10_000)
    async with slow_link(server.port) as link:
        transport = transport_to(server.target(port=link.port))
        await ready_connection(transport)
        link.delay, sent = 3600, link.bytes_sent
        await eventually(lambda: link.bytes_sent > sent + 200)  # more than one keepalive
        call = asyncio.create_task(run(transport, f"echo ran >> {tally}"))
        await asyncio.sleep(0)
        link.delay = 0
        link.drop()
        await call
    assert tally.read_text() == "ran\n"


@openssh
async def test_a_command_whose_reply_is_lost_is_not_sent_again(server, transport_to, tally):
    async with slow_link(server.port) as link:
        transport = transport_to(server.target(port=link.port))
        await ready_connection(transport)
        link.delay, sent = 0.2, link.bytes_sent
        call = asyncio.create_task(run(transport, f"echo ran >> {tally}"))
        await eventually(lambda: link.bytes_sent > sent)
        link.delay = 3600
        await eventually(tally.exists)
        link.delay = 0
        link.drop()
        with pytest.raises(ToolError, match="may have started"):
            await call
        assert await run(transport, f"cat {tally}") == "ran\n"


@pytest.mark.parametrize("kind", ["ash"])
async def test_commands_that_overlap_on_dropbear_each_run_once(server, manager, tally):
    async def run_later(number):
        await asyncio.sleep(number * 0.02)  # so that some commands start just as others end
        return await manager.run(target, f"echo {number} | tee -a {tally}")

    async with slow_link(server.port, delay=0.025) as link:
        target = server.target(port=link.port)
        await manager.run(target, "true")
        results = await asyncio.gather(*map(run_later, range(12)))
    assert [result.stdout for result in results] == [f"{number}\n" for number in range(12)]
    assert sorted(map(int, tally.read_text().split())) == list(range(12))


async def test_an_sftp_probe_that_ends_late_on_dropbear_spoils_no_command(transport_to):
    def end_probe():
        for process in running(lingering):
            process.kill()
            process.wait(30)  # until it has been reaped

    lingering = unique_sleep()
    with tempfile.TemporaryDirectory() as folder:
        shell = give_to_account(Path(folder)) / "shell"
        shell.write_text(
            f'#!/bin/sh\ncase $2 in *sftp-server) exec {lingering} >&- 2>&-;; esac\nexec /bin/sh "$@"\n'
        )
        shell.chmod(0o755)
        with ssh_server("ash", login_shell=shell) as server:
            transport = transport_to(server.target())
            async with transport.open_files(fallback=nullcontext):
                await eventually(lambda: running(lingering))
            assert await run(transport, "echo ran", before_send=end_probe) == "ran\n"


@openssh
async def test_a_ready_channel_that_has_closed_is_not_used(server, transport_to, tally):
    transport = transport_to(server.target())
    ready = (await ready_connection(transport)).ready.result()
    ready.abort()
    await run(transport, f"echo ran >> {tally}")
    assert tally.read_text() == "ran\n"


@pytest.mark.parametrize("limit", [1, 2])
async def test_a_ready_channel_leaves_room_under_max_sessions(transport_to, limit):
    with ssh_server(settings=[f"MaxSessions {limit}"]) as server:
        transport = transport_to(server.target())
        if limit == 2:
            await transport.start(Channel(ChangeNotifier(), print), "read line", recording_id="test")
            async with transport._pool.connection() as connection, connection.start_sftp_client() as sftp:
                assert await sftp.isdir(".")
        assert [await run(transport, f"echo {n}") for n in range(4)] == [f"{n}\n" for n in range(4)]


async def test_a_refused_terminal_is_an_error_and_is_not_tried_again(manager):
    with ssh_server(settings=["PermitTTY no", "LogLevel VERBOSE"]) as server:
        with pytest.raises(ToolError, match="refused to start a shell: it gives no terminal"):
            await manager.open_session(server.target())
        assert (server.folder / "log").read_text().count("Starting session") == 1


@openssh
async def test_a_channel_that_nobody_waits_for_any_more_is_closed(server):
    async with await connecting.connect(server.target()) as connection:
        channel = SteppedChannel(connection, None, 1024)
        opening = asyncio.create_task(channel.open())
        await asyncio.sleep(0)
        opening.cancel()
        await asyncio.wait_for(channel.wait_closed(), 30)
        assert not connection.is_closed()
