import asyncio
import json
import math
from datetime import date

import pytest
from mcp import Client

from aptl_mcp_common import ConfigError, Tool, ToolError, create_mcp_server
from support.agent import agent_for, config_with
from support.shared_lab import recorded


def config(**server):
    """No test here calls a tool that would use this address."""
    return config_with(server=server, api={"baseUrl": "https://siem.invalid"})


def answering(outcome, name="try", **options):
    async def handler(arguments, context):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return Tool(name, "For a test.", handler, **options)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_reply_is_one_text_with_no_structured_content(mode):
    server = create_mcp_server(config(), tools=[answering({"who": "Zoë", "day": date(2030, 1, 2)})])
    async with Client(server, mode=mode) as client:
        result = await client.call_tool("lab_try", {})
        listed = (await client.list_tools()).tools

    assert [block.text for block in result.content] == ['{"success":true,"who":"Zoë","day":"2030-01-02"}']
    assert result.structured_content is None
    assert {tool.output_schema for tool in listed} == {None}


async def test_a_failure_carries_its_details():
    async with agent_for(config(), tools=[answering(ToolError("No.", status=404))]) as agent:
        assert await agent.fails("try") == {"success": False, "error": "No.", "status": 404}


@pytest.mark.parametrize("padding", [0, 2**18], ids=["small", "large"])
@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ([math.nan, math.inf, -math.inf, 1.5], ["NaN", "Infinity", "-Infinity", 1.5]),
        (object(), "[a value of type object, which JSON cannot hold]"),
        (b"\xff", "[a value of type bytes, which JSON cannot hold]"),
    ],
)
async def test_a_value_that_json_lacks_does_not_fail_the_call(value, sent, padding):
    async with agent_for(config(), tools=[answering({"a": value, "text": " " * padding})]) as agent:
        assert (await agent.ok("try"))["a"] == sent

    assert recorded()[0]["outcome"] == "ok"


async def test_a_reply_that_cannot_be_written_fails_only_a_call_that_changed_nothing():
    reply = {"a": []}
    reply["a"].append(reply)
    tools = [answering(reply, "change"), answering(reply, "read", read_only=True)]
    async with agent_for(config(), tools=[*tools, answering(ToolError("No.", **reply))]) as agent:
        assert (await agent.ok("change"))["notes"][0].startswith("The tool ran to its end, but its reply")
        assert "failed unexpectedly" in (await agent.fails("read"))["error"]
        assert (await agent.fails("try"))["error"].startswith("No. Its details failed unexpectedly")


async def test_an_unknown_tool_gets_the_nearest_name():
    async with agent_for(config(), tools=[answering({}, "search")]) as agent:
        assert (await agent.fails("serch"))["error"].endswith("Did you mean lab_search?")


@pytest.mark.parametrize(("server", "limit"), [({}, 30_000), ({"max_reply_chars": 2000}, 2000)])
@pytest.mark.parametrize("outcome", [{"text": "x" * 99_000}, ToolError("x" * 99_000)])
async def test_a_reply_keeps_to_the_configs_limit(server, limit, outcome):
    async with agent_for(config(**server), tools=[answering(outcome)]) as agent:
        (block,) = (await agent.client.call_tool("lab_try", {})).content

    assert limit - 300 < len(block.text) <= limit
    assert json.loads(block.text)["truncated"][0]["characters_omitted"] > 99_000 - limit


async def test_annotations_follow_from_the_tool():
    tools = [answering({}, "read", read_only=True, open_world=False), answering({}, "write")]
    async with agent_for(config(), tools=tools) as agent:
        listed = await agent.tools()

    def true_of(name):
        return {hint for hint, value in listed[name].annotations if value}

    assert true_of("read") == {"read_only_hint", "idempotent_hint"}
    assert true_of("write") == {"destructive_hint", "open_world_hint"}


async def test_progress_reaches_the_client():
    heard = asyncio.Queue()

    async def work(arguments, context):
        await context.progress("half way")
        return {}

    async def listen(progress, total, message):
        heard.put_nowait(message)

    async with agent_for(config(), tools=[Tool("work", "Works.", work)]) as agent:
        await agent.client.call_tool("lab_work", {}, progress_callback=listen)
        assert await heard.get() == "half way"


async def test_several_configs_share_one_server_and_each_text_of_instructions():
    configs = [config(toolPrefix=prefix, instructions="Be careful.") for prefix in ("one", "two")]
    async with Client(create_mcp_server(*configs, tools=[answering({})]), mode="legacy") as client:
        names = {tool.name for tool in (await client.list_tools()).tools}

        assert client.instructions.count("Be careful.") == 1
        assert "one_*, two_*: Be careful." in client.instructions
    assert {"one_api_call", "two_api_call", "one_try"} <= names


@pytest.mark.parametrize(
    ("tool", "reason"),
    [
        (answering({}, "api_call"), "already has one of that name"),
        (answering({}, "a.b"), "only letters, digits"),
        (answering({}, "x" * 53), "exceed 60 characters"),
        (answering({}, arguments={"oneOf": [{}, {}]}), "one plain object"),
    ],
)
def test_a_tool_that_clients_would_refuse_stops_the_start(tool, reason):
    with pytest.raises(ConfigError, match=f"cannot offer the tool lab_{tool.name}: .*{reason}"):
        create_mcp_server(config(), tools=[tool])
