"""Builds a query's request from a call's typed arguments and its raw `params` and `body`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote

from ..config.base import Block
from ..config.conversions import TIME_CONVERSIONS, end_of, start_of, text
from ..config.placeholders import Placeholder, names_in, placeholders_in
from ..config.queries import FORM, MULTIPART, SHAPED, Query
from ..errors import ToolError
from ..http.forms import encode_form
from ..http.urls import fill
from ..payloads.sizes import is_within
from ..text.times import iso
from ..validation.arguments import Arguments
from ..validation.patterns import fullmatch, linear_matcher, whole
from ..validation.schemas import Schema, defaults_of

_UPPER_WORD_OF = {"since": "until", "from": "to", "start": "end", "after": "before", "min": "max"}
_DROPPED: Any = object()


class Payload(NamedTuple):
    """The query parameters, headers and body of a request, with all placeholders filled."""

    params: dict[str, Any]
    body: Any
    headers: dict[str, str]


class _PayloadKeys(Block):
    """Holds a payload under its config keys, so that an unset variable is reported with its key."""

    params: Any
    body: Any
    headers: Any


@dataclass(frozen=True)
class QueryCall:
    """A call's arguments, split into typed values and raw `params` and `body`."""

    values: dict[str, Any]
    """The typed arguments that are present."""
    params: dict[str, Any]
    body: Any

    @property
    def is_raw(self) -> bool:
        """Whether the caller wrote part of the request, in which case `shape` may not fit the response."""
        return bool(self.params) or self.body is not None


class _Template:
    """A part of a config that contains a placeholder. The type keeps a caller's values from being filled."""

    names: set[str]
    """The names of its placeholders, at any depth."""
    needs_value: bool
    """Whether it is dropped if none of those names has a value."""
    fixed_parts: int
    """How many of its own entries or items have no placeholder."""


class _TemplateObject(_Template, dict[str, Any]):
    pass


class _TemplateArray(_Template, list[Any]):
    pass


_FILLED = (Placeholder, _Template)


