"""Converts each OpenAPI operation into a query, with typed arguments for its parameters and its body."""

import itertools
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from aptl_mcp_common.config.api import HEADER_NAME
from aptl_mcp_common.config.problems import model_problems
from aptl_mcp_common.config.queries import FORM, MULTIPART, Query
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.http.headers import NOT_FOR_CALLERS
from aptl_mcp_common.redaction.names import is_credential_name
from aptl_mcp_common.validation.schemas import types_of

from .files import InexpressibleError
from .inlining import Inliner
from .spec import Node, Operation, Spec, as_object, first_paragraph
from .swagger2 import as_openapi3

_PATH_PARAMETER = re.compile(r"\{([^{}]+)\}")
_CHANGING_METHODS = ("DELETE", "PUT", "PATCH")
_SET_BY_THE_CLIENT = ("accept", "content-type", "authorization")
_MAX_ARGUMENT_NAME_LENGTH = 64  # Anthropic's API refuses a longer one
_JSON = re.compile(r"application/(\S+\+)?json\b|(application|\*)/\*")
_PLAIN_JSON = "application/json"


def queries_for(
    spec: Spec,
    operations: Sequence[Operation],
    *,
    longest_name: int,
    read_only: bool,
    taken: Sequence[str] = (),
) -> tuple[dict[str, Node], list[str]]:
    """Return the queries by name, and a note for the user on everything that could not be converted.

    Raises:
        ConfigError: `read_only` is set, and an operation's method always changes something.
    """
    if read_only and (changing := [one.route for one in operations if one.method in _CHANGING_METHODS]):
        raise ConfigError(
            f"--read-only would let a read-only caller run {_first_few(changing)}. Nothing was written. "
            "Choose only operations that read, and then add the others with --add."
        )
    queries: dict[str, Node] = {}
    names = set(taken)
    skipped = []
    names_by_note: dict[str, list[str]] = {}
    for operation in operations:
        try:
            builder = _QueryBuilder(spec, as_openapi3(spec, operation) if spec.is_swagger else operation)
            query = builder.query(read_only)
        except InexpressibleError as error:
            skipped.append(f"{operation.short_id} was skipped because {error}.")
            continue
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", operation.short_id)
        name = _unique_name(
            re.sub("[^a-z0-9]+", "_", words.lower()).strip("_") or "call", names, longest_name
        )
        names.add(name)
        queries[name] = query
        for note in builder.notes():
            names_by_note.setdefault(note, []).append(name)
    return queries, [*skipped, *(f"{', '.join(names)}: {note}." for note, names in names_by_note.items())]


def url_pattern(url: str) -> str:
    """Return a URL without the names of its placeholders, so that it can be compared with a spec's path."""
    return _PATH_PARAMETER.sub("{}", url)


def _first_few(items: Sequence[str], most: int = 5) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def _caller_may_set(header: str) -> bool:
    """Return whether a header can be an argument. A credential belongs in the config, not with the agent."""
    is_reserved = header.lower() in NOT_FOR_CALLERS or is_credential_name(header)
    return bool(HEADER_NAME.fullmatch(header)) and not is_reserved


def _unique_name(name: str, taken: Container[str], longest: int) -> str:
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    candidates = (name[: longest - len(suffix)].rstrip("_") + suffix for suffix in suffixes)
    return next(one for one in candidates if one not in taken)


