import pytest

from aptl_mcp_common import CallContext, Runtime
from support.soc import soc_agent, standing_in
from support.standins import Manager


def rule(number):
    return f'<group name="é,">\r\n<rule id="{number}" level="7"><match>{{xml}}</match></rule></group>'


@pytest.fixture(
    params=[("indexer", "create_rule"), ("wazuh", "create_detection_rule")], ids=lambda one: one[1]
)
async def writer(request, monkeypatch):
    server, tool = request.param
    async with soc_agent(server, monkeypatch) as (agent, service):
        yield lambda **arguments: agent.call(tool, **arguments), service.answer


async def test_each_rule_gets_a_file_of_its_own_and_they_load_in_order(writer):
    write, manager = writer

    first, second = await write(xml=rule(1)), await write(body=rule(2))

    assert sorted(manager.files.items()) == [(first["filename"], rule(1)), (second["filename"], rule(2))]
    assert manager.tokens.logins == 1


async def test_a_named_file_is_overwritten_only_when_asked(writer):
    write, manager = writer
    await write(xml=rule(1), filename="mine.xml")

    assert "already exists" in (await write(xml=rule(2), filename="mine.xml"))["error"]
    assert manager.files == {"mine.xml": rule(1)}
    await write(xml=rule(3), filename="mine.xml", overwrite=True)
    assert manager.files == {"mine.xml": rule(3)}
    await write(body=rule(4), params={"filename": "mine.xml", "overwrite": "true"})
    assert manager.files == {"mine.xml": rule(4)}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"xml": "<group"}, "XML syntax error"),
        ({"xml": "<if_sid>0</if_sid>", "filename": "new.xml", "overwrite": True}, "XML syntax error"),
        ({"xml": "<if_sid>0</if_sid>", "params": {"overwrite": "true"}}, "XML syntax error"),
        ({"xml": " "}, "Give the rules once"),
        ({"xml": rule(1), "body": rule(2)}, "Give the rules once"),
        ({"xml": rule(1), "filename": "../ossec.conf"}, "filename"),
    ],
)
async def test_a_bad_rule_or_name_is_an_error(writer, arguments, complaint):
    write, manager = writer

    assert complaint in (await write(**arguments))["error"]
    assert not manager.files


async def test_a_file_is_read_back_as_it_was_written(monkeypatch):
    async with soc_agent("indexer", monkeypatch) as (agent, _):
        name = {"filename": (await agent.ok("create_rule", xml=rule(1)))["filename"]}

        for arguments in name, {"params": name}:
            assert (await agent.ok("get_rule_file", **arguments))["data"] == rule(1)


async def test_a_callers_test_session_lasts_until_that_caller_starts_another(monkeypatch):
    async with standing_in(Manager, monkeypatch) as service, Runtime("indexer") as runtime:
        handler, sessions = runtime.catalog.entries["indexer_test_log"].tool.handler, service.answer.sessions

        async def token_for(caller, **token):
            return (await handler({"event": "a", **token}, CallContext(caller=caller)))["data"]["token"]

        first, others = await token_for("ann"), await token_for("bob")
        assert await token_for("ann", token=first) == first
        await token_for("ann", token="expired")
        second = await token_for("ann")

    assert [token for token, is_open in sessions.items() if is_open] == [others, second]
