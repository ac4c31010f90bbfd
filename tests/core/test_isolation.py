"""Heavy input gives the right result, and leaves the event loop. benchmarks/isolation.py times it."""

import asyncio
import gzip
import json
import re
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import anyio
import pytest
from pydantic import BaseModel, ConfigDict, Field

from aptl_mcp_common import HTTPClient, Limits, Runtime, Tool, ToolError, load_config
from aptl_mcp_common.concurrency.budgets import Budget
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.features.intel.knowledge.knowledge_base import KnowledgeBase
from aptl_mcp_common.http import connections
from aptl_mcp_common.http.connections import MAX_CONNECTIONS
from aptl_mcp_common.http.responses import RawResponse
from aptl_mcp_common.payloads.sizes import MAX_VALUES, count_values
from aptl_mcp_common.validation import arguments as validation
from aptl_mcp_common.validation.arguments import Arguments
from aptl_mcp_common.validation.patterns import linear_matcher, search
from support.agent import agent_for, config_with
from support.https import Answer, api_agent, https_service
from support.shared_lab import IDLE_API, recorded

WORDS = "^([A-Za-z0-9]+ ?)*$"
WORDS_WITH_LOOKAHEAD = "^(?!-)([A-Za-z0-9]+ ?)*$"
TITLE = "Suspicious outbound connection from the finance subnet (urgent)"
ALERTS = [{"id": number, "key": f"made-up-{number:08}", "text": "saw hunter2 é"} for number in range(6000)]


async def echo(arguments, context):
    return {"got": dict(arguments)}


def agent_whose_tool_takes(arguments):
    return agent_for(IDLE_API, tools=[Tool("try", "For a test.", echo, arguments=arguments)])


@pytest.fixture
def short_deadline(monkeypatch):
    monkeypatch.setattr(validation, "MAX_BACKTRACKING_SECONDS", 0.1)
    monkeypatch.setattr(validation, "MAX_CHECK_SECONDS", 0.1)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "pattern": WORDS}, TITLE),
        ({"type": "string", "pattern": WORDS}, f"{TITLE} é\ud800"),
        ({"type": "array", "items": {"pattern": WORDS}}, [TITLE]),
        ({"type": "object", "propertyNames": {"pattern": WORDS}}, {TITLE: 1}),
        ({"type": "object", "patternProperties": {WORDS: {}}, "additionalProperties": False}, {TITLE: 1}),
        ({"type": "object", "patternProperties": {WORDS: {"type": "string"}}}, {TITLE: 1, "a": 1}),
        ({"type": "array", "uniqueItems": True}, [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]),
    ],
)
def test_a_value_that_does_not_fit_is_refused_without_backtracking(schema, value):
    arguments = Arguments({"properties": {"a": schema}})

    assert arguments.is_quick({"a": value})
    with pytest.raises(ToolError, match=r"does not match|not allowed|not of type|non-unique"):
        arguments.parse({"a": value})


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\w+$",
        r"^[^\<\>]+$",
        r"\<",
        r"^[a&&b]+$",
        r"^[~~[]+$",
        r"^[+--]$",
        r"^a{,2}$",
        r"^a*+a$",
        r"(a)\1",
        r"\d\s",
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_patterns_mean_what_they_mean_in_python(pattern):
    for text in ("a", "aa", "é", "<", "a&b", "~[", ",", "٣\u00a0", ""):
        assert search(pattern, text) is bool(re.search(pattern, text)), text


async def test_many_items_are_checked_for_uniqueness():
    items = [{"n": number} for number in range(20_000)]
    async with agent_whose_tool_takes({"properties": {"a": {"type": "array", "uniqueItems": True}}}) as agent:
        assert (await agent.ok("try", a=[*items, 1, True]))["truncated"]
        assert "non-unique" in (await agent.fails("try", a=[*items, {"n": 7}]))["error"]


