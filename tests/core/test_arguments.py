from typing import Any

import pytest
from pydantic import BaseModel, Field

from aptl_mcp_common import ToolError
from aptl_mcp_common.validation.arguments import Arguments


class Search(BaseModel):
    agent: str
    size: int = Field(10, ge=1)
    ratio: float = 1.0
    exact: bool = False
    tags: list[str] = []
    query: dict[str, Any] = {}
    body: dict[str, Any] | str = ""


DEFAULTS = Search(agent="a").model_dump()


@pytest.fixture(params=[Search, Search.model_json_schema()], ids=["model", "schema"])
def parse(request):
    arguments = Arguments(request.param)
    return lambda **given: dict(arguments.parse(given))


@pytest.mark.parametrize(
    ("name", "sent", "taken"),
    [
        ("query", '{"size":1}', {"size": 1}),
        ("tags", '["a"]', ["a"]),
        ("size", "5", 5),
        ("size", 5.0, 5),
        ("size", "5.0", 5),
        ("size", None, 10),
        ("exact", "true", True),
        ("agent", "001", "001"),
        ("agent", '{"a":1}', '{"a":1}'),
        ("body", '{"a":1}', {"a": 1}),
        ("body", "[1]", "[1]"),
        ("body", "<rule/>", "<rule/>"),
        ("body", '{"a":NaN}', '{"a":NaN}'),
    ],
)
def test_a_value_is_taken_as_declared(parse, name, sent, taken):
    parsed = parse(**{"agent": "a", name: sent})

    assert parsed == {**DEFAULTS, name: taken}
    assert type(parsed[name]) is type(taken)


@pytest.mark.parametrize(
    ("name", "sent"),
    [("size", 0), ("size", True), ("size", "many"), ("agent", 1), ("tags", [1]), ("ratio", "1e999")],
)
def test_a_wrong_value_is_named(parse, name, sent):
    with pytest.raises(ToolError, match=f"^Invalid arguments. {name}[:.]"):
        parse(**{"agent": "a", name: sent})


def test_a_misspelt_name_gets_the_right_one(parse):
    with pytest.raises(ToolError, match=r"agent is required. agnt is not an argument. Did you mean agent\?"):
        parse(agnt="a")


def test_a_refusal_is_short_and_repeats_no_value(parse):
    with pytest.raises(ToolError) as refusal:
        parse(agent="a", size="hunter2" * 9000, tags=list(range(9000)))

    assert "hunter2" not in str(refusal.value)
    assert len(str(refusal.value)) < 1000


@pytest.mark.parametrize("depth", [70, 100_000])
def test_deep_nesting_is_refused(parse, depth):
    with pytest.raises(ToolError, match="Invalid arguments"):
        parse(agent="a", query='{"a":' * depth + "1" + "}" * depth)


def test_a_handler_cannot_change_the_next_calls_default(parse):
    parse(agent="a")["tags"].append("left over")

    assert parse(agent="a")["tags"] == []


def test_a_tool_without_arguments_says_so():
    with pytest.raises(ToolError, match="This tool takes: nothing"):
        Arguments(None).parse({"a": 1})


@pytest.mark.parametrize(
    "rule", [{"maxProperties": 1}, {"dependentRequired": {"a": ["c"]}}, {"not": {"required": ["a", "b"]}}]
)
def test_a_rule_about_several_arguments_holds_though_each_is_valid(rule):
    arguments = Arguments({"properties": {name: {"type": "integer"} for name in "abc"}, **rule})

    assert arguments.parse({"b": 1}) == {"b": 1}
    with pytest.raises(ToolError, match="Invalid arguments"):
        arguments.parse({"a": 1, "b": 1})
