"""Finds a misspelt name in a `shape`. JMESPath gives null for it, as for a field that is really absent."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from ..errors import suggestion
from .expressions import Evaluator, parse

_OPTIONAL = {"or_expression", "and_expression", "not_expression", "expref"}
_MAX_KEYS_COMPARED = 500
_SHORTEST_NAME_COMPARED = 4  # shorter names, such as id and ip, are one letter apart by chance


class ShapeEvaluator(Evaluator):
    """An evaluator that notes which of the names that it reads were never there."""

    def __init__(self, data: Any, arguments: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        super().__init__(data, arguments, headers)
        self._plain = Evaluator(data, arguments, headers)
        self._found: set[int] = set()
        self._lacking: dict[int, dict[str, Any]] = {}

    def visit(self, node: Any, value: Any) -> Any:
        kind = node["type"]
        if kind in _OPTIONAL or id(node) in self._found:  # there is nothing to note, so rows need not pay
            return self._plain.visit(node, value)
        if kind == "field" and isinstance(value, dict):
            if node["value"] in value:
                self._found.add(id(node))
            elif value:
                self._lacking[id(node)] = value
        result = getattr(self, "visit_" + kind)(node, value)
        if result is not None and node["path"]:
            self._found.add(id(node))
        return result

    def misspelling_in(self, shape: str, result: Any) -> str | None:
        """Describe a name that explains why `result`, which this evaluator made of `shape`, lacks data."""
        if not self._lacking:
            return None
        fields, is_hollow = _fields_of(shape), _is_hollow(result)
        named = {node["value"] for node, _ in fields}
        for node, role in fields:
            if role == "optional" or id(node) in self._found or id(node) not in self._lacking:
                continue
            name, lacking = node["value"], self._lacking[id(node)]
            keys = [key for key, _ in zip(lacking, range(_MAX_KEYS_COMPARED), strict=False)]
            # A single field may well be absent, so only a key that is one slip away shows a mistake.
            slips = [key for key in keys if key not in named and _is_one_slip_from(name, key)]
            if slips or (is_hollow and role == "picked"):
                hint = f" Did you mean {slips[0]}?" if slips else _hint(name, keys)
                return (
                    f"The config's shape reads the field {name}, which is not there in the response.{hint} "
                    f"The operator corrects the shape, or writes {name} || `null` if it may be absent."
                )
        return None


def _hint(name: str, keys: list[str]) -> str:
    return suggestion(name, keys) or f" The fields there are {', '.join(key[:40] for key in keys[:12])}."


@cache
def _fields_of(shape: str) -> list[tuple[Any, str]]:
    return list(_fields([parse(shape)], "picked"))


def _fields(nodes: Iterable[Any], role: str) -> Iterator[tuple[Any, str]]:
    """Yield each field with its role: it is picked, tested in a filter, or optional as it has a fallback."""
    for node in nodes:
        if not isinstance(node, dict):  # the children of a slice are numbers
            continue
        kind, children = node["type"], node["children"]
        if kind == "field":
            yield node, role
        elif kind in _OPTIONAL or (kind == "function_expression" and node["value"] == "not_null"):
            yield from _fields(children, "optional")
        elif kind == "filter_projection":
            yield from _fields(children[:2], role)
            yield from _fields(children[2:], "optional" if role == "optional" else "tested")
        else:
            yield from _fields(children, role)


def _is_hollow(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_hollow, value.values() if isinstance(value, dict) else value))
    return value is None


def _is_one_slip_from(name: str, key: str) -> bool:
    """Tell whether two names differ only in case and separators, or by one letter or one swap."""
    one, other = (text.lower().replace("_", "").replace("-", "") for text in (name, key[:200]))
    if len(one) < _SHORTEST_NAME_COMPARED or abs(len(one) - len(other)) > 1:
        return False
    same = next((n for n, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    if same is None:
        return True
    one, other = one[same:], other[same:]
    return other in (one[1:], other[0] + one, other[0] + one[1:], one[1::-1] + one[2:])
