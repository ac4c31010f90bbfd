"""Converts an operation's request body into a query's `body`, and the arguments that fill it."""

import re
from typing import Any, Protocol

from aptl_mcp_common.config.queries import FORM, MULTIPART
from aptl_mcp_common.validation.schemas import types_of

from .files import InexpressibleError
from .inlining import Inliner
from .spec import Node, as_object, first_paragraph

JSON = re.compile(r"application/(\S+\+)?json\b|(application|\*)/\*")
_PLAIN_JSON = "application/json"


class Declare(Protocol):
    """Adds an argument to the query, and returns the name that it got."""

    def __call__(self, wanted: str, schema: Node, *, required: bool) -> str: ...


def list_conversion(parameter: Node, schema: Node) -> str | None:
    """Return the conversion that writes a parameter or form field in its style, or None if none does."""
    style = parameter.get("style", "form")
    if "array" not in types_of(schema) or parameter.get("explode", style == "form"):
        return ""
    return "|commas" if style == "form" else None


class BodyBuilder:
    """Builds the keys of a query that describe its body."""

    def __init__(self, request: Node, inliner: Inliner, declare: Declare) -> None:
        self._request = request
        self._inliner = inliner
        self._declare = declare
        self._is_required = request.get("required") is True
        self.notes: list[str] = []

    def build(self) -> Node:
        """Return the keys, or raise `InexpressibleError`."""
        if not (content := as_object(self._request.get("content"))):
            return {}
        kind = min(content, key=lambda kind: self._preference(kind, as_object(content[kind])))
        media, bare_kind = as_object(content[kind]), kind.partition(";")[0].strip().lower()
        if bare_kind in (FORM, MULTIPART):
            schema = self._inliner.inline(media.get("schema"), "body", keeps_files=bare_kind == MULTIPART)
            return {"content_type": bare_kind, **self._form(schema, as_object(media.get("encoding")))}
        if JSON.match(bare_kind):
            is_plain = bare_kind == _PLAIN_JSON or "*" in kind
            schema = self._inliner.inline(media.get("schema"), "body", keeps_null=True)
            return ({} if is_plain else {"content_type": kind}) | self._json(schema)
        if bare_kind.startswith("multipart/") or "*" in kind:
            raise InexpressibleError(f"its body is {kind}, which a query cannot send")
        description = first_paragraph(self._request.get("description"), 200) or f"The body, as {kind} text."
        return {"content_type": kind, **self._whole({"type": "string", "description": description})}

    def _preference(self, kind: str, media: Node) -> int:
        """Rank a media type. JSON is best, unless the body has a file, which only multipart can carry."""
        if kind.startswith(MULTIPART):
            scratch = Inliner(self._inliner.spec)  # this type may not be used, so its notes are not kept
            schema = scratch.inline(media.get("schema"), "body", keeps_files=True)
            return 0 if any(map(_is_file, schema.get("properties", {}).values())) else 4
        return 1 if kind == _PLAIN_JSON else 2 if JSON.match(kind) else 3 if kind.startswith(FORM) else 5

    def _json(self, schema: Node) -> Node:
        if _has_fixed_fields(schema):
            return self._fields(schema, {})
        if "string" in types_of(schema):
            raise InexpressibleError("its body is one JSON string, which a query would send without quotes")
        return self._whole(
            schema if schema.keys() & {"type", "anyOf"} else schema | {"type": ["object", "array"]}
        )

    def _form(self, schema: Node, encoding: Node) -> Node:
        if "anyOf" in schema or not schema.get("properties"):
            fields = (
                one for option in schema.get("anyOf", ()) for one in option.get("properties", {}).values()
            )
            if any(map(_is_file, fields)):
                raise InexpressibleError("its body is a choice of forms that have a file")
            return self._whole(schema | {"type": "object"})
        conversions = {}
        for key, field in dict(schema["properties"]).items():
            if (conversion := list_conversion(as_object(encoding.get(key)), field)) is not None:
                conversions[key] = conversion
                continue
            problem = f"its form field {key} is a list in a style other than form"
            if key in schema.get("required", ()):
                raise InexpressibleError(problem)
            self.notes.append(f"{problem}, so it was skipped")
            del schema["properties"][key]
        return self._fields(schema, conversions)

    def _whole(self, schema: Node) -> Node:
        name = self._declare("body", schema, required=self._is_required)
        return {"body": f"{{{name}}}", "send_empty": [name]}

    def _fields(self, schema: Node, conversions: dict[str, str]) -> Node:
        """Declare an argument for each of the body's fields."""
        needed = schema.get("required", [])
        keys: dict[str, Any] = {"body": {}, "files": [], "send_empty": [], "required_with_body": []}
        for key in dict.fromkeys([*schema["properties"], *needed]):
            field = schema["properties"].get(key, {})
            is_file = _is_file(field)
            if is_file and "pattern" in field:  # Specs use it for the file's name as well as for its content.
                self.notes.append(f"its file {key} has a pattern that only the service will check")
            if is_file:
                field = {
                    "type": "string",
                    "description": f"The file's text. {field.get('description', '')}".strip(),
                }
            name = self._declare(key, field, required=self._is_required and key in needed)
            keys["send_empty"].append(name)
            if key in needed and not self._is_required:
                keys["required_with_body"].append(name)
            if is_file:
                about = {"type": "string", "default": key, "description": f"The file name for {name}."}
                file_name = self._declare(f"{key}_name", about, required=False)
                keys["body"][key] = {"name": f"{{{file_name}}}", "content": f"{{{name}}}"}
                keys["files"].append(key)
            else:
                keys["body"][key] = f"{{{name}{conversions.get(key, '')}}}"
        return keys


def _has_fixed_fields(schema: Node) -> bool:
    return bool(schema.get("properties")) and not ("anyOf" in schema or schema.get("additionalProperties"))


def _is_file(field: Node) -> bool:
    """Return whether a form field is a file, or a list of files. A query sends one file for such a list."""
    return "binary" in (field.get("format"), field.get("items", {}).get("format"))
