"""Measures the resident memory of `aptl-mcp serve` with every shipped server, beside a bare SDK server.

Each is measured after a client has listed its tools. The last measurement also runs a command and sends a
request to the embedded lab, because the SSH and HTTP code is loaded on first use.
"""

import asyncio
import os
import statistics
import sys
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from mcp import Client, StdioServerParameters

from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.features.demo.lab import embedded_lab
from aptl_mcp_common.serving.mcp.client import text_of

RUNS = 3
BARE_SERVER = """
from mcp.server import MCPServer

server = MCPServer("bare")

@server.tool()
def echo(text: str) -> str:
    return text

server.run()
"""
SERVE_ALL = ["-m", "aptl_mcp_common", "serve", *shipped_configs()]

Call = tuple[str, dict[str, Any], str]
"""A tool, its arguments, and text whose presence in the reply shows that the call reached the lab."""

# The demo SIEM does not accept Wazuh's credentials, so a 401 shows that the second call reached it.
CALLS: list[Call] = [
    ("kali_run_command", {"command": "echo $((6 * 7))"}, '"stdout":"42'),
    ("wazuh_query_alerts", {}, '"status":401'),
]


async def measure(
    arguments: list[str], variables: dict[str, str], calls: Sequence[Call]
) -> tuple[int, float]:
    """Start a server and make the calls. Returns its number of tools and its resident megabytes."""
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=variables)) as client:
        (server,) = (child for child in psutil.Process().children() if child.cmdline()[1:] == arguments)
        tools = (await client.list_tools()).tools
        for tool, tool_arguments, expected in calls:
            if expected not in (reply := text_of(await client.call_tool(tool, tool_arguments))):
                sys.exit(f"{tool} answered {reply}")
        return len(tools), server.memory_info().rss / 1e6


async def main(state: str) -> None:
    async with embedded_lab() as (machine, siem):
        assert siem.api is not None
        variables = {
            "APTL_STATE_DIR": state,
            "RED_SSH_HOST": machine.container.container_ip,
            "RED_SSH_PORT": str(machine.container.ssh_port),
            "RED_SSH_USER": machine.container.ssh_user,
            "RED_SSH_KEY": str(machine.container.ssh_key),
            "WAZUH_INDEXER_URL": siem.api.base_url,
            "INDEXER_USERNAME": "nobody",
            "INDEXER_PASSWORD": os.urandom(8).hex(),
        }
        for label, arguments, calls in [
            ("A bare server of the SDK", ["-c", BARE_SERVER], []),
            ("All shipped servers", SERVE_ALL, []),
            ("The same, after SSH and HTTPS calls", SERVE_ALL, CALLS),
        ]:
            tools, sizes = zip(
                *[await measure(arguments, variables, calls) for _ in range(RUNS)], strict=True
            )
            print(f"{label:36} {tools[0]:4} tools {statistics.median(sizes):6.1f} MB", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(folder))
