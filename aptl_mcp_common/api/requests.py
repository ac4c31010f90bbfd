"""Builds a query's request from a call: its typed arguments, and the caller's own `params` and `body`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from ..config.base import Block
from ..config.placeholders import Placeholder
from ..config.queries import SHAPED, Query
from ..dispatch.arguments import Arguments
from ..dispatch.schemas import Schema
from ..errors import ToolError

_DROPPED: Any = object()


class Payload(Block):
    """What one call sends."""

    params: dict[str, Any]
    body: Any


@dataclass(frozen=True)
class Call:
    values: dict[str, Any]
    """The typed arguments that are present."""
    params: dict[str, Any]
    body: Any

    @property
    def is_raw(self) -> bool:
        """The caller wrote part of the request, so a shape may no longer fit the reply."""
        return bool(self.params) or self.body is not None


class _Object(dict[str, Any]):
    """An object of the config with a placeholder in it. A caller's objects are never searched."""


class _Array(list[Any]):
    pass


class RequestBuilder:
    """One query's request, with its placeholders found once."""

    def __init__(self, query: Query, typed: Mapping[str, Schema]) -> None:
        self._query = query
        self._defaults = defaults = {name: one["default"] for name, one in typed.items() if "default" in one}
        in_url = [name for name in query.url_names if name in query.sent and name not in query.params]
        asked_for = [name for name in in_url if name in (query.arguments or ())]  # paging supplies the rest
        self._aliases = {name: name for name in asked_for} | query.aliases
        self._aliased = Arguments({"properties": {name: typed[name] for name in self._aliases.values()}})
        self.required = [name for name in dict.fromkeys(asked_for + query.required) if name not in defaults]
        self._params, self._body = query.params, query.body
        if query.has_placeholders:
            self._params = {name: Placeholder(name) for name in in_url} | _compiled(query.params)
            self._body = _compiled(query.body)

    def read(self, arguments: Mapping[str, Any]) -> Call:
        # Models fill an argument that they do not need with an empty value.
        values = {**self._defaults, **{name: one for name, one in arguments.items() if one not in ("", [])}}
        if not self._query.passes_through:
            return Call(values, {}, None)
        body = body_given(self._query.method, values)
        values.pop("body", None)
        params = self._without_aliases(values.pop("params", {}), values)
        if isinstance(body, dict) and self._query.has_placeholders:
            rest = self._without_aliases(body, values)
            # Aliases alone make it the caller's own body too, unless the query has none to lay it over.
            body = rest if rest or (body and isinstance(self._body, dict)) else None
        return Call(values, params, body)

    def build(self, call: Call, position: Mapping[str, Any], now: datetime) -> Payload:
        """`position` has the values that paging supplies."""
        params = self._params | call.params
        body: Any
        if isinstance(call.body, dict) and isinstance(self._body, dict):
            body = self._body | call.body
        else:
            body = self._body if call.body is None else call.body
        shaped = {SHAPED: True} if self._query.shape and not call.is_raw else {}
        filling = _Filling({**call.values, **position, **shaped}, now)
        payload = Payload.model_construct(params=filling.root(params), body=filling.root(body))
        self._check(call, filling.met)
        if self._query.unset:  # only now, as a default that the caller replaced needs no variable
            payload.require_variables()
        return payload

    def _without_aliases(self, own: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
        """Move into `values` what stands for an argument."""
        for key, name in self._aliases.items():
            if own.get(key) in (None, ""):
                continue
            value = self._aliased.parse({name: own[key]})[name]
            if name in values and values[name] not in (value, self._defaults.get(name)):
                _refuse(f"{name} is given twice, once as {key} in params or body. Keep one.")
            values[name] = value
        return {key: value for key, value in own.items() if key not in self._aliases}

    def _check(self, call: Call, met: set[str]) -> None:
        replaced = self._query.sent - met  # the caller's own keys took their place
        if missing := [name for name in self.required if name not in call.values and name not in replaced]:
            _refuse(" ".join(f"{name} is required." for name in missing))
        ignored = [
            name for name, one in call.values.items() if name not in met and one != self._defaults.get(name)
        ]
        if call.is_raw and ignored:
            _refuse(
                f"With your own params or body, {', '.join(ignored)} would be ignored. Give one or the other."
            )


class _Filling:
    """Puts values in the place of placeholders, and drops each clause that gets none."""

    def __init__(self, values: Mapping[str, Any], now: datetime) -> None:
        self._values = values
        self._now = now
        self.met: set[str] = set()

    def root(self, node: Any) -> Any:
        if isinstance(node, dict):
            return self._entries(node)
        filled = self._fill(node)
        if filled is _DROPPED:
            return [] if isinstance(node, list) else None
        return filled

    def _entries(self, node: dict[str, Any]) -> dict[str, Any]:
        return {key: filled for key, item in node.items() if (filled := self._fill(item)) is not _DROPPED}

    def _fill(self, node: Any) -> Any:
        if isinstance(node, _Object):
            entries = self._entries(node)
            return entries if any(_is_open(node[key]) for key in entries) else _DROPPED
        if isinstance(node, _Array):
            return [filled for filled in map(self._fill, node) if filled is not _DROPPED] or _DROPPED
        if not isinstance(node, Placeholder):
            return node
        self.met.add(node.name)
        try:
            value = node.convert(self._values.get(node.name), self._now)
        except ValueError as error:
            _refuse(f"{node.name}: {error}.")
        return _DROPPED if value is None else value


def _compiled(template: Any) -> Any:
    if isinstance(template, dict):
        entries = {key: _compiled(item) for key, item in template.items()}
        return _Object(entries) if any(map(_is_open, entries.values())) else template
    if isinstance(template, list):
        items = [_compiled(item) for item in template]
        return _Array(items) if any(map(_is_open, items)) else template
    return Placeholder.read(template) or template


def _is_open(node: object) -> bool:
    return isinstance(node, Placeholder | _Object | _Array)


def _refuse(mistake: str) -> NoReturn:
    raise ToolError(f"Invalid arguments. {mistake}") from None


def body_given(method: str, arguments: Mapping[str, Any]) -> Any:
    """The caller's body, if it is more than a filler."""
    body = arguments.get("body")
    return None if body == "" or (method == "GET" and not body) else body
