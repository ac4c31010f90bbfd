"""Typed arguments, and how raw params and bodies combine with them."""

import json
import re
from datetime import UTC, date, datetime, timedelta

import pytest

from aptl_mcp_common import ConfigError, load_config
from aptl_mcp_common.config.conversions import conversion_names
from aptl_mcp_common.config.placeholders import Placeholder
from aptl_mcp_common.text.times import parse_time
from support.agent import config_with
from support.https import api_agent
from support.pages import page

NOW = datetime(2025, 3, 10, 12, tzinfo=UTC)
ANY = {"type": ["string", "integer", "boolean", "array", "object"]}


def post(body, **keys):
    return {"url": "/", "method": "POST", "arguments": {"a": ANY}, "body": body, **keys}


@pytest.mark.parametrize("value", [0, False, "001", '"}, "x": {"', "{a}", ["{a}"], {"k": None, "l": []}])
async def test_a_value_arrives_as_it_was_given(value):
    async with api_agent(None, {"q": post({"at": [{"here": "{a}"}]})}) as (agent, service):
        await agent.ok("q", a=value)

    assert service.last.body.decode() == json.dumps({"at": [{"here": value}]}, separators=(",", ":"))


@pytest.mark.parametrize("absent", [{}, {"a": None}, {"a": ""}, {"a": []}])
@pytest.mark.parametrize(
    ("template", "sent"),
    [
        ({"fixed": 1, "a": "{a}"}, {"fixed": 1}),
        ({"q": {"all": [{"is": "{a}", "fixed": 1}]}}, {}),
        (
            {"q": {"all": [{"fixed": 1}, {"is": "{a}"}], "mode": "x"}},
            {"q": {"all": [{"fixed": 1}], "mode": "x"}},
        ),
        ({"a": ["{a}"], "empty": {}, "none": None}, {"empty": {}, "none": None}),
        (["{a}"], []),
    ],
)
async def test_an_absent_argument_drops_its_clause_and_nothing_else(template, sent, absent):
    async with api_agent(None, {"q": post(template, params={"a": "{a}"})}) as (agent, service):
        await agent.ok("q", **absent)

    assert (service.last.target, service.last.json) == ("/", sent)


async def test_defaults_bounds_and_required_are_in_the_schema_and_enforced():
    size = {"type": "integer", "default": 5, "maximum": 9, "description": "How many."}
    query = {"url": "/{id}", "arguments": {"id": {"type": "string"}, "size": size}, "params": {"n": "{size}"}}
    async with api_agent(None, {"q": query}) as (agent, service):
        schema = (await agent.tools())["q"].input_schema
        assert "maximum of 9" in (await agent.fails("q", id="a", size=10))["error"]
        assert "id is required" in (await agent.fails("q", id=""))["error"]
        assert "body is not an argument" in (await agent.fails("q", id="a", body={}))["error"]
        await agent.ok("q", id="a/b")

    assert (schema["properties"]["size"], schema["required"]) == (size, ["id"])
    assert [request.target for request in service.requests] == ["/a%2Fb?n=5"]


def test_each_conversion_does_what_the_docs_show():
    rows = re.findall(r"^\| `(\w+)` \|.*\| `(.*)` → `(.*)` \|$", page("queries.md"), re.MULTILINE)

    assert {name for name, _, _ in rows} == set(conversion_names()) - {"end_of_day"}
    for name, given, result in rows:
        assert Placeholder("a", (name,)).convert(json.loads(given), NOW) == json.loads(result)


def test_only_a_bare_date_is_moved_to_the_end_of_its_day():
    until = Placeholder.read("{a | end_of_day | iso}")

    assert until.convert("yesterday", NOW) == "2025-03-09T23:59:59.999Z"
    assert until.convert("2025-03-09T00:00", NOW) == "2025-03-09T00:00:00.000Z"


@pytest.mark.parametrize(
    ("forms", "meaning"),
    [
        (
            ["15m", " 15 min ", "now-15m", "-15m", "15 Minutes ago", "last 900s", "0.25H"],
            NOW - timedelta(minutes=15),
        ),
        (["1w", "7d"], NOW - timedelta(days=7)),
        (["today", "2025-03-10", "20250310"], date(2025, 3, 10)),
        (["now", "2025-03-10 12:00", "2025-03-10t12:00:00z", "2025-03-10 12:00 UTC"], NOW),
        (["2025-03-10T17:45+05:45", "2025-03-10T04:00:00.000-0800", "2025-03-10 13:00:00 +0100"], NOW),
        ([1741608000, "1741608000000"], NOW),
    ],
)
def test_times_are_read_as_people_give_them(forms, meaning):
    assert [parse_time(form, NOW) for form in forms] == [meaning] * len(forms)


@pytest.mark.parametrize(
    "given", ["01/02/2025", "1M", "15", "3 moons", "2025-02-30", "999999999w", "09:30", [1]]
)
async def test_an_ambiguous_time_is_reported_and_nothing_is_sent(given):
    async with api_agent(None, {"q": post({"from": "{a|iso}"})}) as (agent, service):
        assert "a: give an age" in (await agent.fails("q", a=given))["error"]

    assert not service.requests


