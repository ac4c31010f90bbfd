import asyncio
import json

from aptl_mcp_common import Runtime
from aptl_mcp_common.dispatch.callers import Caller
from support.agent import config_with
from support.sshd import ssh_server


async def test_a_client_that_comes_while_the_last_one_leaves_keeps_its_shell():
    with ssh_server() as box:
        runtime = Runtime(config_with(containers={"box": box.container()}))
        is_leaving = asyncio.Event()

        async def call(tool, **arguments):
            return json.loads((await runtime.dispatcher.call(f"lab_{tool}", arguments, Caller("local"))).text)

        async def come_and_go():
            async with runtime:
                await call("interactive_session", session_id="old")
                await call("session_command", session_id="old", command="trap '' TERM; sleep 60 &")
                is_leaving.set()

        first = asyncio.create_task(come_and_go())
        await is_leaving.wait()
        async with runtime:
            await call("interactive_session", session_id="new")
            await call("session_command", session_id="new", command="KEPT=yes")
            await first
            assert (await call("session_command", session_id="new", command="echo $KEPT"))[
                "output"
            ] == "yes\n"