class CompiledPattern(BaseModel):
    title: Annotated[str, Field(pattern=re.compile(WORDS))]


class PythonEngine(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    title: Annotated[str, Field(pattern=WORDS_WITH_LOOKAHEAD)]


@pytest.mark.parametrize(
    "arguments", [{"properties": {"title": {"pattern": WORDS_WITH_LOOKAHEAD}}}, CompiledPattern, PythonEngine]
)
async def test_a_pattern_that_needs_backtracking_works_within_a_deadline(arguments, request):
    assert not linear_matcher(WORDS_WITH_LOOKAHEAD)
    async with agent_whose_tool_takes(arguments) as agent:
        assert (await agent.ok("try", title="two words"))["got"] == {"title": "two words"}
        assert "match" in (await agent.fails("try", title="-a"))["error"]
        request.getfixturevalue("short_deadline")
        assert "too long to check" in (await agent.fails("try", title=TITLE))["error"]


async def test_the_deadline_covers_an_argument_that_is_given_in_raw_params(short_deadline):
    title = {"type": "string", "pattern": WORDS_WITH_LOOKAHEAD}
    query = {"url": "/{title}", "arguments": {"title": title}, "passthrough": True}
    async with api_agent(queries={"find": query}) as (agent, service):
        assert "too long to check" in (await agent.fails("find", params={"title": TITLE}))["error"]

    assert not service.requests


async def test_json_in_a_string_has_a_limit_on_its_values():
    async with agent_whose_tool_takes({"properties": {"a": {"type": "array"}}}) as agent:
        assert "at most 100,000 values" in (await agent.fails("try", a=str([0] * (MAX_VALUES + 1))))["error"]


def test_separators_inside_strings_are_not_values():
    assert count_values(json.dumps(['\\",[{' * MAX_VALUES + "\\", 1, 2]).encode()) == 3


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize(
    "query",
    [
        {},
        {"response_type": "text"},
        {"shape": "[].{id: id, text: text}"},
        {"shape": "@", "paging": {"limit": 5}},
        {"error": "[0].text"},
    ],
    ids=str,
)
async def test_a_worker_gives_the_same_reply_as_the_event_loop(query, status, monkeypatch):
    body = json.dumps(ALERTS).encode()
    answer = Answer(gzip.compress(body[:9]) + gzip.compress(body[9:]), status, {"Content-Encoding": "gzip"})
    queries = {"find": {"url": "/a", "hide": ["key"], **query}}
    async with api_agent(answer, queries, auth={"type": "bearer", "token": "hunter2"}) as (agent, _):
        with monkeypatch.context() as patch:
            patch.setattr(RawResponse, "decoded", lambda self: pytest.fail("It was decoded on the loop."))
            from_worker = await agent.call("find")
        monkeypatch.setattr(RawResponse, "is_small", lambda self, hide: True)
        from_loop = await agent.call("find")

    assert bool(from_worker.pop("next_cursor", None)) is bool(from_loop.pop("next_cursor", None))
    assert from_worker == from_loop
    assert "saw [hidden]" in str(from_worker)
    assert "made-up" not in str(from_worker)
    assert [line["status"] for line in recorded()][-2:] == [status, status]


async def test_a_python_tool_gets_a_large_response_whole():
    Path("mine.py").write_text(
        "from aptl_mcp_common import Tool\n"
        "def tools(client):\n"
        "    async def run(arguments, context):\n"
        "        data = (await client.request('GET', '/')).data\n"
        "        return {'count': len(data), 'all': data}\n"
        "    return [Tool('count', 'For a test.', run)]\n"
    )
    async with https_service(ALERTS) as service:
        api = service.api | {"auth": {"type": "bearer", "token": "hunter2"}}
        async with agent_for(config_with(api=api, tools=["mine:tools"])) as agent:
            reply = await agent.ok("count")

    assert (reply["count"], reply["all"][0]["text"]) == (len(ALERTS), "saw [hidden] é")
    assert reply["truncated"][0]["items_kept"] == len(reply["all"])


@pytest.mark.parametrize(
    "arguments",
    [{"endpoint": "/" + "é" * 10**6}, {"params": {"a": [1] * 50_000}}, {"headers": {"a": "b" * 10**5}}],
    ids=["path", "params", "headers"],
)
async def test_a_request_that_no_service_would_take_is_refused_before_it_is_encoded(arguments):
    async with api_agent() as (agent, service):
        assert (
            "65,536 characters" in (await agent.fails("api_call", **{"endpoint": "/"} | arguments))["error"]
        )

    assert not service.requests


async def call_as(name, runtime, endpoint):
    answer = await runtime.dispatcher.call(
        "lab_api_call", {"endpoint": endpoint}, Caller(name, limits=Limits())
    )
    return json.loads(answer.text)


async def test_one_callers_slow_requests_leave_connections_for_the_others():
    all_taken, finish = asyncio.Event(), asyncio.Event()

    async def answer(request):
        if len(service.requests) == MAX_CONNECTIONS:
            all_taken.set()
        if request.path == "/slow":
            await finish.wait()
        return {}

    async with https_service(answer) as service, Runtime(config_with(api=service.api)) as runtime:
        slow = asyncio.gather(*(call_as("noisy", runtime, "/slow") for _ in range(3 * MAX_CONNECTIONS)))
        await all_taken.wait()
        assert (await call_as("quiet", runtime, "/fast"))["success"]
        finish.set()
        assert all(reply["success"] for reply in await slow)


async def test_a_caller_whose_responses_hold_too_much_memory_is_refused_alone(monkeypatch):
    budget = Budget(per_caller=1000, total=10_000, guaranteed=10)
    monkeypatch.setattr(connections, "_memory", budget)
    async with https_service("x" * 500) as service, Runtime(config_with(api=service.api)) as runtime:
        with budget.holding("noisy") as take:
            take(900)
            assert "Wait for other calls to end" in (await call_as("noisy", runtime, "/"))["error"]
            assert (await call_as("quiet", runtime, "/"))["success"]
        assert (await call_as("noisy", runtime, "/"))["success"]


async def test_a_knowledge_query_ends_with_its_call():
    base = KnowledgeBase(load_config(config_with(knowledge={"store": "empty.db"})).knowledge)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"

    def query(db):
        anyio.from_thread.run_sync(scope.cancel)
        return db.execute(endless).fetchone()

    with anyio.CancelScope() as scope:
        await base.run_query(query)

    assert scope.cancelled_caught


async def test_idle_connections_are_limited_across_services(monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.http.connections.MAX_IDLE_CONNECTIONS", 2)
    async with https_service() as service, AsyncExitStack() as stack:
        first, second, third = [
            await stack.enter_async_context(HTTPClient(service.url, ca_cert_path=service.ca_file))
            for _ in range(3)
        ]
        for client in (first, second, third, second, first):
            await client.request("GET", "/", read_only=True)

    assert [request.connection for request in service.requests] == [1, 2, 3, 2, 4]


async def test_fields_are_removed_from_a_response_of_medium_size_in_a_worker(monkeypatch):
    queries = {"find": {"url": "/a", "hide": ["key"], "shape": "[0]"}}
    async with api_agent(Answer(json.dumps(ALERTS[:2000]).encode()), queries) as (agent, _):
        monkeypatch.setattr(RawResponse, "decoded", lambda self: pytest.fail("It was decoded on the loop."))
        assert (await agent.ok("find"))["data"] == {"id": 0, "text": "saw hunter2 é"}


def test_thousands_of_unknown_arguments_are_refused_by_their_number():
    with pytest.raises(ToolError, match=r"There are 90,000 of them\. This tool takes: a\."):
        Arguments({"properties": {"a": {}}}).parse(dict.fromkeys(map(str, range(90_000)), 1))
