"""Many channels, much output, and connections that break."""

import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.shell.output import storage
from support.agent import config_with
from support.jobs import end, eventually, running, unique_sleep
from support.sshd import ssh_server

on_bash = pytest.mark.parametrize("kind", ["bash"])


@pytest.mark.parametrize("kind", ["bash", "wrapped", "ash"])
async def test_sixty_commands_and_forty_sessions_at_once_cross_no_reply(manager, server):
    sessions = await asyncio.gather(*(manager.open_session(server.target()) for _ in range(40)))
    await asyncio.gather(*(session.run(f"n={n}") for n, session in enumerate(sessions)))
    results = await asyncio.gather(
        *(session.run("echo $n; (exit $n)") for session in sessions),
        *(manager.run(server.target(), f"sleep 0.2; echo {n}; exit {n}") for n in range(40, 100)),
    )
    assert [(one.stdout, one.exit_code) for one in results] == [(f"{n}\n", n) for n in range(100)]
    assert all(await asyncio.gather(*(session.close() for session in sessions)))


@pytest.mark.parametrize("limit", [1, 3])
async def test_a_server_that_allows_fewer_channels_gets_more_connections(manager, limit):
    with ssh_server(settings=[f"MaxSessions {limit}"]) as server:
        results = await asyncio.gather(*(manager.run(server.target(), f"echo {n}") for n in range(20)))
        results += [await manager.run(server.target(), f"echo {n}") for n in range(20, 30)]
        assert [one.stdout for one in results] == [f"{n}\n" for n in range(30)]


@pytest.mark.parametrize("kind", ["ash"])
async def test_a_channel_that_dropbear_closes_as_another_ends_is_opened_again(session):
    for _ in range(60):
        assert (await session.run("exit 3")).exit_code == 3


async def test_a_server_that_allows_no_shell_is_reported(manager):
    with ssh_server(settings=["MaxSessions 0"]) as server, pytest.raises(ToolError, match="refused to start"):
        await manager.run(server.target(), "true")


async def test_a_login_that_runs_something_else_is_no_success(manager):
    with ssh_server(settings=["ForceCommand echo go away"]) as server:
        with pytest.raises(ToolError, match=r"did not run the command.*go away"):
            await manager.run(server.target(), "true")
        with pytest.raises(ToolError, match=r"ended at once.*go away"):
            await manager.open_session(server.target())


@pytest.mark.parametrize("kind", ["bash", "wrapped", "ash"])
async def test_a_megabyte_of_command_arrives_whole(manager, server, session):
    command = "wc -c <<'END'\n" + "0123456789 'quoted' \\ é\n" * 40_000 + "END"
    for result in (await session.run(command), await manager.run(server.target(), command)):
        assert result.stdout.strip() == "1000000"


@on_bash
async def test_what_a_reply_leaves_out_can_be_paged_and_searched(agent):
    whole = "".join(f"é{n}\n" for n in range(1, 20_001))
    command = "seq -f é%g 20000"
    reply = await agent.ok("run_command", command=f"{command}; echo bad >&2")
    assert "truncated" not in reply
    assert reply["output"]["stderr"] == "bad\n"
    gap = reply["omitted"]["stdout"]
    head, tail = reply["output"]["stdout"].split(f"\n[… {gap['bytes']} bytes omitted …]\n")
    assert (head.encode(), tail.encode()) == (
        whole.encode()[: gap["offset"]],
        whole.encode()[gap["offset"] + gap["bytes"] :],
    )
    assert len(head) + len(tail) > 20_000
    pages, offset = [], 0
    while offset is not None:
        page = await agent.ok("read_output", output_id=reply["output_id"], offset=offset)
        pages.append(page["output"])
        offset = page["next_offset"]
    assert "".join(pages) == whole
    in_session = await agent.ok("session_command", session_id="s", command=command)
    lines, offset = [], 0
    while offset is not None:
        found = await agent.ok("read_output", output_id=in_session["output_id"], search="99", offset=offset)
        lines += [match["line"] for match in found["matches"]]
        offset = found["next_offset"]
    assert lines == [line for line in whole.splitlines() if "99" in line]


@on_bash
async def test_a_flood_keeps_its_start_and_its_end(agent, monkeypatch):
    monkeypatch.setattr(storage, "MAX_START_BYTES", 2**20)
    reply = await agent.ok(
        "session_command", session_id="s", command="echo start; head -c 5000000 /dev/zero; echo end"
    )
    assert reply["output"].startswith("start\n\0")
    assert reply["output"].endswith("\0end\n")
    found = await agent.ok("read_output", output_id=reply["output_id"], search="end")
    assert (found["total_bytes"], len(found["matches"])) == (5_000_010, 1)
    assert found["not_kept"] == {"offset": 2**20, "bytes": 5_000_010 - 2 * 2**20}


async def test_a_lost_connection_fails_its_calls_and_nothing_runs_twice(manager):
    sleep = unique_sleep()
    with ssh_server() as server:
        session = await manager.open_session(server.target())
        await session.run("cd /usr")
        command = f"echo ran >> ~/runs; {sleep}"
        calls = asyncio.gather(
            session.run(command),
            session.run("echo queued >> ~/runs"),
            manager.run(server.target(), command),
            return_exceptions=True,
        )
        await eventually(lambda: len(running(sleep)) == 2)
        await manager.run(server.target(), "true")  # its reply follows the news that the one-shot has started
        for process in psutil.Process(server.process.pid).children(recursive=True):
            if process.name().startswith("sshd"):
                process.kill()
        first, queued, one_shot = map(str, await calls)
        end(sleep)
        assert "was lost while the command ran" in first
        assert "was lost while the command ran" in one_shot
        assert "never started: the connection was lost" in queued
        assert (await session.run("pwd; cat ~/runs")).stdout == "/usr\nran\nran\n"
        await manager.close()


@on_bash
async def test_a_shell_that_died_between_commands_is_reported(session):
    psutil.Process(int((await session.run("gone=no; echo $$")).stdout)).kill()
    await eventually(lambda: not session.has_shell)
    result = await session.run('echo "[$gone]"')
    assert (result.stdout, result.state_lost) == ("[]\n", True)
    assert not (await session.run("true")).state_lost


@pytest.mark.parametrize("kind", ["bash", "wrapped"])
@pytest.mark.parametrize("leave", ["stdin", "terminate"])
async def test_a_server_that_is_left_ends_its_jobs_and_exits(server, tmp_path, leave):
    sleep = unique_sleep()
    (tmp_path / "config.json").write_text(json.dumps(config_with(containers={"box": server.container()})))
    command = [sys.executable, "-m", "aptl_mcp_common", "serve", tmp_path / "config.json"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:

        def send(method, number=None, **params):
            message = {"jsonrpc": "2.0", "method": method, "params": params} | (
                {"id": number} if number else {}
            )
            print(json.dumps(message), file=process.stdin, flush=True)

        send(
            "initialize",
            1,
            protocolVersion="2025-06-18",
            capabilities={},
            clientInfo={"name": "t", "version": "1"},
        )
        process.stdout.readline()
        send("notifications/initialized")
        send("tools/call", 2, name="lab_interactive_session", arguments={"session_id": "s"})
        process.stdout.readline()
        send("tools/call", 3, name="lab_session_command", arguments={"session_id": "s", "command": sleep})
        send("tools/call", 4, name="lab_run_command", arguments={"command": sleep})
        await eventually(lambda: len(running(sleep)) == 2)
        process.stdin.close() if leave == "stdin" else process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert not running(sleep)
