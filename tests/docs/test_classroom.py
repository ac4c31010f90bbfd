"""Follows docs/classroom.md through its two weeks, with 30 students at work between its commands.

They have real MCP clients and a real sshd. The SIEM is a stand-in, which raises an alert when it is told to.
"""

import asyncio
import csv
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
from support.standins import KEY, Manager

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(600)]

OTHER_RED, OTHER_BLUE = range(5, 18), range(18, 31)
NOISE = 5
"""How many alerts of each week are not red's."""


class Indexer:
    """Answers a search of Wazuh 4's alerts with those of its period, as OpenSearch would."""

    def __init__(self):
        self.hits = []

    def alert(self, rule, address, line):
        now = datetime.now(UTC)
        alert = {"@timestamp": now.isoformat(), "timestamp": now.isoformat(), "agent": {"name": "web1"}}
        alert |= {"rule": {"id": rule, "level": 5, "description": f"Rule {rule}"}, "full_log": line}
        key, alert["data"] = f"alert-{len(self.hits)}", {"srcip": address}
        self.hits.append({"_id": key, "_source": alert, "sort": [now.timestamp() * 1000, key]})

    def __call__(self, request):
        if "alerts" not in request.path or "search_after" in request.json:
            return {"_shards": {"total": 1}, "hits": {"total": {"value": 0}, "hits": []}}
        since = re.search(r'"gte": "(.+?)"', json.dumps(request.json))
        start = datetime.fromisoformat(since[1]).timestamp() * 1000 if since else 0
        hits = [one for one in self.hits if one["sort"][0] >= start]
        return {"_shards": {"total": 1}, "hits": {"total": {"value": len(hits)}, "hits": hits}}


class Week:
    """One exercise: the page's server, and the students of the roster at work on it."""

    def __init__(self, indexer, authority):
        self.indexer, self.stack = indexer, AsyncExitStack()
        self.tls = httpx2.create_ssl_context()
        authority.configure_trust(self.tls)
        self.roster = rows_of("roster.csv")
        self.red, self.blue = (
            [row for row in self.roster if row["team"] == team] for team in ("red", "blue")
        )

    async def serve(self, command):
        process = await asyncio.create_subprocess_exec(*shlex.split(command.replace("\\\n", "")), stderr=PIPE)
        self.stack.push_async_callback(process.communicate)
        self.stack.callback(process.terminate)
        assert b"Serving" in (line := await process.stderr.readline()), line

    @asynccontextmanager
    async def client(self, name, headers=None):
        (entry,) = json.loads(Path("handouts", name, "claude-code.json").read_text())["mcpServers"].values()
        options = {
            "headers": headers or entry["headers"],
            "verify": self.tls,
            "trust_env": False,
            "timeout": 60,
        }
        async with (
            httpx2.AsyncClient(**options) as http,
            Client(streamable_http_client(entry["url"], http_client=http)) as client,
        ):
            yield client

    async def run(self, name, command):
        async with self.client(name) as client:
            kali = Agent(client, "kali")
            while (reply := await kali.call("run_command", command=command)).get("approval") == "pending":
                pass
        assert reply["output"]["code"] == 0, reply
        return reply

    async def play(self, marker, cites):
        """All of red run the same command, and each of blue cites the alerts that `cites` picks."""
        since, command = datetime.now(UTC).isoformat(), f"echo {marker} 192.0.2.20"
        free = [row for row in self.red if not row["approve"]]

        async def attack(row):
            await self.run(row["name"], command)
            self.indexer.alert("100", row["address"], command)

        async def defend(number, row):
            async with self.client(row["name"]) as client:
                alerts = (await Agent(client, "wazuh").ok("query_alerts", since=since, limit=50))["data"]
                of_red, noise = (
                    [one["_id"] for one in alerts if one["rule_id"] == n] for n in ("100", "200")
                )
                if cited := cites(number, of_red, noise):
                    await Agent(client, "exercise").ok("file_finding", alert_ids=cited)

        await asyncio.gather(*map(attack, free))
        for number in range(NOISE):
            self.indexer.alert("200", f"198.51.100.{number + 1}", "A scheduled scan")
        await asyncio.gather(*(defend(number, row) for number, row in enumerate(self.blue)))


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text(encoding="utf-8-sig").splitlines()))


def f1(precision, recall):
    return pytest.approx(2 * precision * recall / (precision + recall), abs=0.006)


