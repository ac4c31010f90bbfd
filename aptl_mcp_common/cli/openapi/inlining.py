"""Rewrites an OpenAPI schema as an argument's: no references, no cycles, and only what a client reads."""

import json
import math
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...errors import InexpressibleError
from ...util.replies import to_json
from .spec import Node, Spec, brief, mapping, sequence

MAX_DEPTH = 5
MAX_NODES = 5_000

_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_OTHER_RULES = ("pattern", "multipleOf", "uniqueItems", "minProperties", "maxProperties", "not", "if")
_FORMATS = ("date", "date-time", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
_LONGEST_DESCRIPTION = 200


class Inliner:
    """The schemas of one operation. `loosened` names each place that takes more than the spec does."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._nodes = 0
        self.loosened: dict[str, str] = {}
        self.unenforced: dict[str, list[str]] = {}
        """The keywords of each place that its argument lacks."""

    def inline(self, schema: object, place: str, entered: tuple[str, ...] = (), depth: int = 0) -> Node:
        self._nodes += 1
        if self._nodes > MAX_NODES or len(entered) > 8 * MAX_DEPTH:
            raise InexpressibleError(f"its schemas have more than {MAX_NODES:,} parts when written out")
        # A schema without a reference is entered too, since a YAML alias can also form a cycle.
        identity = str(mapping(schema).get("$ref") or id(schema))
        node = self._spec.resolve(schema)
        node |= {key: _as_number(node[key]) for key in (*_BOUNDS, *_COUNTS) if key in node}
        plain = _plain(node)
        if lost := _lost_rules(node, plain):
            self.unenforced[place] = lost
        if node and identity in entered:
            self.loosened[place] = "refers to itself"
            return plain
        entered = (*entered, identity)
        if depth >= MAX_DEPTH and node.keys() & {"properties", "items", "allOf", "anyOf", "oneOf"}:
            self.loosened[place] = f"is nested more than {MAX_DEPTH} deep"
            return plain
        plain |= self._children(node, place, entered, depth + 1)
        parts = [self.inline(one, place, entered, depth) for one in sequence(node.get("allOf"))]
        options = [*sequence(node.get("oneOf")), *sequence(node.get("anyOf"))]
        if options := [one for one in options if mapping(one).get("type") != "null"]:
            parts.append(_either([self.inline(one, place, entered, depth) for one in options]))
        return _all_of([*parts, plain])

    def _children(self, node: Node, place: str, entered: tuple[str, ...], depth: int) -> Node:
        children: Node = {}
        properties = mapping(node.get("properties"))
        filled_by_server = {
            name for name, one in properties.items() if self._spec.resolve(one).get("readOnly")
        }
        if properties:
            children["properties"] = {
                name: self.inline(one, f"{place}.{name}", entered, depth)
                for name, one in properties.items()
                if name not in filled_by_server
            }
        required = [name for name in sequence(node.get("required")) if isinstance(name, str)]
        if required := [name for name in required if name not in filled_by_server]:
            children["required"] = required
        for key in ("items", "additionalProperties"):
            if mapping(node.get(key)):
                children[key] = self.inline(node[key], place, entered, depth)
        if node.get("additionalProperties") in (True, {}):
            children["additionalProperties"] = True
        return children


def _plain(node: Node) -> Node:
    """The keywords that hold no schema."""
    declared = node.get("type") or (
        "object" if "properties" in node else "array" if "items" in node else None
    )
    kinds = [kind for kind in sequence(declared) or [declared] if kind in _TYPES]
    plain: Node = {"type": kinds[0] if len(kinds) == 1 else kinds} if kinds else {}
    description = brief(node.get("description"), _LONGEST_DESCRIPTION)
    # Told, not declared: a declared default would be sent, and the service knows its own best.
    if _is_scalar(default := node.get("default")) and default != "":
        description = f"{description} (default {to_json(default)})".strip()
    if description:
        plain["description"] = description
    if values := [one for one in sequence(node.get("enum")) or [node.get("const")] if _is_scalar(one)]:
        as_text = [one if isinstance(one, str) else to_json(one) for one in values]
        plain["enum"] = as_text if kinds == ["string"] else values
    if node.get("format") in _FORMATS:
        plain["format"] = node["format"]
    if _is_pattern(node.get("pattern")):
        plain["pattern"] = node["pattern"]
    plain |= {key: node[key] for key in _BOUNDS if _is_number(node.get(key))}
    plain |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    if _is_number(node.get("multipleOf")) and node["multipleOf"] > 0 and node["multipleOf"] % 1 == 0:
        plain["multipleOf"] = node["multipleOf"]  # a fraction would refuse 0.3 as no multiple of 0.1
    if node.get("uniqueItems") is True:
        plain["uniqueItems"] = True
    for bound, exclusive in zip(_BOUNDS[:2], _BOUNDS[2:], strict=True):
        if node.get(exclusive) is True and bound in plain:  # as OpenAPI 3.0 writes it
            plain[exclusive] = plain.pop(bound)
    return plain


def _lost_rules(node: Node, plain: Node) -> list[str]:
    def kept(key: str) -> bool:
        exclusive = f"exclusive{key.title()}"
        return key in plain or (node.get(exclusive) is True and exclusive in plain)

    stated = (key for key in (*_BOUNDS, *_COUNTS, *_OTHER_RULES) if key in node)
    return [key for key in stated if node[key] is not None and node[key] is not False and not kept(key)]


def _as_number(value: object) -> object:
    """Specs quote their bounds, or write 10.0 for a count."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | bool) or _is_number(value)


def _is_pattern(value: Any) -> bool:
    """A pattern in a dialect that Python lacks is left for the service to enforce."""
    with warnings.catch_warnings(action="error"):
        try:
            return bool(re.compile(value))
        except (re.error, TypeError, Warning, OverflowError, RecursionError):
            return False


def _all_of(parts: Iterable[Node]) -> Node:
    merged: Node = {}
    for part in parts:
        both = {
            key: (merged[key], part[key])
            for key in ("properties", "required")
            if key in merged and key in part
        }
        merged |= part
        if "properties" in both:
            first, second = both["properties"]
            merged["properties"] = {
                name: _all_of([first.get(name, {}), second.get(name, {})]) for name in first | second
            }
        if "required" in both:
            merged["required"] = list(dict.fromkeys(name for names in both["required"] for name in names))
    return merged


def _either(options: list[Node]) -> Node:
    """`anyOf`, even for a `oneOf`: with keywords left out, two options may accept the same value."""
    distinct = list({to_json(one): one for one in options}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