class _QueryBuilder:
    """Builds the query for one operation, and collects notes on what it cannot express."""

    def __init__(self, spec: Spec, operation: Operation) -> None:
        self._spec = spec
        self._operation = operation
        self._inliner = Inliner(spec)
        self._arguments: dict[str, Node] = {}
        self._required: list[str] = []
        self._params: dict[str, str] = {}
        self._headers: dict[str, str] = {}
        self._send_empty: list[str] = []
        self._notes: list[str] = []

    def query(self, read_only: bool) -> Node:
        operation = self._operation
        if operation.method not in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            raise InexpressibleError(f"a query cannot use the method {operation.method}")
        if not re.match("/(?!/)", operation.path):
            raise InexpressibleError("its path does not start with one slash")
        if operation.node.get("servers") or operation.path_item.get("servers"):
            self._notes.append("the spec gives it its own server, but the query is sent to baseUrl")
        url = self._place_parameters()
        body = _BodyBuilder(
            self._spec.resolve(operation.node.get("requestBody")), self._inliner, self._declare
        )
        body_keys = body.build()
        self._notes += body.notes
        if read_only and operation.method == "POST":
            self._notes.append("warning: a POST is marked read-only; make sure that it changes nothing")
        optional = {
            "required": self._required,
            "params": self._params,
            "headers": self._headers,
            **body_keys,
            "send_empty": [*self._send_empty, *body_keys.get("send_empty", ())],
            "response_type": self._response_type(),
        }
        query = {
            "description": self._description(),
            "method": operation.method,
            "url": url,
            "read_only": read_only,
            "arguments": self._arguments,
            **{key: value for key, value in optional.items() if value},
        }
        try:
            Query.model_validate(query)
        except ValidationError as error:
            problem = next(model_problems("its query is invalid", query, error))
            raise InexpressibleError(str(problem).rstrip(".")) from None
        return query

    def notes(self) -> Iterator[str]:
        yield from self._notes
        for reason in dict.fromkeys(self._inliner.unchecked.values()):
            first, *others = (place for place, why in self._inliner.unchecked.items() if why == reason)
            more = f" (and {len(others)} more)" if others else ""
            yield f"{first}{more} {reason}, so its contents are not validated"
        for place, keywords in self._inliner.unenforced.items():
            yield f"{place} has rules that only the service will check ({', '.join(keywords)})"

    def _description(self) -> str:
        node = self._operation.node
        summary = first_paragraph(node.get("summary"), 120)
        details = first_paragraph(node.get("description"), 300)
        if details.startswith(summary):
            return details or self._operation.route
        return f"{summary.rstrip('.')}. {details}".strip()

    def _declare(self, wanted: str, schema: Node, *, required: bool, avoid: Container[str] = ()) -> str:
        """Add an argument, and return its name: `wanted`, made valid and unique."""
        name = re.sub(r"[^\w.-]+", "_", wanted, flags=re.ASCII)
        name = name if re.match("[A-Za-z_]", name) else f"_{name}"
        name = _unique_name(
            f"path_{name}" if name in avoid else name, self._arguments, _MAX_ARGUMENT_NAME_LENGTH
        )
        self._arguments[name] = schema
        self._required += [name] * required
        return name

    def _place_parameters(self) -> str:
        """Declare the parameters of the path, the query string and the headers, and return the URL."""
        operation = self._operation
        parameters = self._spec.parameters_of(operation)
        query_keys = {name for where, name in parameters if where == "query"}
        in_path = {}
        for key in dict.fromkeys(_PATH_PARAMETER.findall(operation.path)):
            parameter = parameters.get(("path", key), {})
            if parameter.get("style", "simple") != "simple":
                raise InexpressibleError(f"its path parameter {key} has the style {parameter['style']}")
            schema = self._schema_of(parameter, key)
            name = in_path[key] = self._declare(key, schema, required=True, avoid=query_keys)
            if "array" in types_of(schema):
                self._params[name] = f"{{{name}|commas}}"
        for (where, key), parameter in parameters.items():
            if where == "query":
                self._place_in_query(key, parameter)
            elif where == "path" or key.lower() in _SET_BY_THE_CLIENT:
                continue
            elif where == "header" and parameter.get("required") is True and _caller_may_set(key):
                self._place_in_header(key, parameter)
            else:
                kind = "required" if parameter.get("required") is True else "optional"
                self._notes.append(
                    f"its {kind} {where} {key} is not an argument; set it in api.default_headers"
                )
        return _PATH_PARAMETER.sub(lambda found: f"{{{in_path[found[1]]}}}", operation.path)

    def _place_in_query(self, key: str, parameter: Node) -> None:
        schema = self._schema_of(parameter, key)
        conversion = _list_conversion(parameter, schema)
        if "content" in parameter:
            conversion = "|json"
        elif "object" in types_of(schema) or conversion is None:
            problem = f"its query parameter {key} is an object, or a list in a style other than form"
            if parameter.get("required"):
                raise InexpressibleError(problem)
            self._notes.append(f"{problem}, so it was skipped")
            return
        name = self._declare(key, schema, required=parameter.get("required") is True)
        self._params[key] = f"{{{name}{conversion}}}"
        if types_of(schema) == ["string"] and (parameter.get("required") or parameter.get("allowEmptyValue")):
            self._send_empty.append(name)

    def _place_in_header(self, key: str, parameter: Node) -> None:
        schema = self._schema_of(parameter, key)
        style = parameter.get("style", "simple")
        if "content" not in parameter and ("object" in types_of(schema) or style != "simple"):
            raise InexpressibleError(f"its header {key} is an object, or a list that is not joined by commas")
        name = self._declare(key, schema, required=True)
        is_list = "array" in types_of(schema) and "content" not in parameter
        self._headers[key] = f"{{{name}|commas}}" if is_list else f"{{{name}}}"

    def _schema_of(self, parameter: Node, place: str) -> Node:
        holder = as_object(next(iter(as_object(parameter.get("content")).values()), parameter))
        schema = as_object(holder.get("schema")) or {"type": "string"}
        described = {"description": parameter["description"]} if parameter.get("description") else {}
        return self._inliner.inline(schema | described, place)

    def _response_type(self) -> str | None:
        responses = as_object(self._operation.node.get("responses"))
        kinds = [
            kind
            for status, response in responses.items()
            if status.startswith("2")
            for kind in as_object(self._spec.resolve(response).get("content"))
        ]
        if not kinds or any(map(_JSON.match, kinds)):
            return None
        if not any(re.match(r"text/|.*\b(xml|yaml)", kind) for kind in kinds):
            self._notes.append(f"its reply is {kinds[0]}, which is read as text")
        return "text"


def _list_conversion(parameter: Node, schema: Node) -> str | None:
    """Return the conversion that writes a parameter or form field in its style, or None if none does."""
    style = parameter.get("style", "form")
    if "array" not in types_of(schema) or parameter.get("explode", style == "form"):
        return ""
    return "|commas" if style == "form" else None


class _BodyBuilder:
    """Builds the keys of a query that describe its body. `declare` is that of the query's builder."""

    def __init__(self, request: Node, inliner: Inliner, declare: Callable[..., str]) -> None:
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
        if _JSON.match(bare_kind):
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
        return 1 if kind == _PLAIN_JSON else 2 if _JSON.match(kind) else 3 if kind.startswith(FORM) else 5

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
            if (conversion := _list_conversion(as_object(encoding.get(key)), field)) is not None:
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
