"""Starts the embedded lab, and builds ordinary configs that point at it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from aptl_mcp_common.config.models import Config

from .siem import siem_server
from .sshd import ssh_server

NO_SANDBOX = "The demo lab is no sandbox: its commands run on this machine, as the user who started it."
_LAB = {"name": "demo", "network_subnet": "127.0.0.1/32"}
_MACHINE = {
    "name": "demo-shell",
    "toolPrefix": "demo",
    "targetName": "the user's own machine (no sandbox)",
    "instructions": NO_SANDBOX,
}
_SIEM = {"name": "demo-siem", "toolPrefix": "siem", "targetName": "the demo SIEM"}
_QUERIES = {
    "list_alerts": {
        "description": "List the made-up alerts.",
        "url": "/alerts",
        "read_only": True,
        "arguments": {"min_level": {"type": "integer", "minimum": 0, "maximum": 15}},
        "params": {"min_level": "{min_level}"},
    },
    "get_alert": {
        "description": "Get one made-up alert.",
        "url": "/alerts/{id}",
        "read_only": True,
        "arguments": {"id": {"type": ["string", "integer"]}},
    },
}


@asynccontextmanager
async def embedded_lab() -> AsyncIterator[list[Config]]:
    """Run an SSH server and a SIEM for the duration of the block, and yield a config for each."""
    with TemporaryDirectory(prefix="aptl-mcp-lab-") as name:
        async with ssh_server(Path(name)) as container, siem_server(Path(name)) as api:
            # Skips load_config, so that the user's .env file cannot affect the lab.
            yield [
                Config.model_validate({"server": _MACHINE, "lab": _LAB, "containers": {"demo": container}}),
                Config.model_validate({"server": _SIEM, "lab": _LAB, "api": api, "queries": _QUERIES}),
            ]
