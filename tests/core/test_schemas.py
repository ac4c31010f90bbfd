import json
from enum import StrEnum
from typing import Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from aptl_mcp_common.validation.schemas import portable_schema


class Colour(StrEnum):
    RED = "red"
    BLUE = "blue"


class Node(BaseModel):
    title: str
    children: list["Node"] = []


class Everything(BaseModel):
    tree: Node
    maybe: Node | None = None
    either: int | str = 0
    colour: Colour | None = None
    mixed: Literal["all"] | int = "all"
    scores: dict[Colour, int] = {}
    pair: tuple[int, Node] | None = None
    anything: Any = None
    things: list = []


def schemas_within(schema):
    yield schema
    for child in schema.get("properties", {}).values():
        yield from schemas_within(child)


def test_a_model_becomes_a_schema_that_every_client_accepts():
    schema = portable_schema(Everything.model_json_schema())

    Draft202012Validator.check_schema(schema)
    assert "$ref" not in json.dumps(schema)
    assert "null" not in json.dumps(schema)
    for one in schemas_within(schema):
        assert one["type"]
        assert "array" not in one["type"] or "items" in one
        assert "object" not in one["type"] or "properties" in one


@pytest.mark.parametrize(
    ("extra", "valid"),
    [
        ({}, True),
        ({"either": "x", "mixed": 3, "colour": "red", "scores": {"red": 1}, "anything": [1]}, True),
        ({"tree": {"title": "a", "children": [{"title": "b"}]}}, True),
        ({"tree": {}}, False),
        ({"mixed": "some"}, False),
        ({"colour": "green"}, False),
        ({"scores": {"green": 1}}, False),
        ({"either": []}, False),
    ],
)
def test_the_plain_schema_means_what_the_model_does(extra, valid):
    validator = Draft202012Validator(portable_schema(Everything.model_json_schema()))

    assert validator.is_valid({"tree": {"title": "a"}, **extra}) is valid


def test_no_arguments_still_have_properties():
    assert portable_schema({}) == {"type": "object", "properties": {}}


@pytest.mark.parametrize("keyword", ["not", "contains", "if"])
def test_a_reference_is_inlined_wherever_it_stands(keyword):
    schema = {"properties": {"a": {keyword: {"$ref": "#/$defs/a~1b"}}}, "$defs": {"a/b": {"minimum": 3}}}

    assert portable_schema(schema)["properties"]["a"][keyword]["minimum"] == 3


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"anyOf": [{"required": ["id"]}, {"required": ["name"]}]}, "one plain object"),
        ({"anyOf": [{"type": "object"}, {"type": "string"}]}, "one plain object"),
        ({"type": "array"}, "one plain object"),
        ({"properties": {"a": {"$ref": "#/$defs/Gone"}}}, "refers to #/.defs/Gone"),
        ({"properties": {"a": {"$ref": "other.json"}}}, "refers to other.json"),
        ({"properties": {"a": {"type": "str"}}}, "str is not a type.*Did you mean string"),
    ],
)
def test_a_schema_without_a_plain_form_is_refused(schema, reason):
    with pytest.raises(ValueError, match=reason):
        portable_schema(schema)
