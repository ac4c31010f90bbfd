"""Runs commands from a process of their own, and kills that process as a crash would."""

import asyncio
import pickle
import sys
from contextlib import asynccontextmanager

from aptl_mcp_common.shell.processes.servers import running_folder

_PROGRAM = """
import asyncio, pickle, sys
from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.shell.manager import SSHConnectionManager

async def main(target, finished, running):
    manager = SSHConnectionManager()
    session = await manager.open_session(target)
    for command in finished:
        await asyncio.gather(manager.run(target, command), session.run(command))
    manager.start(target, Job(running, None), "test")
    session.submit(Job(running, None))
    print(flush=True)
    await asyncio.sleep(300)

asyncio.run(main(*pickle.load(sys.stdin.buffer)))
"""


@asynccontextmanager
async def server_that_crashes(target, finished, running):
    """Run each command both as a one-shot and in a session. The process is killed when the block ends."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", _PROGRAM, **pipes)
    try:
        process.stdin.write(pickle.dumps((target, finished, running)))
        process.stdin.close()
        assert await process.stdout.readline()
        yield
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def journals():
    return list(running_folder().glob("*.jsonl"))
