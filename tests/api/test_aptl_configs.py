"""APTL's own configs, with only their addresses moved to loopback."""

import json
import re
from base64 import b64encode
from pathlib import Path

import pytest

from aptl_mcp_common import load_config
from support.agent import agent_for
from support.https import TokenIssuer, api_agent, https_service
from support.outside import shared_file

NAMES = ["wazuh", "indexer", "network", "threatintel", "casemgmt", "soar"]


@pytest.mark.parametrize("name", NAMES)
async def test_each_config_loads_unchanged_and_the_shipped_one_has_all_its_tools_and_arguments(name):
    path = shared_file(f"aptl/configs/mcp-{name}.json")
    async with agent_for(path) as theirs, agent_for(name) as ours:
        their_tools, our_tools = await theirs.tools(), await ours.tools()

    assert theirs.prefix == ours.prefix
    assert list(their_tools) == list(json.loads(path.read_text())["queries"])
    for tool in their_tools:
        for schema in their_tools[tool].input_schema, our_tools[tool].input_schema:
            assert {"params", "body"} <= set(schema["properties"])
            assert "required" not in schema


@pytest.mark.parametrize("name", [*NAMES, "red", "reverse"])
async def test_each_config_of_lilrae_loads_unchanged(name):
    path = shared_file(f"aptl/lilrae-configs/mcp-{name}.json")
    async with agent_for(path) as agent:
        assert set(await agent.tools()) >= set(json.loads(path.read_text()).get("queries", ["run_command"]))


@pytest.mark.parametrize("release", ["configs", "lilrae-configs"])
@pytest.mark.parametrize("name", NAMES)
async def test_every_query_is_sent_as_written_and_answers_with_the_same_keys(name, release, monkeypatch):
    text = shared_file(f"aptl/{release}/mcp-{name}.json").read_text()
    for variable in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(variable, "user-1" if "USERNAME" in variable else "secret-1")
    basic = f"Basic {b64encode(b'user-1:secret-1').decode()}"
    issuer = TokenIssuer(basic)
    async with https_service(lambda one: issuer(one) if one.path == issuer.LOGIN else {"n": 1}) as service:
        file = Path("mcp/server/docker-lab-config.json")
        for folder in file.parent, Path("config/soc_certs"):
            folder.mkdir(parents=True)
        Path("config/soc_certs/lab-ca.pem").write_text(Path(service.ca_file).read_text())
        file.write_text(re.sub(r"https://localhost:(\d+|\$\{\w+\})", service.url, text))
        async with agent_for(load_config(file)) as agent:
            for tool, query in json.loads(file.read_text())["queries"].items():
                params = dict.fromkeys(re.findall(r"\{(\w+)\}", query["url"]), "x.xml")
                url = query["url"].format_map(params)

                reply = await agent.ok(tool, params=params)

                data = '{"n": 1}' if query.get("response_type") == "text" else {"n": 1}
                sent = service.last
                assert reply == {
                    "success": True,
                    "endpoint": url,
                    "method": query["method"],
                    "status": 200,
                    "data": data,
                }
                assert (sent.method, service.url + sent.path) == (query["method"], url)
                assert (sent.json if sent.body else None) == query.get("body")
                assert (
                    sent.headers["authorization"]
                    == {
                        "basic": basic,
                        "apikey": "secret-1" if name == "threatintel" else "Bearer secret-1",
                        "wazuh-jwt": "Bearer jwt.number-1.signed",
                    }[query["auth"]["type"]]
                )


async def test_a_config_without_queries_has_api_call_and_api_info():
    async with api_agent() as (agent, service):
        tools = await agent.tools()
        info = await agent.ok("api_info")
        await agent.ok(
            "api_call", endpoint="a", method="PATCH", params={"b": 1}, body={"c": 2}, headers={"D": "3"}
        )

    assert {name: tool.annotations.read_only_hint for name, tool in tools.items()} == {
        "api_call": False,
        "api_info": True,
    }
    assert list(info) == [
        "success",
        "target_name",
        "lab_name",
        "lab_network",
        "api_base_url",
        "available_queries",
    ]
    assert info["api_base_url"] == service.url
    sent = service.last
    assert (sent.method, sent.target, sent.json, sent.headers["d"]) == ("PATCH", "/a?b=1", {"c": 2}, "3")
