"""Rewrites a JSON Schema into the plain form that every common MCP client accepts."""

from collections.abc import Mapping
from typing import Any

from ..errors import suggestion

Schema = Mapping[str, Any]

KEEPS_NULL = "x-keeps-null"
"""A keyword of the root. It lists the arguments whose null is a value, and does not mean "left out"."""
LISTED_TYPE = "x-listed-type"
"""A keyword for an argument that accepts several types. It names the only one that clients are shown."""
PATTERN_HINT = "patternHint"
"""A keyword that says in words what `pattern` wants. Errors quote it, and clients are shown neither."""

_DISTANT_BOUNDS = {"maxLength": 1000, "maxItems": 1000, "maximum": 10**9}
_ANY_TYPE = ["string", "number", "boolean", "object", "array"]
_UNIONS = ("anyOf", "oneOf", "allOf")
_CONDITIONS = ("not", "contains", "if", "then", "else", "propertyNames")
_ANY_ITEM = {"type": ["string", "number", "boolean", "object"], "properties": {}}
_KEYWORDS_OF = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "array": ("items", "prefixItems", "minItems", "maxItems", "uniqueItems"),
    "object": ("properties", "required", "additionalProperties", "propertyNames"),
    **dict.fromkeys(
        ("integer", "number"), ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
    ),
}
_NOTES = ("description", "default", "examples")
_TYPE_OF_VALUE = {str: "string", bool: "boolean", int: "integer", float: "number"}


def portable_schema(schema: Schema) -> dict[str, Any]:
    """Return the schema with its references inlined, and with a plain object at its root.

    Every node gets a `type`, every array gets `items`, and every object gets `properties`.

    Raises:
        ValueError: The schema cannot be written in that form.
    """
    root = _simplify(schema, schema, ())
    if any(union in root or union in schema for union in _UNIONS) or schema.get("type", "object") != "object":
        raise ValueError("its arguments must be one plain object, because clients refuse a union at the root")
    root.pop("description", None)
    root.pop("items", None)
    return {**root, "type": "object", "properties": root.get("properties", {})}


def listed_schema(schema: Schema) -> dict[str, Any]:
    """Return a portable schema as clients are shown it. Calls are still validated against the whole."""
    schema = {key: value for key, value in schema.items() if key != KEEPS_NULL}
    properties = {name: _without_noise(one) for name, one in schema["properties"].items()}
    return _with_single_types({**schema, "properties": properties})


def _without_noise(argument: Schema) -> dict[str, Any]:
    """Leave out what takes up an agent's context but would not change its call."""
    noise = {key for key, bound in _DISTANT_BOUNDS.items() if argument.get(key, 0) >= bound}
    if argument.get("minimum", 0) <= -_DISTANT_BOUNDS["maximum"]:
        noise.add("minimum")
    if argument.get("minLength") == 1:
        noise.add("minLength")
    if argument.get("default") is False:
        noise.add("default")
    if PATTERN_HINT in argument:
        noise |= {PATTERN_HINT, "pattern"}
    return {key: value for key, value in argument.items() if key not in noise}


def _with_single_types(schema: Schema) -> dict[str, Any]:
    """Rewrite each list of types in a portable schema as `anyOf`, because Gemini allows only one type.

    An id that may be text or a whole number is listed as text. Numbers are still accepted.
    """
    node = dict(schema)
    is_id = set(types_of(node)) == {"string", "integer"} and not node.keys() & {"enum", "const", *_UNIONS}
    if listed := node.pop(LISTED_TYPE, "string" if is_id else None):
        node = _narrowed_to(listed, node)
    if "properties" in node:
        node["properties"] = {name: _with_single_types(one) for name, one in node["properties"].items()}
    if isinstance(node.get("items"), Mapping):
        node["items"] = _with_single_types(node["items"] or _ANY_ITEM)
    if isinstance(extra := node.get("additionalProperties"), Mapping):
        node["additionalProperties"] = _with_single_types(extra) if extra else True
    node |= {
        key: list(map(_with_single_types, node[key])) for key in (*_UNIONS, "prefixItems") if key in node
    }
    return _with_any_of_alone(_with_types_as_options(node, schema))


def _narrowed_to(kind: str, node: dict[str, Any]) -> dict[str, Any]:
    foreign = {key for keys in _KEYWORDS_OF.values() for key in keys} - {*_KEYWORDS_OF.get(kind, ())}
    narrowed = {key: value for key, value in node.items() if key not in foreign} | {"type": kind}
    if kind == "string" and "default" in narrowed:
        narrowed["default"] = str(narrowed["default"])
    return narrowed


