"""Converts an OpenAPI schema into a tool argument's schema, which has no references and no cycles."""

import json
import math
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aptl_mcp_common.payloads.replies import to_json
from aptl_mcp_common.validation.schemas import types_of

from .files import InexpressibleError, Reference
from .spec import Node, Spec, as_list, as_object, first_paragraph

MAX_DEPTH = 5
MAX_NODES = 5_000

_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_ANY_TYPE = ("string", "number", "boolean", "array", "object")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_OTHER_RULES = ("pattern", "multipleOf", "uniqueItems", "minProperties", "maxProperties", "not", "if")
_FORMATS = ("date", "date-time", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
_MAX_DESCRIPTION_LENGTH = 200


class Inliner:
    """Inlines the schemas of one operation, and notes where the result accepts more than the spec does."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._nodes = 0
        self._keeps_null = self._keeps_files = False
        self.unchecked: dict[str, str] = {}
        """The places whose contents are not validated, each with the reason."""
        self.unenforced: dict[str, list[str]] = {}
        """The places that lost validation keywords, each with those keywords."""

    def inline(
        self, schema: object, place: str, *, keeps_null: bool = False, keeps_files: bool = False
    ) -> Node:
        """Return the schema with its references resolved. `place` names it in notes, as in `body.name`.

        Only a JSON body can carry a null, and only a multipart body a file, which has the format `binary`.
        """
        self._keeps_null, self._keeps_files = keeps_null, keeps_files
        return self._inline(schema, place, (), 0)

    def _inline(self, schema: object, place: str, ancestors: tuple[object, ...], depth: int) -> Node:
        inlined = self._inline_without_null(schema, place, ancestors, depth)
        node = self.spec.resolve(schema)
        if self._keeps_null and _is_null(node):
            return inlined | {"type": "null"}
        if self._keeps_files and (node.get("format") == "binary" or "contentMediaType" in node):
            inlined["format"] = "binary"
        options = map(self.spec.resolve, _options_of(node))
        is_nullable = node.get("nullable") is True or node.get("x-nullable") is True
        if self._keeps_null and (
            is_nullable or "null" in as_list(node.get("type")) or any(map(_is_null, options))
        ):
            return _with_null(inlined)
        return inlined

    def _inline_without_null(
        self, schema: object, place: str, ancestors: tuple[object, ...], depth: int
    ) -> Node:
        self._nodes += 1
        if self._nodes > MAX_NODES or len(ancestors) > 8 * MAX_DEPTH:
            raise InexpressibleError(f"its schemas have more than {MAX_NODES:,} parts once inlined")
        # Schemas without a reference are tracked too, since a YAML alias can also form a cycle.
        reference = as_object(schema).get("$ref")
        identity = reference.target if isinstance(reference, Reference) else id(schema)
        node = self.spec.resolve(schema)
        node |= {key: _as_number(node[key]) for key in (*_BOUNDS, *_COUNTS) if key in node}
        simple = _simple_keywords(node)
        if dropped := _dropped_rules(node, simple):
            self.unenforced[place] = dropped
        if node and identity in ancestors:
            self.unchecked[place] = "refers to itself"
            return simple
        ancestors = (*ancestors, identity)
        if depth >= MAX_DEPTH and node.keys() & {"properties", "items", "allOf", "anyOf", "oneOf"}:
            self.unchecked[place] = f"is nested more than {MAX_DEPTH} levels deep"
            return simple
        simple |= self._children(node, place, ancestors, depth + 1)
        parts = [self._inline(one, place, ancestors, depth) for one in as_list(node.get("allOf"))]
        exclusive = map(self.spec.resolve, as_list(node.get("oneOf")))
        if sum("required" in one or "properties" in one for one in exclusive) > 1:
            self.unenforced[place] = [*dropped, "oneOf"]  # a value may fit several objects
        if options := [one for one in _options_of(node) if not _is_null(self.spec.resolve(one))]:
            parts.append(_any_of([self._inline(one, place, ancestors, depth) for one in options]))
        return _merge([*parts, simple])

    def _children(self, node: Node, place: str, ancestors: tuple[object, ...], depth: int) -> Node:
        children: Node = {}
        properties = as_object(node.get("properties"))
        filled_by_server = {
            name for name, one in properties.items() if self.spec.resolve(one).get("readOnly")
        }
        if properties:
            children["properties"] = {
                name: self._inline(one, f"{place}.{name}", ancestors, depth)
                for name, one in properties.items()
                if name not in filled_by_server
            }
        required = [name for name in as_list(node.get("required")) if isinstance(name, str)]
        if required := [name for name in required if name not in filled_by_server]:
            children["required"] = required
        for key in ("items", "additionalProperties"):
            if as_object(node.get(key)):
                children[key] = self._inline(node[key], place, ancestors, depth)
        if node.get("additionalProperties") in (True, {}):
            children["additionalProperties"] = True
        elif node.get("additionalProperties") is False and depth > 1 and "allOf" not in node:
            children["additionalProperties"] = False
        return children


def _options_of(node: Node) -> list[Any]:
    return [*as_list(node.get("oneOf")), *as_list(node.get("anyOf"))]


def _is_null(node: Node) -> bool:
    return node.get("type") == "null" or node.get("enum") == [None]


def _with_null(schema: Node) -> Node:
    """Return a schema that also accepts null."""
    nullable = dict(schema)
    if "enum" in schema and None not in schema["enum"]:
        nullable["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        nullable["anyOf"] = [_with_null(schema["anyOf"][0]), *schema["anyOf"][1:]]
    if "type" in schema or "anyOf" not in schema:
        nullable["type"] = list(dict.fromkeys([*(types_of(schema) or _ANY_TYPE), "null"]))
    return nullable


def _simple_keywords(node: Node) -> Node:
    """Return the supported keywords whose values are not themselves schemas."""
    declared = node.get("type") or (
        "object" if "properties" in node else "array" if "items" in node else None
    )
    kinds = [kind for kind in as_list(declared) or [declared] if kind in _TYPES]
    simple: Node = {"type": kinds[0] if len(kinds) == 1 else kinds} if kinds else {}
    description = first_paragraph(node.get("description"), _MAX_DESCRIPTION_LENGTH)
    # The default goes in the description. As a `default` it would be sent, overriding the service's own.
    if _is_scalar(default := node.get("default")) and default != "":
        description = f"{description} (default {to_json(default)})".strip()
    if description:
        simple["description"] = description
    if values := [one for one in as_list(node.get("enum")) or [node.get("const")] if _is_scalar(one)]:
        as_text = [one if isinstance(one, str) else to_json(one) for one in values]
        simple["enum"] = as_text if kinds == ["string"] else values
    if node.get("format") in _FORMATS:
        simple["format"] = node["format"]
    if _is_pattern(node.get("pattern")):
        simple["pattern"] = node["pattern"]
    simple |= {key: node[key] for key in _BOUNDS if _is_number(node.get(key))}
    simple |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    if _is_number(node.get("multipleOf")) and node["multipleOf"] > 0 and node["multipleOf"] % 1 == 0:
        simple["multipleOf"] = node["multipleOf"]  # integers only: as floats, 0.1 does not divide 0.3
    if node.get("uniqueItems") is True:
        simple["uniqueItems"] = True
    for bound, exclusive in zip(_BOUNDS[:2], _BOUNDS[2:], strict=True):
        if node.get(exclusive) is True and bound in simple:  # OpenAPI 3.0's boolean form
            simple[exclusive] = simple.pop(bound)
    return simple


def _dropped_rules(node: Node, simple: Node) -> list[str]:
    def kept(key: str) -> bool:
        exclusive = f"exclusive{key.title()}"
        return key in simple or (node.get(exclusive) is True and exclusive in simple)

    stated = (key for key in (*_BOUNDS, *_COUNTS, *_OTHER_RULES) if key in node)
    return [key for key in stated if node[key] is not None and node[key] is not False and not kept(key)]


def _as_number(value: object) -> object:
    """Normalise a bound. Real specs write bounds as strings, and counts as floats such as 10.0."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | bool) or _is_number(value)


def _is_pattern(value: Any) -> bool:
    """Return whether Python can compile the pattern. If not, it is left for the service to enforce."""
    with warnings.catch_warnings(action="error"):
        try:
            return bool(re.compile(value))
        except (re.error, TypeError, Warning, OverflowError, RecursionError):
            return False


def _merge(parts: Iterable[Node]) -> Node:
    merged: Node = {}
    for part in parts:
        earlier, merged = merged, merged | part
        if "properties" in earlier and "properties" in part:
            first, second = earlier["properties"], part["properties"]
            merged["properties"] = {
                name: _merge([first.get(name, {}), second.get(name, {})]) for name in first | second
            }
            if merged.get("additionalProperties") is False:  # one part's fields are additional to another
                del merged["additionalProperties"]
        if "required" in earlier and "required" in part:
            merged["required"] = list(dict.fromkeys([*earlier["required"], *part["required"]]))
    return merged


def _any_of(options: list[Node]) -> Node:
    """Combine options with `anyOf`. `oneOf` would be wrong, since options that lost keywords may overlap."""
    distinct = list({to_json(one): one for one in options}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
