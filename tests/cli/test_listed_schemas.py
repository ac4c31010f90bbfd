import pytest
from jsonschema import Draft202012Validator

from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.validation.schemas import listed_schema, portable_schema
from support.command import aptl, aptl_json

ID = {"type": ["string", "number"], "pattern": "^[0-9]+$", "minimum": 1}
VALUES = ["001", "x", 0, 7, 1.5, True, [], [1], ["x"], {}, {"id": "x"}, {"id": 7}]


def unportable(value):
    if isinstance(value, dict):
        if isinstance(value.get("type"), list) or value.get("items") == {}:
            return [value]
        if "anyOf" in value and len(value) > 1:
            return [value]
        value = list(value.values())
    return [found for one in value for found in unportable(one)] if isinstance(value, list) else []


@pytest.mark.parametrize("name", shipped_configs())
def test_no_shipped_tool_lists_several_types_an_untyped_item_or_a_key_beside_any_of(name):
    assert unportable([tool["inputSchema"] for tool in aptl_json("tools", name)["tools"]]) == []


@pytest.mark.parametrize(
    "argument",
    [
        ID,
        {},
        {"enum": ["x", 7], "description": "A"},
        {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "integer", "maximum": -5}], "minimum": 3},
        {"type": ["array", "object"], "items": ID, "properties": {"id": ID}, "required": ["id"]},
        {"anyOf": [{"const": "x"}, ID]},
        {"oneOf": [{"type": "number"}, ID]},
        {"type": ["string", "integer"], "anyOf": [{"const": "x"}, {"minimum": 3}]},
        {"type": "object", "additionalProperties": ID},
    ],
)
def test_the_listed_schema_accepts_what_the_checked_one_does(argument):
    checked = portable_schema({"properties": {"a": argument}})
    listed = listed_schema(checked)

    def accepted_by(schema):
        return [value for value in VALUES if Draft202012Validator(schema).is_valid({"a": value})]

    assert unportable(listed) == []
    assert accepted_by(listed) == accepted_by(checked) != []


def test_an_argument_of_several_types_is_shown_with_its_description():
    assert "The run's input" in " ".join(aptl("tools", "soar").stdout.split())


def test_an_id_is_listed_as_text():
    assert "case_id (string," in aptl("tools", "casemgmt").stdout
