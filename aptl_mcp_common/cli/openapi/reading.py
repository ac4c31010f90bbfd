"""Parses an OpenAPI file in JSON or YAML, with limits on its size and depth."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...config.files import read_text
from ...config.problems import syntax_problem
from ...errors import Problem, UnusableFileError
from ...util.nesting import MAX_NESTING, nested_deeper_than

MAX_SPEC_BYTES = 32 * 1024 * 1024
MAX_VALUES = 2_000_000

_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep."


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A YAML loader with JSON's types, as OpenAPI requires: `no`, `010` and dates stay strings."""

    yaml_implicit_resolvers: Any = {}  # noqa: RUF012 - the library's own attribute


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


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


class _Extent(NamedTuple):
    values: int
    characters: int
    depth: int


def read_document(path: Path, allowance: Allowance) -> Any:
    text = read_text(path, MAX_SPEC_BYTES)
    try:
        if not text.lstrip().startswith("{"):
            _check_limits(text, allowance)
            return yaml.load(text, _Loader)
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


def _check_limits(text: str, allowance: Allowance) -> None:
    """Check size and depth before loading. Aliases multiply both, and nesting overflows the C stack."""
    anchors: dict[str | None, _Extent] = {}
    # Each open collection has its anchor and what was left at its start, and then its deepest item so far.
    starts: list[tuple[str | None, int, int]] = []
    depths = [0]
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            starts.append((event.anchor, allowance.values, allowance.characters))
            depths.append(0)
            extent = _Extent(1, 0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values, characters = starts.pop()
            extent = _Extent(0, 0, depths.pop() + 1)
            anchors[anchor] = _Extent(
                values - allowance.values, characters - allowance.characters, extent.depth
            )
        elif isinstance(event, yaml.ScalarEvent):
            extent = anchors[event.anchor] = _Extent(1, len(event.value), 0)
        elif isinstance(event, yaml.AliasEvent):
            extent = anchors.get(event.anchor, _Extent(1, 0, 0))  # an alias may be inside its own anchor
        else:
            continue
        allowance.take(extent.values, extent.characters)
        depths[-1] = max(depths[-1], extent.depth)
        if len(starts) + extent.depth > MAX_NESTING:
            raise ValueError(_TOO_DEEP)
