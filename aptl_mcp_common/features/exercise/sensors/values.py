"""Reads the values of a document as the type that a field needs, whichever type the sensor gave them."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

Document = dict[str, Any]

MAX_NAME_LENGTH = 255

_MAX_REMEMBERED = 4096
_OWN_VALUE = ""
"""Of the keys `a` and `a.b` in one object, the first is kept under this key within `a`."""
_MAX_LIST_LENGTH = 64


def text(value: Any) -> str:
    """Return a value as text, which is empty if there is none. A list gives its first item."""
    kind = type(value)
    if kind is int or kind is str or kind is float:
        return str(value)
    if kind is bool:
        return "true" if value else "false"
    if kind is dict:
        return text(value.get(_OWN_VALUE))
    return text(value[0]) if kind in (list, tuple) and value else ""


def texts(value: Any) -> tuple[str, ...]:
    """Return the items of a list as texts, or a single value as the only one."""
    items = value[:_MAX_LIST_LENGTH] if type(value) in (list, tuple) else (value,)
    return tuple([found for one in items if (found := one if type(one) is str else text(one))])


class Remembered(dict[Any, Any]):
    """The results of a function, which an index finds faster than any call. Long keys are not kept."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Any) -> Any:
        result = self._function(key)
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        if len(str(key)) < 1000:
            self[key] = result
        return result


def _flattened(lists: tuple[str | tuple[str, ...], ...]) -> tuple[str, ...]:
    items = dict.fromkeys(item[:MAX_NAME_LENGTH] for one in lists for item in texts(one))
    return tuple(items)[:_MAX_LIST_LENGTH]


FLATTENED = Remembered(_flattened)
"""The items of several lists or single texts, each once."""


def number(value: Any) -> int:
    """Return a port or a process id, or 0. Windows writes some in hexadecimal, and Wazuh adds `.000000`."""
    if type(value) is str and len(value) < 10 and value.isdecimal():
        return int(value)
    digits = text(value).partition(".")[0]
    if 0 < len(digits) <= 10:
        with suppress(ValueError):
            found = int(digits, 16 if digits.startswith("0x") else 10)
            return found if 0 <= found < 2**32 else 0
    return 0


def is_among(value: Any, choices: Collection[str]) -> bool:
    """Return whether a value, or any item of a list, is one of these texts."""
    if type(value) is not list and type(value) is not tuple:
        return (value if type(value) is str else text(value)) in choices
    return any(one in choices for one in texts(value))


def as_object(value: Any) -> Document:
    """Return an object as it is, and a list of objects as one object of lists."""
    if type(value) is not list:
        return value if type(value) is dict else {}
    merged: Document = {}
    for item in value[:_MAX_LIST_LENGTH]:
        for key, inner in item.items() if type(item) is dict else ():
            merged.setdefault(key, []).append(inner)
    return merged


def undotted(value: Any) -> Document:
    """Return a value as an object in which `{"a.b.c": 1}` has become `{"a": {"b.c": 1}}`."""
    given = value if type(value) is dict else as_object(value)
    if "." not in "".join(given):
        return given
    result: Document = {}
    groups: dict[str, Document] = {}
    for key, inner in given.items():
        first, dot, rest = key.partition(".")
        if dot:
            groups.setdefault(first, {})[rest] = inner
        else:
            result[key] = inner
    for key, group in groups.items():
        if key in result:
            group = (as_object(result[key]) or {_OWN_VALUE: result[key]}) | group
        result[key] = group
    return result


def nested(value: Any) -> Any:
    """Return the `fields` of a search hit, whose keys are dotted and whose values are lists, as a source."""
    if type(value) is list and len(value) == 1:
        return nested(value[0])
    return {key: nested(inner) for key, inner in undotted(value).items()} if type(value) is dict else value


def add_leaves(found: list[str], value: Any, ignored: Mapping[str, Any]) -> None:
    """Add the texts and numbers within a value. `ignored` is a tree of keys, whose ends are `None`."""
    if type(value) is dict:
        for key, inner in (undotted(value) if ignored else value).items():
            if type(inner) is str and key not in ignored:  # the usual case costs no call
                found.append(inner)
            elif (below := ignored.get(key, {})) is not None:
                add_leaves(found, inner, below)
    elif type(value) is list:
        for item in value:
            add_leaves(found, item, ignored)
    elif type(value) in (str, int, float):
        found.append(str(value))