async def test_the_page_takes_an_instructor_through_two_weeks(monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    indexer, authority, spare = Indexer(), trustme.CA(), set()
    while len(spare) < 16:
        spare.add(free_port())
    address, ports = f"127.0.0.1:{spare.pop()}", {n: spare.pop() for n in (1, 2, *OTHER_RED)}
    other_rows = [f"s{n:02},red,red,192.0.2.{100 + n},{ports[n]},\n" for n in OTHER_RED]
    other_rows += [f"s{n:02},blue,wazuh,,,\n" for n in OTHER_BLUE]
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path("chain.pem")
    certificate.private_key_pem.write_to_path("key.pem")
    async with AsyncExitStack() as stack:
        listening = [f"ListenAddress 127.0.0.1:{ports[n]}" for n in OTHER_RED]
        sshd = stack.enter_context(ssh_server(port=ports[1], settings=[*listening, "MaxStartups 30"]))
        siem = await stack.enter_async_context(https_service(indexer))
        manager = await stack.enter_async_context(https_service(Manager()))
        for source, name in (
            (sshd.key, "lab_key"),
            (siem.ca_file, "ca.pem"),
            (manager.ca_file, "manager-ca.pem"),
        ):
            shutil.copy(source, name)
        real = {
            "192.0.2.5": "127.0.0.1",
            "USER=kali": f"USER={sshd.user}",
            "kali@": f"{sshd.user}@",
            "2101": str(ports[1]),
            "2102": str(ports[2]),
            "https://siem.example": siem.url,
            "https://manager.example": manager.url,
            "your-other-password": KEY,
            "lab.example:8443": address,
            "0.0.0.0:8443": address,
        }
        steps = page("classroom.md").partition("\n## The roster")[0]
        text = re.sub("|".join(map(re.escape, real)), lambda found: real[found[0]], steps)
        weeks, request_id, held = [], "", None

        for language, title, content, _ in BLOCK.findall(text):
            if title:
                Path(title).write_text(content + "".join(other_rows) * (language == "csv"))
            elif language == "console":
                await run_console(content.replace("3fa85f64", request_id), monkeypatch)
                if "exercise new" in content:  # the stand-in's alerts take no time to come
                    file = Path(f"week-{len(weeks) + 1}.json")
                    file.write_text(json.dumps(json.loads(file.read_text()) | {"settle_seconds": 0}))
                if "1 failed: s02" in content:
                    late = stack.enter_context(ssh_server(port=ports[2]))
                    shutil.copyfile(sshd.home / ".ssh/authorized_keys", late.home / ".ssh/authorized_keys")
                if "approvals allow" in content:
                    assert (await held)["output"]["stdout"] == "Linux\n"
            elif not weeks:
                weeks.append(week := Week(indexer, authority))
                await stack.enter_async_context(week.stack)
                await week.serve(content)
                await week.play("marker-7f3a9c51", lambda number, of_red, noise: of_red[:number])
                held = asyncio.create_task(week.run("s02", "uname -s"))
                await eventually(waiting)
                request_id = waiting()[0]["id"]
            else:
                await week.stack.aclose()
                weeks.append(week := Week(indexer, authority))
                await stack.enter_async_context(week.stack)
                await week.serve(content)
                await week.play(
                    "marker-2b8e60d4", lambda number, of_red, noise: of_red + noise * (number % 2)
                )
                await check_who_may_call(week)

    check_grades(*weeks)


async def check_who_may_call(week):
    async with week.client("s01", bearer(Path("teacher.token").read_text().strip())) as client:
        assert (await Agent(client, "instructor").ok("debrief"))["totals"]["all"]["actions"] == 15
    async with week.client("s01") as client:  # who is now on blue, with last week's handout
        assert not [
            one.name for one in (await client.list_tools()).tools if re.search("kali|debrief", one.name)
        ]
    (entry,) = json.loads(Path("handouts/s02/claude-code.json").read_text())["mcpServers"].values()
    async with httpx2.AsyncClient(verify=week.tls, trust_env=False) as http:
        assert (await http.post(entry["url"], headers=entry["headers"], json={})).status_code == 401


def check_grades(first, second):
    # In week 1, 14 of red raised an alert, and blue's student n cited n of those. In week 2 all 15 did, and
    # every other student cited the noise too.
    expected = [
        {row["name"]: f1(1, n / 14) for n, row in enumerate(first.blue)},
        {row["name"]: f1(15 / (15 + NOISE * (n % 2)), 1) for n, row in enumerate(second.blue)},
    ]
    grades, term = rows_of("week-1.csv"), rows_of("term.csv")

    assert {row["caller"]: row["team"] for row in grades} == {
        row["name"]: row["team"] for row in first.roster
    }
    assert {row["caller"]: float(row["score"]) for row in grades if row["score"]} == expected[0]
    assert {row["caller"]: row["detected"] for row in grades if row["team"] == "red"} == {
        row["name"]: "0" if row["approve"] else "1" for row in first.red
    }
    assert {path.stem for path in Path("week-1").iterdir()} == {row["name"] for row in first.roster}
    assert "marker-7f3a9c51" in Path("week-1.html").read_text()
    assert len(term) == 31
    for column, scores in zip(list(term[0])[1:3], expected, strict=True):
        assert {row["caller"]: float(row[column]) for row in term if row[column]} == scores
