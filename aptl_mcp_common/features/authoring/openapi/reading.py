"""Parses an OpenAPI file in JSON or YAML, with limits on its size and depth."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from aptl_mcp_common.config.files import read_text
from aptl_mcp_common.config.problems import syntax_problem
from aptl_mcp_common.errors import Problem, UnusableFileError
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than

MAX_SPEC_BYTES = 32 * 1024 * 1024
MAX_VALUES = 2_000_000

_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep."
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}


@dataclass
class Allowance:
    """What is left for all the files of one spec, counted with their aliases expanded."""

    values: int = MAX_VALUES
    characters: int = MAX_SPEC_BYTES

    def take(self, values: int, characters: int) -> None:
        self.values -= values
        self.characters -= characters
        if self.values < 0 or self.characters < 0:
            limit = f"{MAX_VALUES:,} values" if self.values < 0 else f"{MAX_SPEC_BYTES:,} characters"
            raise ValueError(f"the spec has more than {limit}, once any aliases are expanded.")


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    depth: int


def read_document(path: Path, allowance: Allowance) -> Any:
    text = read_text(path, MAX_SPEC_BYTES)
    try:
        if not text.lstrip().startswith("{"):
            return _YamlReader(text, allowance).document()
        allowance.take(sum(map(text.count, ",[{")), len(text))
        document = json.loads(text)
        if not nested_deeper_than(MAX_NESTING, document):
            return document
        problem = Problem(str(path), _TOO_DEEP)
    except RecursionError:
        problem = Problem(str(path), _TOO_DEEP)
    except json.JSONDecodeError as error:
        problem = syntax_problem(str(path), error)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        tabbed = mark and text.startswith("\t", mark.index)
        message = "indent with spaces, not tabs." if tabbed else f"{error.problem}."
        problem = Problem(str(path), message, line=mark.line + 1 if mark else None)
    except (yaml.YAMLError, ValueError) as error:
        problem = Problem(str(path), str(error))
    raise UnusableFileError([problem])


class _YamlReader:
    """Builds a document from YAML's events, and counts its size and depth, which aliases multiply.

    `yaml.load` has no limits, and its tree of nodes takes ten times the memory of the document.
    """

    def __init__(self, text: str, allowance: Allowance) -> None:
        self._next_event = _Parser(text).get_event
        self._allowance = allowance
        self._anchors: dict[str | None, _Anchored] = {}
        self._deepest = 0

    def document(self) -> Any:
        documents = []
        while event := self._next_event():
            if isinstance(event, yaml.NodeEvent):
                documents.append(self._value(event, 0))
        # A file that ends in `---` has an empty document after it.
        if len(documents := [one for one in documents if one is not None]) > 1:
            raise ValueError("it has several YAML documents. Keep only the spec.")
        return next(iter(documents), None)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            if not (anchored := self._anchors.get(event.anchor)):
                raise _error_at(event, f"the alias *{event.anchor} comes before the end of its anchor")
            self._allowance.take(anchored.values, anchored.characters)
            self._reach(depth + anchored.depth)
            return anchored.value
        if not event.anchor:
            return self._written(event, depth)
        left, values, characters = self._allowance, self._allowance.values, self._allowance.characters
        deepest, self._deepest = self._deepest, depth
        value = self._written(event, depth)
        size = values - left.values, characters - left.characters
        self._anchors[event.anchor] = _Anchored(value, *size, self._deepest - depth)
        self._reach(deepest)
        return value

    def _written(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent:
            self._allowance.take(1, len(event.value))
            return _scalar(event)
        self._allowance.take(1, 0)
        self._reach(depth + 1)
        items = []
        while not isinstance(item := self._next_event(), yaml.CollectionEndEvent):
            items.append(self._value(item, depth + 1))
        if type(event) is yaml.SequenceStartEvent:
            return items
        try:
            return _merged(dict(zip(items[::2], items[1::2], strict=True)), items)
        except (TypeError, AttributeError):
            raise _error_at(event, "a key here is not text, or `<<` is not given a mapping") from None

    def _reach(self, depth: int) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_NESTING:
                raise ValueError(_TOO_DEEP)


def _scalar(event: yaml.ScalarEvent) -> Any:
    """Return a value with JSON's types, as OpenAPI requires: `no`, `010` and dates stay strings."""
    text = event.value
    if event.tag and event.tag.startswith("!") and event.tag != "!":
        raise _error_at(event, f"the tag {event.tag} is not known")
    if not (event.tag in _TYPED_TAGS if event.tag else event.implicit[0]):
        return text
    if number := _NUMBER.fullmatch(text):
        return float(text) if number.lastindex else int(text)
    return _CONSTANTS.get(text, text)


def _merged(mapping: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
    """Replace each `<<` by the keys of its mappings. In one list, the first to have a key wins."""
    if "<<" not in mapping:
        return mapping
    del mapping["<<"]
    given = (value for key, value in zip(items[::2], items[1::2], strict=True) if key == "<<")
    bases = (base for one in given for base in (one[::-1] if isinstance(one, list) else [one]))
    return {key: value for base in (*bases, mapping) for key, value in base.items()}


def _error_at(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
