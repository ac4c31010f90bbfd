"""Validates JMESPath expressions, and evaluates them on a service's response."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.visitor import Options, TreeInterpreter
from pydantic import AfterValidator, BeforeValidator

from .. import plugins
from ..errors import ToolError, suggestion
from ..text.times import iso

_LATEST_EPOCH_SECONDS = 10**11  # the year 5138; a larger number is taken as milliseconds


class _Functions(Functions):
    """JMESPath's built-in functions, and those that docs/queries.md adds."""

    def __init__(self, arguments: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        self._arguments = arguments
        self._headers = headers

    @signature({"types": ["string"]})
    def _func_arg(self, name: str) -> Any:
        return self._arguments.get(name)

    @signature({"types": ["string"]})
    def _func_header(self, name: str) -> str | None:
        return self._headers.get(name)

    @signature({"types": ["string", "null"]})
    def _func_lower(self, text: str | None) -> str:
        return (text or "").casefold()

    @signature({"types": ["object", "array"]})
    def _func_items(self, entries: dict[str, Any] | list[Any]) -> list[list[Any]]:
        # PHP writes an object as a list if its keys are 0, 1, 2 and so on.
        pairs = entries.items() if isinstance(entries, dict) else enumerate(entries)
        return [[str(key), value] for key, value in pairs]

    @signature({"types": ["number", "string", "null"]})
    def _func_iso(self, epoch: float | str | None) -> str | None:
        if not epoch or not (number := float(epoch)):
            return None
        return iso(datetime.fromtimestamp(number / (1000 if number > _LATEST_EPOCH_SECONDS else 1), UTC))


class Evaluator(TreeInterpreter):
    """Evaluates JMESPath expressions on one response."""

    def __init__(self, data: Any, arguments: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        super().__init__(Options(custom_functions=_Functions(arguments, headers)))
        self._data = data

    def value_of(self, expression: str) -> Any:
        try:
            return self.visit(parse(expression), self._data)
        except (ValueError, TypeError, OverflowError):  # the library's message quotes the whole value
            raise ToolError("The service's response is not in the form that the config expects.") from None

    def visit(self, node: Any, value: Any) -> Any:
        """Evaluate a node. Paths such as `a.b.c` are the most common, so each takes only this one call."""
        if not node["path"]:
            return getattr(self, "visit_" + node["type"])(node, value)
        for name in node["path"]:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def visit_multi_select_dict(self, node: Any, value: Any) -> Any:
        """Build an object without its null values, which would only use up the agent's context."""
        if value is None:
            return None
        return {
            pair["value"]: picked
            for pair in node["children"]
            if (picked := self.visit(pair["children"][0], value)) is not None
        }


@cache
def parse(expression: str) -> Any:
    """Return the expression's syntax tree, which is the same object each time. Each node gets a `path`."""
    tree = jmespath.compile(expression).parsed
    for node in _nodes_in(tree):
        if node["type"] == "function_expression":
            _add_function_of_feature(node["value"])
        node["path"] = _path_of(node)
    return tree


def _path_of(node: Any) -> tuple[str, ...]:
    """Return the names in a node such as `a.b.c`, or none if it is anything else."""
    steps = node["children"] if node["type"] == "subexpression" else [node]
    return tuple(step["value"] for step in steps) if all(step["type"] == "field" for step in steps) else ()


def _add_function_of_feature(name: str) -> None:
    """Import the function that a feature has under this name, if one has. It needs JMESPath's `signature`."""
    if name not in _Functions.FUNCTION_TABLE and (found := plugins.find("jmespath_function", name)):
        function = found.load()
        _Functions.FUNCTION_TABLE[name] = {
            "function": lambda functions, *arguments: function(*arguments),
            "signature": function.signature,
        }


def _nodes_in(node: Any) -> Iterator[Any]:
    """Yield the nodes of a tree, each after its children."""
    if isinstance(node, dict):  # the children of a slice are numbers
        for child in node["children"]:
            yield from _nodes_in(child)
        yield node


def _calls_in(expression: str) -> list[Any]:
    return [node for node in _nodes_in(parse(expression)) if node["type"] == "function_expression"]


def arguments_read_by(*expressions: str | None) -> set[str]:
    """Return the names that the expressions pass to `arg()`."""
    calls = [call for expression in expressions if expression for call in _calls_in(expression)]
    names = [call["children"][0] for call in calls if call["value"] == "arg"]
    return {str(name["value"]) for name in names if name["type"] == "literal"}


def _validate(expression: str) -> str:
    try:
        calls = _calls_in(expression)
    except JMESPathError as error:
        place = getattr(error, "lex_position", 0)
        raise ValueError(
            f"is not valid JMESPath, at: {expression[place : place + 30] or 'its end'}"
        ) from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    known = _Functions.FUNCTION_TABLE
    for call in calls:
        name, given = call["value"], len(call["children"])
        if name not in known:
            nearest = suggestion(name, [*known, *plugins.names("jmespath_function")])
            raise ValueError(f"there is no function {name}.{nearest}")
        takes = known[name]["signature"]
        if given < len(takes) or (given > len(takes) and not takes[-1].get("variadic")):
            raise ValueError(f"the function {name} takes {len(takes)} argument(s), not {given}")
    return expression


def _join_lines(lines: object) -> object:
    return (
        " ".join(lines) if isinstance(lines, list) and all(isinstance(one, str) for one in lines) else lines
    )


Expression = Annotated[
    str, AfterValidator(_validate), BeforeValidator(_join_lines, json_schema_input_type=str | list[str])
]
"""A JMESPath expression. A long one may be written as a list of lines."""
