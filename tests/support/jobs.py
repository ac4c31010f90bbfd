"""Finds the processes that run on a loopback target, without using the product's own code."""

import asyncio
import secrets
from contextlib import suppress

import psutil


def unique_sleep():
    """Return a long `sleep` command that no other process runs."""
    return f"sleep 300.{secrets.randbelow(10**9):09}"


def running(command):
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        if (
            " ".join(process.info["cmdline"] or []) == command
            and process.info["status"] != psutil.STATUS_ZOMBIE
        ):
            found.append(process)
    return found


def end(command):
    for process in running(command):
        with suppress(psutil.NoSuchProcess):
            process.kill()


async def eventually(condition):
    """Poll until `condition` holds. Use it for changes in another process, which sends no event."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
