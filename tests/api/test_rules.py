"""Shapes, failures inside a 2xx, hidden fields and named endpoints."""

import json

import pytest

from aptl_mcp_common import ConfigError, load_config
from support.agent import agent_for, config_with
from support.https import Answer, api_agent, https_service
from support.standins import refused


async def reply_to(answer, api=None, **query):
    async with api_agent(answer, {"q": {"url": "/", **query}}, **api or {}) as (agent, _):
        return await agent.call("q")


@pytest.mark.parametrize(
    ("shape", "data"),
    [
        (["{a: a, b: missing,", "zero: n, whole: inner}"], {"a": "Ä", "zero": 0, "whole": {"k": None}}),
        ("[lower(a), lower(missing), header('x-total')]", ["ä", "", "3"]),
        ("items(inner)", [["k", None]]),
        ("[iso(n), iso('1738281600'), iso(`1738281600000`)]", [None, *["2025-01-31T00:00:00.000Z"] * 2]),
    ],
)
async def test_a_shape_picks_from_the_reply(shape, data):
    answer = Answer({"a": "Ä", "n": 0, "inner": {"k": None}}, 200, {"X-Total": 3})

    assert (await reply_to(answer, shape=shape))["data"] == data


@pytest.mark.parametrize(
    "query",
    [{"shape": "length(a)"}, {"error": "b > `1`"}, {"paging": {}}],
    ids=lambda query: next(iter(query)),
)
async def test_a_reply_of_another_form_is_an_error_that_shows_it(query):
    reply = await reply_to({"a": 1, "b": "text"}, **query)

    assert (reply["success"], reply["data"]) == (False, {"a": 1, "b": "text"})
    assert "the config expects" in reply["error"]


TICKETS = {"items": [{"id": 1, "title": "A", "state": "open", "owner": None}, {"id": 2, "state": "open"}]}


@pytest.mark.parametrize(
    ("shape", "hint"),
    [
        ("items[*].{name: titel}", "titel, which is not there"),
        ("itmes[*].{id: id}", "Did you mean items?"),
        ("items[*].stat", "Did you mean state?"),
        ("items[?State == 'open']", "Did you mean state?"),
        ("items[*].{id: id, state: sttae}", "Did you mean state?"),
        ("{id: id}", "The fields there are items."),
    ],
)
@pytest.mark.parametrize("paging", [{}, {"paging": {}}])
async def test_a_shape_that_a_wrong_name_leaves_without_data_is_an_error(shape, hint, paging):
    assert hint in (await reply_to(TICKETS, shape=shape, **paging))["error"]


async def test_a_wrong_name_is_a_warning_if_the_request_wrote_something():
    written = await reply_to(TICKETS, shape="itmes", method="POST")

    assert (written["success"], "Did you mean items?" in written["warning"]) == (True, True)


@pytest.mark.parametrize(
    "shape",
    ["items[*].{id: id, due: due}", "items[?archived]", "items[*].owner", "note || `null`", "items[5].id"],
)
async def test_a_field_that_may_well_be_absent_is_no_mistake(shape):
    assert set(await reply_to(TICKETS, shape=shape)) == {"success", "endpoint", "method", "status", "data"}


@pytest.mark.parametrize(
    ("answer", "key", "reason"),
    [
        (
            {"hits": {}, "_shards": {"total": 3, "successful": 2, "failed": 0}},
            "warning",
            "Only 2 of 3 shards",
        ),
        ({"count": 1, "_shards": {"total": 3, "successful": 2}}, "warning", "Only 2 of 3 shards"),
        ({"took": 1, "responses": [{"hits": {}, "timed_out": True}]}, "warning", "timed out"),
        ({"result": "created", "_shards": {"total": 2, "successful": 1}}, "partial", None),
        (refused(1113, "XML syntax error"), "error", "XML syntax error"),
        (refused(1701, "No such agent") | {"error": 2}, "warning", "No such agent"),
        ({"success": False, "reason": "Workflow is invalid"}, "error", "Workflow is invalid"),
        ({"success": False}, "error", "No reason was given"),
        ({"success": False, "job": 7}, "error", None),
        ({"saved": False, "errors": "Invalid Tag."}, "error", "Invalid Tag"),
        ({"Attribute": [{"id": "1"}], "errors": {"attribute_1": ["Bad value"]}}, "warning", "Bad value"),
    ],
)
async def test_the_faults_of_known_services_need_no_rule(answer, key, reason):
    async with api_agent(answer) as (agent, _):
        replies = [await agent.call("api_call", endpoint="/"), await reply_to(answer)]

    for reply in replies:
        assert reason in reply[key] if reason else key not in reply


