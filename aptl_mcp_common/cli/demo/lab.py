"""Starts the lab, and describes it in configs like any other."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...config.models import Config
from .siem import siem_server
from .sshd import ssh_server

NO_SANDBOX = "The demo lab is no sandbox: its commands run on this machine, as the user who started it."


@asynccontextmanager
async def embedded_lab() -> AsyncIterator[list[Config]]:
    """The configs of a machine and a SIEM, which last until the block ends."""
    with TemporaryDirectory(prefix="aptl-mcp-lab-") as name:
        folder = Path(name)
        async with ssh_server(folder) as container, siem_server(folder) as api:
            # Not through load_config, so that no .env of the user's has a say.
            yield [Config.model_validate(one) for one in (_machine(container), _siem(api))]


def _machine(container: dict[str, Any]) -> dict[str, Any]:
    return {
        "server": {
            "name": "demo-shell",
            "toolPrefix": "demo",
            "targetName": "the user's own machine (no sandbox)",
            "instructions": NO_SANDBOX,
        },
        "lab": {"name": "demo", "network_subnet": "127.0.0.1/32"},
        "containers": {"demo": container},
    }


def _siem(api: dict[str, Any]) -> dict[str, Any]:
    return {
        "server": {"name": "demo-siem", "toolPrefix": "siem", "targetName": "the demo SIEM"},
        "lab": {"name": "demo", "network_subnet": "127.0.0.1/32"},
        "api": api,
        "queries": {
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
        },
    }