def _with_types_as_options(node: dict[str, Any], schema: Schema) -> dict[str, Any]:
    if len(kinds := types_of(node)) < 2:
        return node
    del node["type"]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        if all(set(types_of(one)) <= set(kinds) for one in options):
            return node
        if "anyOf" in node:
            node["allOf"] = [*node.get("allOf", ()), {"anyOf": node["anyOf"]}]
    own = {kind: {key: node[key] for key in _KEYWORDS_OF.get(kind, ()) if key in node} for kind in kinds}
    shared = {key: value for key, value in node.items() if not any(key in one for one in own.values())}
    return {**shared, "anyOf": [{"type": kind, **keywords} for kind, keywords in own.items()]}


def _with_any_of_alone(node: dict[str, Any]) -> dict[str, Any]:
    """Move the keywords beside an `anyOf` into its options, because Vertex AI refuses them there."""
    if not node.get("anyOf") or len(node) == 1:
        return node
    notes = {key: node[key] for key in _NOTES if key in node}
    rules = {key: value for key, value in node.items() if key != "anyOf" and key not in notes}
    options = [_with_rules(option, rules) for option in node["anyOf"]]
    if "description" in notes and "description" in options[0]:
        notes["description"] += f" {options[0]['description']}"
    return {"anyOf": [_with_any_of_alone(one) for one in (options[0] | notes, *options[1:])]}


def _with_rules(option: dict[str, Any], rules: dict[str, Any]) -> dict[str, Any]:
    """Return a schema that requires both. Where both have a keyword, `allOf` keeps the second value."""
    both = {key: value for key, value in rules.items() if option.get(key, value) != value}
    merged = rules | option
    return merged | {"allOf": [*merged.get("allOf", ()), both]} if both else merged


def types_of(schema: Schema) -> list[str]:
    """Return the schema's `type` as a list."""
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def defaults_of(properties: Mapping[str, Schema]) -> dict[str, Any]:
    return {name: one["default"] for name, one in properties.items() if "default" in one}


def _simplify(schema: Schema | bool, root: Schema, open_references: tuple[str, ...]) -> dict[str, Any]:
    node = dict(schema) if isinstance(schema, Mapping) else {}
    if reference := node.pop("$ref", None):
        if reference in open_references:  # a recursive schema cannot be inlined
            return {"type": "object", "properties": {}}
        return _simplify({**_resolve(reference, root), **node}, root, (*open_references, reference))

    for unneeded in ("title", "$defs", "definitions", "$schema", "discriminator"):
        node.pop(unneeded, None)
    if node.get("default", ...) is None:
        del node["default"]
    for key in node.keys() & {"properties", "patternProperties"}:
        node[key] = {name: _simplify(child, root, open_references) for name, child in node[key].items()}
    for key in ("items", "additionalProperties", *_CONDITIONS):
        if isinstance(node.get(key), Mapping) and node[key]:
            node[key] = _simplify(node[key], root, open_references)
    for key in (*_UNIONS, "prefixItems"):
        if key in node:
            # Leaving an argument out means null, so null need not be listed as a type.
            node[key] = [
                _simplify(one, root, open_references) for one in node[key] if one != {"type": "null"}
            ]
    return _with_type_filled_in(_with_union_merged(node))


def _resolve(reference: str, root: Schema) -> Schema:
    target = root
    try:
        start, *steps = reference.split("/")
        if start != "#":
            raise KeyError(start)
        for step in steps:
            target = target[step.replace("~1", "/").replace("~0", "~")]
    except KeyError:
        raise ValueError(f"its schema refers to {reference}, which is not in that schema") from None
    return target


def _with_union_merged(node: dict[str, Any]) -> dict[str, Any]:
    """Merge an `anyOf` whose options all differ in type into one schema with a list of types."""
    options = node.get("anyOf", [])
    kinds = [kind for option in options for kind in types_of(option)]
    listed_values = len(options) > 1 and any("enum" in one or "const" in one for one in options)
    if not options or "type" in node or listed_values or len(kinds) != len(set(kinds)):
        return node
    merged = {key: value for option in (*options, node) for key, value in option.items()}
    del merged["anyOf"]
    return {**merged, "type": kinds}


def _with_type_filled_in(node: dict[str, Any]) -> dict[str, Any]:
    kinds = list(dict.fromkeys(types_of(node) or _implied_types(node)))
    for kind in kinds:
        if kind not in (*_ANY_TYPE, "integer", "null"):
            raise ValueError(f"{kind} is not a type of JSON Schema.{suggestion(kind, _ANY_TYPE)}".rstrip("."))
    node["type"] = kinds[0] if len(kinds) == 1 else kinds
    if "object" in kinds:
        node.setdefault("properties", {})
    if "array" in kinds:
        node.setdefault("items", {})
    return node


def _implied_types(node: Schema) -> list[str]:
    values = [node["const"]] if "const" in node else node.get("enum", [])
    from_values = [_TYPE_OF_VALUE[type(value)] for value in values if type(value) in _TYPE_OF_VALUE]
    from_options = [kind for union in _UNIONS for one in node.get(union, []) for kind in types_of(one)]
    return from_values or from_options or (["object"] if "properties" in node else _ANY_TYPE)
