"""The examples of docs/queries.md and docs/library.md, and Python tools."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, create_mcp_server
from support.agent import agent_for, config_with
from support.https import https_service, in_turn
from support.pages import examples


@pytest.fixture
async def tickets(monkeypatch):
    async with https_service() as service:
        for name, value in {"URL": service.url, "TOKEN": "canary-771", "CA_CERT": service.ca_file}.items():
            monkeypatch.setenv(f"TICKETS_{name}", value)
        yield service


async def test_the_query_sends_and_answers_what_the_page_says(tickets):
    config, sent, expected = map(json.loads, examples("queries.md", "json"))
    tickets.answer = {"matches": 2, "tickets": [{"id": 7, "fields": {"title": "Odd login"}}]}

    async with agent_for(config) as agent:
        reply = await agent.ok("search", since="2025-01-31", limit=1)

    assert (tickets.last.target, tickets.last.json) == ("/queues/soc/search?offset=0&count=1", sent)
    assert {
        key: reply[key] for key in reply.keys() - {"endpoint", "method", "status", "next_cursor"}
    } == expected


async def test_a_python_tool_beside_the_config_gets_the_servers_client_and_its_guards(tickets, tmp_path):
    config = json.loads(examples("queries.md", "json")[0]) | {"tools": ["ticket_tools:make"]}
    (tmp_path / "tickets.json").write_text(json.dumps(config))
    (tmp_path / "ticket_tools.py").write_text(examples("queries.md", "python")[0])
    tickets.answer = in_turn(
        {"id": 7, "share_key": "k"}, ["canary-771"], {"ok": False, "reason": "Locked"}, {"matches": 0}
    )

    async with agent_for(tmp_path / "tickets.json") as agent:
        assert await agent.ok("read", id=7) == {"success": True, "ticket": {"id": 7}, "notes": ["[hidden]"]}
        assert (await agent.fails("read", id=8))["error"] == "Locked."
        await agent.ok("search")

    assert [request.target for request in tickets.requests[:2]] == ["/tickets/7", "/tickets/7/notes"]
    assert tickets.connections == 1


@pytest.mark.parametrize(
    ("reference", "complaint"),
    [
        ("mine", "module:factory"),
        ("nowhere:make", "No module named 'nowhere'"),
        ("mine:mak", "Did you mean make?"),
        ("mine:make", "must return a list of Tool"),
        ("mine:broken", "ZeroDivisionError"),
    ],
)
def test_a_factory_that_cannot_be_used_is_named(reference, complaint):
    Path("mine.py").write_text("def make(client): return [1]\ndef broken(client): 1 / 0\n")

    with pytest.raises(ConfigError, match=re.escape(complaint)):
        create_mcp_server(config_with(api={"baseUrl": "https://lab.invalid"}, tools=[reference]))


@pytest.mark.parametrize("reply", ["{'by_thing': {object(): 3}}", "None"])
async def test_a_python_tool_that_did_its_work_succeeds_though_its_reply_cannot_be_sent(reply):
    Path("odd.py").write_text(
        "from aptl_mcp_common import Tool\n"
        f"async def run(arguments, context): return {reply}\n"
        "def make(client): return [Tool('change', 'Change it.', run)]\n"
    )
    Path("odd.json").write_text(
        json.dumps(config_with(api={"baseUrl": "https://a.invalid"}, tools=["odd.py:make"]))
    )

    async with agent_for("odd.json") as agent:
        assert (await agent.ok("change"))["notes"][0].startswith("The tool ran to its end")


async def test_the_library_example_runs_without_the_sdk(tickets):
    tickets.answer = {"matches": 2}
    script = examples("library.md", "python")[0] + "\nimport sys; assert 'mcp' not in sys.modules"

    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, stdout=-1, env=os.environ)

    assert ((await process.communicate())[0], process.returncode) == (b"200 {'matches': 2}\n", 0)
    assert (tickets.last.target, tickets.last.headers["authorization"]) == (
        "/tickets?open=true",
        "Bearer canary-771",
    )
