"""No shipped tool reads a response that is not an answer as "nothing found", or as "done"."""

from contextlib import asynccontextmanager
from uuid import UUID

import pytest

from support.agent import agent_for, config_with
from support.https import Answer, TokenIssuer, https_service

SERVERS = ["wazuh", "indexer", "network", "threatintel", "casemgmt", "soar", "cortex", "sbom"]
URLS = ["WAZUH_INDEXER", "WAZUH_API", "MISP", "THEHIVE", "SHUFFLE", "CORTEX", "MCP_API_BASE"]
CREDENTIALS = ["INDEXER_USERNAME", "INDEXER_PASSWORD", "API_USERNAME", "API_PASSWORD"]
CREDENTIALS += [f"{service}_API_KEY" for service in ("MISP", "THEHIVE", "SHUFFLE", "CORTEX")]
VALUES = {
    "filename": "a.xml",
    "kind": "tasks",
    "values": ["a"],
    "uuid": str(UUID(int=1)),
    "sbom_id": str(UUID(int=1)),
}
EMPTY_SEARCH = {"hits": {"total": {"value": 0}, "hits": []}}


@pytest.fixture
def answering(monkeypatch):
    @asynccontextmanager
    async def serve(server, answer):
        def respond(request):
            return {"data": {"token": "token-canary"}} if request.path == TokenIssuer.LOGIN else answer

        async with https_service(respond, tls=False) as service:
            for name in URLS:
                monkeypatch.setenv(f"{name}_URL", service.url)
            for name in CREDENTIALS:
                monkeypatch.setenv(name, "canary-value")
            async with agent_for(server) as agent:
                yield agent, service

    return serve


def needed_by(tool):
    schema = tool.input_schema
    in_words = [name for name, one in schema["properties"].items() if "Required." in str(one)]
    return {name: VALUES.get(name, "1") for name in [*schema.get("required", ()), *in_words]}


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(
    ("answer", "real_answer_of"),
    [
        (Answer(b""), {"update_case", "update_task"}),
        (Answer(b"", 204), {"update_case", "update_task"}),
        ("null", {"update_case", "update_task", "list_workflows", "search_workflows", "list_executions"}),
        ("<!DOCTYPE html><p>Sign in", set()),
        ("Service unavailable", set()),
        ('{"hits": {"hits": [', set()),
        ({}, set()),
        ({"response": {}, "data": {}, "hits": {}}, {"query"}),
    ],
    ids=["empty", "204", "null", "page", "text", "cut short", "no keys", "other keys"],
)
async def test_every_tool_fails(answering, server, answer, real_answer_of):
    async with answering(server, answer) as (agent, service):
        for name, tool in (await agent.tools()).items():
            service.requests.clear()
            reply = await agent.call(name, **needed_by(tool))

            assert service.requests, reply
            assert reply["success"] is (name in real_answer_of), (name, reply)


@pytest.mark.parametrize(
    ("answer", "succeeds"),
    [
        (Answer(b""), False),
        ({}, False),
        ("<html>", False),
        (Answer("uuid,value\n", 200, {"Content-Type": "text/csv"}), True),
    ],
)
async def test_a_raw_search_may_get_another_format_but_not_silence(answering, answer, succeeds):
    async with answering("threatintel", answer) as (agent, _):
        assert (await agent.call("search_iocs", body={"returnFormat": "csv"}))["success"] is succeeds


@pytest.mark.parametrize(
    "fault", [{"timed_out": True}, {"terminated_early": True}, {"_shards": {"total": 2, "failed": 1}}]
)
async def test_an_incomplete_search_never_says_that_a_record_does_not_exist(answering, fault):
    async with answering("wazuh", EMPTY_SEARCH | fault) as (agent, _):
        assert "results are missing" in (await agent.ok("query_alerts"))["warning"]
        error = (await agent.fails("get_alert", id="a"))["error"]

    assert "results are missing" in error
    assert "No record" not in error


@pytest.mark.parametrize(
    ("server", "tool", "answer"),
    [
        ("wazuh", "query_alerts", {"hits": {"total": {"value": 3}, "hits": []}}),
        ("casemgmt", "list_cases", Answer([], 200, {"X-Total": 3})),
        ("sbom", "list_projects", {"total": 3}),
        ("sbom", "list_vulnerabilities", {"total": 3, "data": None}),
    ],
)
async def test_matches_that_are_counted_but_not_sent_are_an_error(answering, server, tool, answer):
    async with answering(server, answer) as (agent, _):
        await agent.fails(tool)


@pytest.mark.parametrize("server", ["wazuh", "network", "threatintel", "casemgmt"])
async def test_every_time_range_is_refused_upside_down_and_one_day_is_a_range(answering, server):
    async with answering(server, EMPTY_SEARCH) as (agent, service):
        tools = [
            name for name, one in (await agent.tools()).items() if "until" in one.input_schema["properties"]
        ]
        for name in tools:
            for since, until in ("1h", "2h"), ("2025-01-02", "2025-01-01"), ("now", "yesterday"):
                assert "is later than until" in (await agent.fails(name, since=since, until=until))["error"]
        assert not service.requests
        for name in tools:
            await agent.call(name, since="2025-01-01T23:00", until="2025-01-01")

    searches = [one for one in service.requests if "-v5-" not in one.path]  # no match, so is it Wazuh 5?
    assert len(searches) == len(tools) > 0


async def test_ranges_are_found_in_any_config_by_their_names():
    params = {"a": "{min_size}", "b": "{max_size}", "c": "{seen_from|date}", "d": "{seen_to|date}"}
    params |= {"sender": "{from}", "recipient": "{to}"}
    arguments = {name: {} for name in ("min_size", "max_size", "seen_from", "seen_to", "from", "to")}
    query = {"url": "/", "arguments": arguments, "params": params}

    async with (
        https_service({}, tls=False) as service,
        agent_for(config_with(api={"baseUrl": service.url}, queries={"q": query})) as agent,
    ):
        assert "min_size is above" in (await agent.fails("q", min_size=2, max_size=1))["error"]
        assert "seen_from" in (await agent.fails("q", seen_from="1d", seen_to="9d"))["error"]
        await agent.ok("q", min_size=1, max_size=1, **{"from": 9, "to": 1})


@pytest.mark.parametrize(
    ("status", "next_step"),
    [(403, "trial licence"), (401, "check THEHIVE_API_KEY"), (500, "tell the operator")],
)
async def test_a_refusal_names_the_vendors_next_step_or_a_general_one(answering, status, next_step):
    async with answering("casemgmt", Answer({"message": "No"}, status)) as (agent, _):
        assert next_step in (await agent.fails("create_case", title="a", description="b"))["error"]
