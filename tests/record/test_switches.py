import json

import pytest

from aptl_mcp_common import Tool
from aptl_mcp_common.record.excerpts import MAX_REPLY_CHARACTERS, TOO_MUCH_SECRET_INPUT, ReplyExcerpts
from support.agent import agent_for, config_with
from support.command import aptl
from support.shared_lab import IDLE_API, recorded
from support.sshd import ssh_server


@pytest.fixture(scope="module")
def shells():
    with ssh_server() as box:
        yield config_with(containers={"box": box.container()})


async def type_a_secret(agent):
    await agent.ok("interactive_session", session_id="s")
    await agent.ok("session_command", session_id="s", command='echo "?"; read x; echo "got $x"', raw=True)
    await agent.ok("session_input", session_id="s", text='can"ary', secret=True)
    return await agent.ok("session_command", session_id="s", command='echo "again $x"')


async def test_replies_are_kept_only_if_asked_for_and_are_bounded_and_redacted(monkeypatch):
    async def long(arguments, context):
        return {"token": "canary", "text": "start " + "x" * 15_000 + " end"}

    for value in ("", "true"):
        monkeypatch.setenv("APTL_RECORD_REPLIES", value)
        async with agent_for(IDLE_API, tools=[Tool("long", "Is long.", long)]) as agent:
            await agent.ok("long")
    without, kept = recorded()

    assert "reply" not in without
    assert kept["reply"].startswith('{"success":true,"token":"[hidden]","text":"start x')
    assert kept["reply"].endswith('x end"}')
    assert len(kept["reply"]) < MAX_REPLY_CHARACTERS + 100
    assert "start x" in aptl("audit").stdout


async def test_secret_input_stays_out_of_every_later_reply(shells, monkeypatch):
    monkeypatch.setenv("APTL_RECORD_REPLIES", "true")
    async with agent_for(shells) as agent:
        assert 'again can"ary' in (await type_a_secret(agent))["output"]

    assert "again [hidden]" in recorded()[-1]["reply"]
    assert "ary" not in json.dumps([(call["reply"], call["arguments"]) for call in recorded()])


async def test_a_caller_with_too_much_secret_input_loses_only_its_own_excerpts():
    excerpts = ReplyExcerpts()
    excerpts.note_concealed("red-1", {"text": "canary\n" * 5000}, {"text": "[hidden]"})

    assert await excerpts.excerpt("red-1", "canary") == TOO_MUCH_SECRET_INPUT
    assert await excerpts.excerpt("red-2", "canary") == "canary"


@pytest.mark.parametrize("is_on", [False, True])
async def test_secret_input_is_recorded_exactly_when_the_tool_says_so(shells, monkeypatch, is_on):
    monkeypatch.setenv("APTL_RECORD_SECRET_INPUT", str(is_on))
    async with agent_for(shells) as agent:
        tool = (await agent.tools())["session_input"]
        await type_a_secret(agent)

    assert recorded()[2]["arguments"]["text"] == ('can"ary' if is_on else "[hidden]")
    assert ("records all input" in tool.description) is is_on
    assert ("records all input" in tool.input_schema["properties"]["secret"]["description"]) is is_on
