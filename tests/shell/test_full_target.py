"""When a target has no channel left, each caller can still have a few, and the error names the limit."""

import asyncio

import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.channels.ssh import pool
from aptl_mcp_common.concurrency.budgets import current_caller
from aptl_mcp_common.shell import session as sessions
from aptl_mcp_common.shell.files.access import FileOperation


@pytest.fixture(autouse=True)
def room_for_nine(monkeypatch):
    monkeypatch.setattr(pool, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(pool, "MAX_DROPBEAR_CONNECTIONS", 9)
    monkeypatch.setattr(sessions, "_SECONDS_AT_LIMIT", 0.05)


@pytest.mark.parametrize("kind", ["bash", "ash"])
async def test_a_late_caller_gets_a_few_shells_and_its_files(manager, server):
    async def open_sessions(caller, count):
        current_caller.set(caller)
        return [await manager.open_session(server.target()) for _ in range(count)]

    async def list_home(files):
        await asyncio.sleep(0)

    limit = "has reached its limit of 9 SSH channels, past which each caller can have 4. Close a session"
    await open_sessions("early", 9)
    late = await open_sessions("late", 3)
    assert (await manager.run(server.target(), "echo fourth")).stdout == "fourth\n"
    operation = FileOperation(list_home, 30, None)
    operation.start(manager, server.target(), "late")
    await operation.job.result()
    await open_sessions("late", 1)
    for caller in "early", "late":
        with pytest.raises(ToolError, match=limit):
            await open_sessions(caller, 1)
        with pytest.raises(ToolError, match=f"never started: it timed out after 50 ms, as .* {limit}"):
            await manager.run(server.target(), "true", timeout=0.05)
    waiting = asyncio.ensure_future(manager.run(server.target(), "echo at last"))
    await late[0].close()
    assert (await waiting).stdout == "at last\n"
