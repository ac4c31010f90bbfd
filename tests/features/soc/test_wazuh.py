import pytest

from aptl_mcp_common import CallContext, Runtime
from support.https import Answer
from support.soc import soc_agent, standing_in
from support.standins import Manager, done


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


def rules(*definitions):
    """Write a file of rules, each given as its id and perhaps its parents and its attributes."""

    def one_rule(number, parents=None, attributes=""):
        condition = f"<if_sid>{parents}</if_sid>" if parents else ""
        return f'<rule id="{number}" level="7" {attributes}>{condition}<match>x</match></rule>'

    return f'<group name="local,">{"".join(one_rule(*one) for one in definitions)}</group>'


@pytest.mark.parametrize(
    ("xml", "reason"),
    [
        (rules([5710]), "Rule 5710 is not in force, as 0095-sshd_rules.xml already has that id"),
        (rules([100]), "Rule 100 is not in force, as mine.xml already has that id"),
        (rules([101, 999]), "Rule 101 is not in force: (7617): Signature ID '999' was not found"),
        (rules([101, 999], [102, 101]), "Rule 102 is not in force"),
    ],
)
async def test_a_file_whose_rules_wazuh_ignores_is_an_error(writer, xml, reason):
    write, manager = writer
    await write(xml=rules([100]), filename="mine.xml")

    reply = await write(xml=xml)

    assert reason in reply["error"]
    assert f"filename={reply['filename']} and overwrite=true" in reply["error"]
    assert not any(manager.sessions.values())


@pytest.mark.parametrize(
    ("xml", "warning", "ignored"),
    [
        (rules([101, 5710], [102, 999]), "Rule 102 is not in force", [102]),
        (rules([101, "5710, 999"]), "Rule 101 loads, but not as written", None),
        (rules([101], [101]), "the later one in a.xml is not in force", None),
        (rules([100]), "the later one in mine.xml is not in force", None),
        (
            rules([5710], *([number, 999] for number in range(200, 230)), [101]),
            "more rules may be ignored",
            ...,
        ),
    ],
)
async def test_a_file_that_loads_only_in_part_is_partial(writer, xml, warning, ignored):
    write, _ = writer
    await write(xml=rules([100]), filename="mine.xml")

    reply = await write(xml=xml, filename="a.xml")

    assert (reply["success"], reply["partial"]) == (True, True)
    assert warning in reply["warning"]
    assert ignored in (reply.get("ignored_rules"), ...)


@pytest.mark.parametrize("xml", [rules([100, 5710]), rules([101]), rules([5710, None, 'overwrite="yes"'])])
async def test_a_rule_is_not_blamed_for_the_warnings_about_another_file(writer, xml):
    write, _ = writer
    await write(xml=rules([100, 999], [5710]), filename="mine.xml")

    reply = await write(xml=xml)

    assert (reply["success"], reply.get("warning")) == (True, None)


async def test_a_file_that_was_written_is_a_success_even_if_it_cannot_be_checked(writer, monkeypatch):
    write, manager = writer
    refusal = manager.refusal
    denied = Answer({"title": "Permission Denied"}, 403)
    monkeypatch.setattr(manager, "refusal", lambda one: denied if one.path == "/logtest" else refusal(one))

    assert "whether its rules load is not known" in (await write(xml=rule(1)))["warning"]


async def test_a_valid_configuration_warns_of_rules_that_are_ignored(monkeypatch):
    async with soc_agent("indexer", monkeypatch) as (agent, service):
        assert "warning" not in await agent.ok("validate_configuration")
        service.answer.files["mine.xml"] = rules([100, 999])

        assert "Rule '100' will be ignored" in (await agent.ok("validate_configuration"))["warning"]


@pytest.mark.parametrize(
    ("code", "advice"),
    [(1901, "active response is disabled"), (1017, "90 seconds"), (1000, "tell the operator")],
)
async def test_a_fault_of_the_manager_has_the_advice_for_its_own_cause(code, advice, monkeypatch):
    async with soc_agent("indexer", monkeypatch) as (agent, service):
        for tool, arguments in ("restart_manager", {}), ("create_rule", {"xml": rule(1)}):
            fault = {"title": "Wazuh Internal Error", "detail": "Its reason", "error": code}
            service.answer.next_answer = Answer(fault, 500)
            error = (await agent.fails(tool, **arguments))["error"]

            assert advice in error
            assert ("90 seconds" in error) is (code == 1017)


async def test_the_manager_itself_has_no_date_when_it_was_last_seen(monkeypatch):
    times = ["9999-12-31T23:59:59+00:00", "2025-01-31T09:30:00+00:00", None]
    async with soc_agent("wazuh", monkeypatch) as (agent, service):
        service.answer.next_answer = done(*({"id": "000", "lastKeepAlive": one} for one in times))
        agents = (await agent.ok("list_agents"))["data"]

    assert [one.get("last_seen") for one in agents] == [None, times[1], None]
