"""`console --project` reads the SIEM where the lab has put it."""

import pytest

from support.command import saved
from support.console import command
from support.https import https_service
from support.lilrae import SECRETS

pytestmark = pytest.mark.xdist_group("lilrae")


async def test_the_consoles_debrief_asks_the_labs_port(project):
    answer = {"hits": {"hits": []}, "_shards": {"total": 1, "successful": 1}}
    exercise = saved(
        {
            "name": "week",
            "red": {"callers": ["red-*"]},
            "blue": {"callers": ["blue-*"]},
            "start": "2026-01-01T10:00:00Z",
            "end": "2026-01-01T11:00:00Z",
        }
    )
    async with https_service(answer, name="localhost") as siem:
        ports = {"APTL_HP_WAZUH_INDEXER_9200": siem.url.rpartition(":")[2]}
        saved({"mcpServers": {"aptl-wazuh": {"env": ports}}}, project / ".mcp.json")
        saved("".join(f"{k}={v}\n" for k, v in SECRETS.items()).encode(), project / ".env")
        async with command("console", "wazuh", "--project", project, "--exercise", exercise) as client:
            await client.text("/debrief/download", format="json")

    assert any("/_search" in request.path for request in siem.requests)