async def test_the_rules_of_a_query_and_of_its_endpoint_both_apply():
    rules = {"api": {"error": "general", "partial": "slow && 'Too slow'"}, "error": "own"}

    assert (await reply_to({"general": "G", "own": ["A", None, ["B.", "A"]]}, **rules))["error"] == "A. B."
    assert (await reply_to({"general": {"code": 1}, "own": []}, **rules))["error"] == '{"code":1}.'
    assert (await reply_to({"slow": True}, **rules))["warning"] == "Too slow."
    assert "partial" not in await reply_to({"slow": False, "general": ""}, **rules)


@pytest.mark.parametrize(
    "query",
    [{"shape": "{renamed: said}"}, {"error": "said"}, {"partial": "said"}, {"shape": "[said]", "paging": {}}],
)
async def test_no_rule_leaks_a_secret(query):
    reply = await reply_to(
        {"said": "canary-771"}, {"auth": {"type": "bearer", "token": "canary-771"}}, **query
    )

    assert "[hidden]" in str(reply)
    assert "canary" not in str(reply)


async def test_a_failure_shows_the_whole_reply_only_if_a_success_would():
    answer = {"why": "No", "bulk": 1}

    assert (await reply_to(answer, error="why"))["data"] == answer
    assert await reply_to(answer, error="why", shape="why") == {
        "success": False,
        "error": "No.",
        "status": 200,
    }


async def test_a_password_that_is_also_a_key_does_not_break_the_shape():
    reply = await reply_to({"wazuh": 1}, {"auth": {"type": "bearer", "token": "wazuh"}}, shape="wazuh")

    assert reply["data"] == 1


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("kind", ["json", "text"])
@pytest.mark.parametrize(
    "body",
    [
        {"kept": [{"pass": "canary-771", "deeper": {"message": "sent canary-771"}}]},
        {"message": "kept: canary-771", "pass": "canary-771"},
        [{"kept": "its parent's is canary-771."}, {"pass": "canary-771"}],
        {"kept": str({"Pass": "canary-771"})},
        {"kept": json.dumps({"inner": json.dumps({"pass": "canary-771"})})},
        {"kept": "https://lab.invalid/?pass=canary-771&a=1"},
        '{"kept": "an "unescaped" text", "pass": "canary-771"}',
    ],
)
async def test_a_hidden_field_is_removed_at_any_depth(body, kind, status):
    reply = str(await reply_to(Answer(body, status), hide=["pass"], response_type=kind))

    assert "kept" in reply
    assert "canary" not in reply


async def test_a_named_endpoint_has_its_own_url_auth_and_tls_and_inherits_nothing():
    async with https_service() as first, https_service() as second:
        config = config_with(
            api={
                **first.api,
                "auth": {"type": "bearer", "token": "first-token"},
                "default_headers": {"A": "1"},
            },
            endpoints={
                "two": {**second.api, "baseUrl": f"{second.url}/v2/"},
                "later": {"baseUrl": "${NOT_SET}"},
            },
            queries={"q": {"url": "/x", "endpoint": "two"}, "r": {"url": "/x", "endpoint": "later"}},
        )
        async with agent_for(config) as agent:
            assert (await agent.ok("q"))["endpoint"] == f"{second.url}/v2/x"
            assert "NOT_SET" in (await agent.fails("r"))["error"]

    assert not first.requests
    assert not {"authorization", "a"} & set(second.last.headers)


@pytest.mark.parametrize(
    ("query", "other", "reason"),
    [
        ({"parent": "tickt"}, {}, "is not a query. Did you mean ticket"),
        ({"parent": "ticket"}, {"read_only": False}, "must be read_only"),
        ({"parent": "ticket"}, {"url": "/{id}", "arguments": {"id": {"type": "string"}}}, "its parent: id"),
        ({"headers": {"X-Kind": "fixed"}}, {}, "default_headers"),
    ],
)
def test_a_parent_or_header_that_cannot_work_is_refused(query, other, reason):
    queries = {"notes": {"url": "/notes", **query}, "ticket": {"url": "/", "read_only": True, **other}}

    with pytest.raises(ConfigError, match=reason):
        load_config(config_with(api={"baseUrl": "https://desk.invalid"}, queries=queries))
