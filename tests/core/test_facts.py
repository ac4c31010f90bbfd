"""What a handler reports for the record, and the limited resources that a toolset declares."""

import asyncio

import pytest

from aptl_mcp_common import CallFacts, Limits, Runtime, Tool, ToolError
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.toolset import LimitedResource, SessionToolset, Toolset
from support.shared_lab import IDLE_API, recorded

pytestmark = pytest.mark.anyio


async def call_own_tool(handler):
    await Runtime(IDLE_API, tools=[Tool("work", "", handler)]).dispatcher.call("lab_work", {}, Caller())


def last_facts():
    call = recorded()[-1]
    return call["outcome"], call["session"], call["exit_code"], call["status"], call["error"]


def serve_as_the_api_block(monkeypatch, make_toolset):
    monkeypatch.setattr("aptl_mcp_common.api.tools.api_toolset", lambda config: make_toolset())


async def test_the_facts_that_a_handler_sets_are_recorded_before_its_reply_keys():
    async def handler(arguments, context):
        context.facts.session, context.facts.exit_code, context.facts.status = "s1", 0, 201
        return {"session_id": "other", "exit_code": 9, "status": 500}

    await call_own_tool(handler)

    assert last_facts() == ("ok", "s1", 0, 201, None)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"session_id": "s1", "exit_code": 3, "status": 200}, ("ok", "s1", 3, 200, None)),
        ({"output": {"code": 4}}, ("ok", None, 4, None, None)),
        ({"session_id": 7, "exit_code": True, "status": "open"}, ("ok", None, None, None, None)),
        ({"success": False, "error": "No.", "exit_code": 1}, ("failed", None, 1, None, "No.")),
        (ToolError("No.", exit_code=2, status=404), ("failed", None, 2, 404, "No.")),
    ],
)
async def test_a_users_tool_may_give_its_facts_as_reply_keys(reply, expected):
    async def handler(arguments, context):
        if isinstance(reply, Exception):
            raise reply
        return reply

    await call_own_tool(handler)

    assert last_facts() == expected


async def test_the_reply_keys_of_a_built_in_tool_are_only_data(monkeypatch):
    async def handler(arguments, context):
        return {"session_id": "from-an-alert", "exit_code": 3, "status": 200}

    serve_as_the_api_block(monkeypatch, lambda: Toolset([Tool("work", "", handler)]))
    await Runtime(IDLE_API).dispatcher.call("lab_work", {}, Caller())

    assert last_facts() == ("ok", None, None, None, None)


@pytest.mark.parametrize("already_ended", [False, True])
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (CallFacts(exit_code=5), ("ok", None, 5, None, None)),
        ({"exit_code": 6, "error": None}, ("ok", None, 6, None, None)),
        ({"error": "It was lost."}, ("failed", None, None, None, "It was lost.")),
        (None, ("failed", None, None, None, "Its end is unknown.")),
    ],
)
async def test_work_that_outlives_its_call_is_recorded_when_it_ends(result, expected, already_ended):
    end = asyncio.Future()

    def finish():
        return end.cancel() if result is None else end.set_result(result)

    async def handler(arguments, context):
        context.ends_later(end)
        if already_ended:
            finish()
        return {}

    await call_own_tool(handler)
    if not already_ended:
        assert last_facts()[0] == "running"
        finish()
        await asyncio.wait([end])

    assert last_facts() == expected


@pytest.mark.parametrize(("resources", "limit"), [({}, 2), ({"leases": 3}, 3)])
async def test_a_resource_is_limited_for_each_caller_across_toolsets(monkeypatch, resources, limit):
    def make_toolset():
        holders = []

        async def take(arguments, context):
            holders.append(context.caller)
            return {}

        async def look(arguments, context):
            return {}

        leases = LimitedResource(
            name="leases",
            default_limit=2,
            held_by=holders.count,
            acquired_by=["take"],
            refusal="Only {limit}.",
        )
        tools, ignore = [Tool("take", "", take), Tool("look", "", look)], lambda _: None
        return SessionToolset(tools, resource=leases, sessions=lambda _: [], release=ignore, recover=ignore)

    serve_as_the_api_block(monkeypatch, make_toolset)
    call = Runtime(IDLE_API, {**IDLE_API, "server": {"name": "two", "toolPrefix": "two"}}).dispatcher.call
    first, second = (Caller(name, limits=Limits(resources=resources)) for name in ("first", "second"))

    for tool in ["two_take", *["lab_take"] * (limit - 1)]:
        assert (await call(tool, {}, first)).success

    assert f"Only {limit}." in (await call("two_take", {}, first)).text
    assert (await call("lab_look", {}, first)).success
    assert (await call("lab_take", {}, second)).success
