"""Validates every config, starts every server and lists its tools, and builds the wheel.

Given names, it checks only those servers. The project must be installed; `tox -e build` installs it first.
"""

import argparse
import asyncio
import os
import subprocess
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.server import Server

from aptl_mcp_common import ConfigError, create_mcp_server

PROJECT = Path(__file__).parent
START_SECONDS = 60


async def list_tools(server: Server[None] | StdioServerParameters) -> list[str]:
    async with asyncio.timeout(START_SECONDS), Client(server) as client:
        return [tool.name for tool in (await client.list_tools()).tools]


async def check_server(name: str) -> str | None:
    """Return what is wrong with a server, or None. Listing tools connects to nothing, so no lab is needed."""
    entry_point = PROJECT / "servers" / f"{name}.py"
    try:
        expected = await list_tools(create_mcp_server(PROJECT / "configs" / f"{name}.json"))
    except ConfigError as error:
        return str(error)
    if not entry_point.is_file():
        return f"{entry_point} is missing."
    try:
        listed = await list_tools(StdioServerParameters(command=sys.executable, args=[str(entry_point)]))
    except Exception as error:
        return f"{entry_point} did not start: {error!r}"
    if listed != expected:
        return f"{entry_point} lists {listed}, but its config has {expected}."
    print(f"{name}: {len(listed)} tools", flush=True)
    return None


async def check_servers(names: list[str]) -> list[str]:
    """Check as many servers at a time as there are cores, and return their problems."""
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def check(name: str) -> str | None:
        async with cores:
            problem = await check_server(name)
        return problem and f"{name}: {problem}"

    return [problem for problem in await asyncio.gather(*map(check, names)) if problem]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help="a server in configs/")
    parser.add_argument("--no-wheel", action="store_true", help="only check the servers")
    arguments = parser.parse_args()
    names = arguments.names or sorted(config.stem for config in PROJECT.glob("configs/*.json"))
    if problems := asyncio.run(check_servers(names)):
        sys.exit("\n".join(problems))
    if not (arguments.names or arguments.no_wheel):
        # `build` makes the wheel from a source archive, so stale files in build/ cannot get into it.
        sys.exit(subprocess.call([sys.executable, "-P", "-m", "build", "--quiet", str(PROJECT)]))


if __name__ == "__main__":
    main()