class RequestBuilder:
    """Builds the requests of one query. It finds the placeholders once, when it is created."""

    def __init__(self, query: Query, typed: Mapping[str, Schema]) -> None:
        self._query = query
        self._defaults = defaults = defaults_of(typed)
        in_url = [
            name for name in query.url_names if name in query.placeholder_names and name not in query.params
        ]
        # Any other name in the URL is supplied by paging.
        url_arguments = [name for name in in_url if name in (query.arguments or ())]
        self._aliases = {name: name for name in url_arguments} | query.aliases
        self._aliased = Arguments({"properties": {name: typed[name] for name in self._aliases.values()}})
        self.required = [
            name for name in dict.fromkeys(url_arguments + query.required) if name not in defaults
        ]
        self._ranges = _Ranges(query)
        self._headers = _compile(query.headers)
        self._params, self._body = query.params, query.body
        if query.has_placeholders:
            self._params = {name: Placeholder(name) for name in in_url} | _compile(query.params)
            self._body = _compile(query.body)

    def is_quick(self, arguments: Mapping[str, Any]) -> bool:
        """Whether `read` and `build` take only a few milliseconds."""
        if not all(linear_matcher(whole(one.pattern)) for one in self._query.path_param_patterns.values()):
            return False
        raw_parts = [part for key in ("params", "body") if isinstance(part := arguments.get(key), dict)]
        aliased = ({key: part[key]} for part in raw_parts for key in self._aliases if key in part)
        return is_within(arguments, values=2000, characters=2**16) and all(
            map(self._aliased.is_quick, aliased)
        )

    def read(self, arguments: Mapping[str, Any]) -> QueryCall:
        """Apply the defaults, and separate the typed arguments from the raw `params` and `body`."""
        # Language models often pass an empty value for an argument that they do not need.
        sent = self._query.send_empty
        values = self._defaults | {
            name: one for name, one in arguments.items() if name in sent or one not in ("", [])
        }
        if not self._query.passes_through:
            return QueryCall(values, {}, None)
        body = raw_body(self._query.method, values)
        values.pop("body", None)
        params = self._extract_aliases(values.pop("params", {}), values)
        if isinstance(body, dict) and self._query.has_placeholders:
            rest = self._extract_aliases(body, values)
            # A body with only aliases still counts as raw, if the query has a body to merge it into.
            body = rest if rest or (body and isinstance(self._body, dict)) else None
        return QueryCall(values, params, body)

    def build(self, call: QueryCall, position: Mapping[str, Any], now: datetime) -> Payload:
        """Fill the placeholders from the call and from `position`, which holds the paging values."""
        params = self._params | call.params
        body: Any
        if isinstance(call.body, dict) and isinstance(self._body, dict):
            body = self._body | call.body
        else:
            body = self._body if call.body is None else call.body
        shaped = {SHAPED: True} if self._query.shape and not call.is_raw else {}
        filler = _TemplateFiller({**call.values, **position, **shaped}, now, self._query.send_empty)
        payload = Payload(
            params=filler.fill_root(params),
            body=filler.fill_root(body),
            headers={name: text(value) for name, value in filler.fill_root(self._headers).items()},
        )
        self._check_arguments(call, filler.names_seen)
        self._check_path(payload.params)
        if mistake := self._ranges.mistake_in(call.values, now):
            _raise_invalid(mistake)
        if self._query.unset:  # checked last, since a default that the caller replaced needs no variable
            _PayloadKeys.model_construct(**payload._asdict()).require_variables()
        return self._with_body_prepared(payload, call)

    def _with_body_prepared(self, payload: Payload, call: QueryCall) -> Payload:
        """Check or leave out an optional body, and encode the body as the query's `content_type`."""
        query, body = self._query, payload.body
        if query.required_with_body and call.body is None:
            # An argument that only has its default was not given, and does not call for a body.
            given = (name for name, one in call.values.items() if one != self._defaults.get(name, _DROPPED))
            if names_in(query.body).isdisjoint(given):
                return payload._replace(body=None)
            if missing := [name for name in query.required_with_body if name not in call.values]:
                _raise_invalid(" ".join(f"{name} is required." for name in missing))
        if body is None or not (content_type := query.content_type):
            return payload
        if content_type in (FORM, MULTIPART) and isinstance(body, dict):
            try:
                body, content_type = encode_form(body, content_type, query.files)
            except ValueError:
                _raise_invalid("A form cannot hold infinity, or half of a character.")
        headers = payload.headers | {"content-type": content_type}
        return payload._replace(body=body, headers=headers)

    def _extract_aliases(self, raw: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
        """Move each key of `raw` that stands for a typed argument into `values`, and return the rest."""
        for key, name in self._aliases.items():
            if raw.get(key) in (None, ""):
                continue
            value = self._aliased.parse({name: raw[key]})[name]
            if name in values and values[name] not in (value, self._defaults.get(name)):
                _raise_invalid(f"{name} is given twice, once as {key} in params or body. Keep one.")
            values[name] = value
        return {key: value for key, value in raw.items() if key not in self._aliases}

    def _check_path(self, params: Mapping[str, Any]) -> None:
        """Refuse a value for the URL that does not fit its pattern, in the form in which it is sent."""
        for name, pattern in self._query.path_param_patterns.items():
            segment, _ = fill(f"{{{name}}}", params)
            if not fullmatch(pattern.pattern, unquote(segment)):
                _raise_invalid(f"{name}: the whole value must match {pattern.pattern}. Nothing was sent.")

    def _check_arguments(self, call: QueryCall, names_seen: set[str]) -> None:
        """Refuse a call that lacks a required argument, or gives one that would be ignored."""
        query = self._query
        overwritten = [query.params.get(key) for key in call.params]
        if isinstance(query.body, dict) and isinstance(call.body, dict):
            overwritten += [query.body.get(key) for key in call.body]
        replaced = (query.placeholder_names - names_seen) | names_in(*overwritten)
        if missing := [name for name in self.required if name not in call.values and name not in replaced]:
            _raise_invalid(" ".join(f"{name} is required." for name in missing))
        ignored = [
            name
            for name, one in call.values.items()
            if (name in replaced or name not in names_seen) and one != self._defaults.get(name)
        ]
        if call.is_raw and ignored:
            _raise_invalid(
                f"With raw params or body, {', '.join(ignored)} would be ignored. Give one or the other."
            )


class _Ranges:
    """The pairs of a query's arguments that bound a range, such as `since` and `until`.

    They are two times, or two numbers named like `min_level` and `max_level`. A service answers a range
    that is upside down with no matches, so it is refused.
    """

    def __init__(self, query: Query) -> None:
        names = list(query.arguments or ())
        self._times = {
            one.name
            for one in (placeholders_in(query.params, query.body) if names else ())
            if TIME_CONVERSIONS.keys() & one.conversions
        }
        uppers = {
            name: "_".join(_UPPER_WORD_OF.get(word, word) for word in name.split("_")) for name in names
        }
        self._pairs = [(lower, upper) for lower, upper in uppers.items() if upper != lower and upper in names]

    def mistake_in(self, values: Mapping[str, Any], now: datetime) -> str | None:
        """Describe the first range that is upside down. The times must already be known to be valid."""
        for lower, upper in self._pairs:
            if lower not in values or upper not in values:
                continue
            low, high = values[lower], values[upper]
            if {lower, upper} <= self._times:
                if (start := start_of(low, now)) > (end := end_of(high, now)):
                    return (
                        f"{lower} ({iso(start)}) is later than {upper} ({iso(end)}), so nothing could match. "
                        f"Give the earlier time as {lower}, as in {lower}=2h, {upper}=1h."
                    )
            elif "min" in lower.split("_") and {type(low), type(high)} <= {int, float} and low > high:
                return f"{lower} is above {upper}, so nothing could match. Swap them."
        return None


class _TemplateFiller:
    """Replaces placeholders with values, and drops each clause whose placeholders have no value."""

    def __init__(self, values: Mapping[str, Any], now: datetime, send_empty: Collection[str]) -> None:
        self._values = values
        self._now = now
        self._nulls = {name for name in send_empty if name in values and values[name] is None}
        self.names_seen: set[str] = set()

    def fill_root(self, node: Any) -> Any:
        parts = node.values() if isinstance(node, dict) else [node]
        self.names_seen.update(*[part.names for part in parts if isinstance(part, _FILLED)])
        if isinstance(node, dict):
            return self._fill_entries(node)
        filled = self._fill(node)
        if filled is _DROPPED:
            return [] if isinstance(node, list) else None
        return filled

    def _fill_entries(self, node: dict[str, Any]) -> dict[str, Any]:
        return {key: filled for key, item in node.items() if (filled := self._fill(item)) is not _DROPPED}

    def _fill(self, node: Any) -> Any:
        if not isinstance(node, _FILLED):
            return node
        if node.needs_value and node.names.isdisjoint(self._values):
            return _DROPPED  # most clauses of a search are, so they are not walked
        if isinstance(node, _TemplateObject):
            entries = self._fill_entries(node)
            return entries if len(entries) > node.fixed_parts else _DROPPED
        if isinstance(node, _TemplateArray):
            return [filled for filled in map(self._fill, node) if filled is not _DROPPED] or _DROPPED
        assert isinstance(node, Placeholder)
        try:
            value = node.convert(self._values.get(node.name), self._now)
        except ValueError as error:
            _raise_invalid(f"{node.name}: {error}.")
        return _DROPPED if value is None and node.name not in self._nulls else value


def _compile(template: Any) -> Any:
    compiled: _TemplateObject | _TemplateArray
    if isinstance(template, dict):
        compiled = _TemplateObject({key: _compile(item) for key, item in template.items()})
    elif isinstance(template, list):
        compiled = _TemplateArray(map(_compile, template))
    else:
        return Placeholder.read(template) or template
    parts = compiled.values() if isinstance(compiled, dict) else compiled
    filled = [part for part in parts if isinstance(part, _FILLED)]
    compiled.names = {name for part in filled for name in part.names}
    compiled.fixed_parts = len(compiled) - len(filled)
    keeps_fixed_items = isinstance(compiled, list) and compiled.fixed_parts
    compiled.needs_value = not keeps_fixed_items and all(part.needs_value for part in filled)
    return compiled if filled else template


def _raise_invalid(mistake: str) -> NoReturn:
    raise ToolError(f"Invalid arguments. {mistake}") from None


def raw_body(method: str, arguments: Mapping[str, Any]) -> Any:
    """Return the caller's raw body, or `None` if it is only an empty value that stands for no body."""
    body = arguments.get("body")
    return None if body == "" or (method == "GET" and not body) else body
