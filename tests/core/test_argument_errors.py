"""An error about an argument says what is wanted, and never just quotes a regular expression."""

import re

import pytest
from pydantic import BaseModel, Field

from aptl_mcp_common import Runtime, ToolError
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.validation.arguments import Arguments
from aptl_mcp_common.validation.messages import example_for
from aptl_mcp_common.validation.schemas import listed_schema


def error_for(declared, **given):
    with pytest.raises(ToolError) as raised:
        Arguments(declared).parse(given)
    return str(raised.value).removeprefix("Invalid arguments. ")


def test_every_shipped_pattern_has_a_hint_with_an_example():
    entries = Runtime(*shipped_configs(), record=False).catalog.entries.values()
    patterned = [
        one for entry in entries for one in entry.arguments.schema["properties"].values() if "pattern" in one
    ]

    assert patterned
    for schema in patterned:
        error = error_for({"properties": {"a": schema}}, a="-?/")
        assert re.fullmatch(r"a: give [^\\^$]*(such as|for -enc)[^\\^$]*\.", error), error


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"pattern": "^T\\d$", "examples": ["T7"]}, "x", 'text such as "T7".'),
        ({"pattern": "^T\\d$", "description": "A tier."}, "x", 'text such as "T1". A tier.'),
        ({"anyOf": [{"const": "all"}, {"type": "string", "pattern": "^\\d$"}]}, "x", 'such as "1".'),
        ({"items": {"pattern": "^\\d$"}}, ["x"], 'such as "1".'),
        ({"type": "integer", "description": "In seconds."}, "soon", "Give a whole number. In seconds."),
        ({"type": "string", "maxLength": 3}, "long", "Give at most 3 characters."),
    ],
)
def test_a_schemas_error_says_what_is_wanted(schema, value, expected):
    error = error_for({"properties": {"a": schema}}, a=value)

    assert error.endswith(expected)
    assert "^" not in error


def test_a_models_error_does_too():
    class Model(BaseModel):
        ticket: str = Field(pattern=r"^[A-Z]{2}-\d+$", description="A ticket's key.")

    assert error_for(Model, ticket="7").endswith('such as "AA-1". A ticket\'s key.')


@pytest.mark.parametrize(
    "pattern",
    [r"^[\w-]+\.xml$", r"^([^-].*)?$", r"^[1-9]\d*[smhd]$", r"^(?:red|blue)\s[^\W\d]{3}$", r"[^a]\S"],
)
def test_an_example_matches_its_pattern(pattern):
    assert re.search(pattern, example_for(pattern))


@pytest.mark.parametrize("pattern", [r"(?=a)b", r"(a)\1", r"((a{99}){99}){99}", r"\p{L}", "[é-ü]"])
def test_no_example_is_better_than_a_wrong_one(pattern):
    assert example_for(pattern) is None


def test_what_clients_are_not_shown_is_still_checked():
    argument = {"type": ["string", "integer"], "maxLength": 1000, "pattern": "^a*$", "patternHint": "some a"}
    declared = {"properties": {"a": argument}}

    assert listed_schema(Arguments(declared).schema)["properties"] == {"a": {"type": "string"}}
    assert Arguments(declared).parse({"a": 7}) == {"a": 7}
    assert error_for(declared, a="b" * 1001).endswith("Give at most 1000 characters. a: give some a.")
