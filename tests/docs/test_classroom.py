"""Follows docs/classroom.md from the roster to the debrief, with real students between its commands."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sysconfig
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from subprocess import PIPE

import httpx2
import pytest
import trustme
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.agent import Agent
from support.classroom import waiting
from support.https import https_service
from support.jobs import eventually
from support.pages import BLOCK, page, run_console
from support.shared_lab import bearer
from support.sshd import free_port, ssh_server

pytestmark = pytest.mark.anyio


class Indexer:
    """Answers a search for alerts with those that it was given, as OpenSearch would."""

    def __init__(self):
        self.hits = []

    def alert_on(self, command):
        now = datetime.now(UTC).isoformat()
        alert = {"timestamp": now, "rule": {"id": "100", "description": "A probe"}, "agent": {"name": "web1"}}
        alert |= {"data": {"srcip": "192.0.2.10"}, "full_log": command}
        self.hits.append({"_id": "a", "_source": alert, "sort": [1, "a"]})

    def __call__(self, request):
        hits = [] if "search_after" in request.json or "archives" in request.path else self.hits
        return {"_shards": {"total": 1}, "hits": {"total": {"value": len(hits)}, "hits": hits}}


@asynccontextmanager
async def server(command):
    process = await asyncio.create_subprocess_exec(*shlex.split(command.replace("\\\n", "")), stderr=PIPE)
    try:
        assert b"Serving" in (line := await process.stderr.readline()), line
        yield
    finally:
        process.terminate()
        await process.communicate()


@asynccontextmanager
async def agent(url, headers, prefix, authority):
    tls = httpx2.create_ssl_context()
    authority.configure_trust(tls)
    async with (
        httpx2.AsyncClient(headers=headers, verify=tls, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        yield Agent(client, prefix)


async def once_allowed(student, command):
    while (reply := await student.call("run_command", command=command)).get("approval") == "pending":
        pass
    return reply


def handout(name):
    (entry,) = json.loads(Path("handouts", name, "claude-code.json").read_text())["mcpServers"].values()
    return entry["url"], entry["headers"]


async def test_the_page_takes_an_instructor_from_a_roster_to_a_debrief(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    indexer, authority, address = Indexer(), trustme.CA(), f"127.0.0.1:{free_port()}"
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path("chain.pem")
    certificate.private_key_pem.write_to_path("key.pem")
    async with AsyncExitStack() as stack:
        first = stack.enter_context(ssh_server())
        second = stack.enter_context(ssh_server())
        shutil.copyfile(first.home / ".ssh/authorized_keys", second.home / ".ssh/authorized_keys")
        siem = await stack.enter_async_context(https_service(indexer))
        shutil.copy(first.key, "lab_key")
        shutil.copy(siem.ca_file, "ca.pem")
        real = {
            "192.0.2.5": "127.0.0.1",
            "USER=kali": f"USER={first.user}",
            "kali@": f"{first.user}@",
            "2101": str(first.port),
            "2102": str(second.port),
            "https://siem.example": siem.url,
            "lab.example:8443": address,
            "0.0.0.0:8443": address,
        }
        steps = page("classroom.md").partition("\n## The roster")[0]
        text = re.sub("|".join(map(re.escape, real)), lambda found: real[found[0]], steps)
        request_id = held = None

        for language, title, content, _ in BLOCK.findall(text):
            if title:
                Path(title).write_text(content)
            elif language == "console":
                await run_console(content.replace("3fa85f64", request_id or ""), monkeypatch)
                if "approvals allow" in content:
                    assert (await held)["output"]["stdout"] == "probe-of-web1-by-red-2\n"
            else:
                await stack.enter_async_context(server(content))
                red_1, red_2 = [
                    await stack.enter_async_context(agent(*handout(name), "kali", authority))
                    for name in ("red-1", "red-2")
                ]
                await red_1.ok("run_command", command="echo marker-7f3a9c51 192.0.2.20")
                indexer.alert_on("echo marker-7f3a9c51 192.0.2.20")
                held = asyncio.create_task(once_allowed(red_2, "echo probe-of-web1-by-red-2"))
                await eventually(waiting)
                request_id = waiting()[0]["id"]

        assert "marker-7f3a9c51" in Path("week-3.html").read_text()
        url, teacher = handout("red-1")[0], bearer(Path("teacher.token").read_text().strip())
        instructor = await stack.enter_async_context(agent(url, teacher, "instructor", authority))
        assert (await instructor.ok("debrief"))["totals"]["all"]["actions"] == 2
        (action,) = (await instructor.ok("debrief", part="actions", verdict="detected"))["actions"]
        assert action["caller"] == "red-1"
        assert not [name for name in await red_1.tools() if "debrief" in name]