OPEN = {
    "url": "/{id}",
    "method": "POST",
    "passthrough": True,
    "aliases": {"caseId": "id"},
    "arguments": {"id": ANY, "title": ANY, "level": {"type": "integer", "default": 1}},
    "required": ["title"],
    "body": {"name": "{title}", "level": "{level}"},
    "shape": "inner",
}


@pytest.mark.parametrize(
    ("arguments", "target", "body", "shaped"),
    [
        ({"id": 1, "title": "t", "params": {}, "body": {}}, "/1", {"name": "t", "level": 1}, True),
        ({"params": {"caseId": 1}, "title": "t"}, "/1", {"name": "t", "level": 1}, True),
        ({"params": {"id": 1, "x": 2}, "title": "t"}, "/1?x=2", {"name": "t", "level": 1}, False),
        (
            {"body": {"id": 1, "name": "{title}", "level": None}},
            "/1",
            {"name": "{title}", "level": None},
            False,
        ),
        ({"id": 1, "body": [1]}, "/1", [1], False),
        ({"title": "t", "body": {"caseId": 1}}, "/1", {"name": "t", "level": 1}, False),
    ],
)
async def test_raw_keys_replace_those_of_the_typed_request(arguments, target, body, shaped):
    async with api_agent({"inner": 1}, {"q": OPEN}) as (agent, service):
        reply = await agent.ok("q", **arguments)

    assert (service.last.target, service.last.json) == (target, body)
    assert reply["data"] == (1 if shaped else {"inner": 1})


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "id is required. title is required."),
        ({"id": 1, "body": {"level": 2}}, "title is required"),
        ({"id": 1, "title": "t", "params": {"caseId": 2}}, "id is given twice"),
        ({"id": 1, "title": "t", "body": {"name": "u"}}, "title would be ignored"),
    ],
)
async def test_a_missing_or_ignored_argument_is_reported(arguments, complaint):
    async with api_agent(None, {"q": OPEN}) as (agent, service):
        assert complaint in (await agent.fails("q", **arguments))["error"]

    assert not service.requests


async def test_a_value_is_checked_under_its_alias_too():
    query = OPEN | {"arguments": OPEN["arguments"] | {"id": {"type": "integer", "minimum": 1}}}
    async with api_agent(None, {"q": query}) as (agent, service):
        assert "id: the value is less" in (await agent.fails("q", title="t", params={"caseId": 0}))["error"]

    assert not service.requests


async def test_a_request_may_ask_for_less_only_while_its_reply_is_shaped():
    query = {"url": "/", "arguments": {}, "passthrough": True, "params": {"brief": "{shaped}"}, "shape": "@"}
    async with api_agent({}, {"q": query}) as (agent, service):
        await agent.ok("q")
        await agent.ok("q", params={"a": 1})

    assert [request.target for request in service.requests] == ["/?brief=true", "/?a=1"]


async def test_a_query_can_extend_one_defined_before_or_after_it():
    base = post({"kept": "{a}", "gone": "{b}"}, arguments={"a": ANY, "b": ANY})
    more = {
        "url": "/more",
        "method": "PUT",
        "extends": "base",
        "arguments": {"c": ANY},
        "body": {"gone": None, "new": "{c}"},
    }
    async with api_agent(None, {"more": more, "base": base}) as (agent, service):
        assert list((await agent.tools())["more"].input_schema["properties"]) == ["a", "c"]
        await agent.ok("more", a=1, c=2)

    assert service.last.json == {"kept": 1, "new": 2}


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        (post({"x": "{a}", "y": "{aa}"}), "aa is not among its arguments. Did you mean a?"),
        (post({}), "a is not used"),
        (post({"x": "{a}", "y": "level:{a}"}), "whole value"),
        (post({"x": "{a|isoo}"}), "Did you mean iso?"),
        (post("{a}", required=["b"]), "b is not among"),
        (post("{a}", url="/{b}"), "b is not among"),
        (post("{a}", shape="arg('b')"), "b is not among"),
        (post("{a}", shape="hits[*"), "not valid JMESPath"),
        (post("{a}", shape=""), "not valid JMESPath"),
        (post("{a}", error="lenght(@)"), "Did you mean length?"),
        (post("{a}", partial="length()"), "takes 1"),
        (post("{a}", endpoint="other"), "not in endpoints"),
        (post("{a}", extends="q"), "forms a cycle"),
        (post("{a}", extends="qq"), "Did you mean q?"),
        (post("{a}", arguments={"a": {"type": "text"}}), "arguments.a.type"),
        (post("{a}", arguments={"a": {"maximun": 1}}), "maximun"),
        (post("{a}", arguments={"a": {"pattern": "("}}), "pattern"),
        (post("{a}", arguments={"a": {"default": "${NOT_SET}"}}), "NOT_SET"),
        (post("{limit}", arguments={"limit": {}}, paging={}), "reserved by paging"),
        (post("{shaped}", arguments={"shaped": {}}, shape="@"), "reserved by shape"),
        (post(["{a}", "{limit}"], paging={}), "second page"),
        (post(["{a}", "{after}"], paging={}), "paging.after"),
    ],
)
def test_a_mistake_in_a_query_is_named_when_the_config_loads(query, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        load_config(config_with(api={"baseUrl": "https://lab.invalid"}, queries={"q": query}))
