import asyncio
import json
import queue
import threading

import pytest

from aptl_mcp_common import Tool
from aptl_mcp_common.dispatch import hooks
from support.agent import agent_for, config_with

CONFIG = config_with(api={"baseUrl": "https://siem.invalid"})


async def echo(arguments, context):
    return arguments


ECHO = Tool("echo", "Echoes.", echo, arguments={"properties": {"n": {"type": "integer"}}})


async def test_the_hook_learns_of_successes_and_failures():
    calls = asyncio.Queue()
    async with agent_for(CONFIG, tools=[ECHO], after_call=calls.put) as agent:
        for given in 1, "one":
            reply = await agent.call("echo", n=given)
            call = await calls.get()

            assert (call.tool, call.caller, call.arguments) == ("lab_echo", "local", {"n": given})
            assert (call.success, json.loads(call.reply)) == (given == 1, reply)
            assert call.duration > 0


async def test_a_blocked_hook_delays_no_reply_and_keeps_the_order():
    release, seen = threading.Event(), queue.Queue()

    def hook(call):
        release.wait()
        seen.put(call.arguments["n"])

    async with agent_for(CONFIG, tools=[ECHO], after_call=hook) as agent:
        for number in range(5):
            await agent.ok("echo", n=number)
        release.set()

        assert [await asyncio.to_thread(seen.get) for _ in range(5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
async def test_a_failing_hook_is_logged_and_breaks_nothing(error, caplog):
    ran = asyncio.Queue()

    async def hook(call):
        ran.put_nowait(call)
        raise error

    async with agent_for(CONFIG, tools=[ECHO], after_call=hook) as agent:
        for _ in range(2):
            await agent.ok("echo")
            await ran.get()

    assert caplog.text.count("The hook failed after lab_echo.") == 2


async def test_a_hook_that_never_ends_piles_up_no_work(monkeypatch, caplog):
    monkeypatch.setattr(hooks, "MAX_PENDING", 2)

    async def hook(call):
        await asyncio.Event().wait()

    async with agent_for(CONFIG, tools=[ECHO], after_call=hook) as agent:
        for _ in range(3):
            await agent.ok("echo")

    assert caplog.text.count("skipped for a call to lab_echo") == 1


async def test_a_cancelled_call_reaches_the_hook_and_the_server_lives():
    started, calls = asyncio.Event(), asyncio.Queue()

    async def hang(arguments, context):
        started.set()
        await asyncio.Event().wait()

    async with agent_for(CONFIG, tools=[ECHO, Tool("hang", "Hangs.", hang)], after_call=calls.put) as agent:
        hanging = asyncio.create_task(agent.call("hang"))
        await started.wait()
        hanging.cancel()

        assert json.loads((await calls.get()).reply) == {"success": False, "error": "The call was cancelled."}
        assert (await agent.ok("echo", n=1))["n"] == 1
