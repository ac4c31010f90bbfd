"""Parses an OpenAPI file in JSON or YAML, with limits on its size and depth."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ...config.files import read_text
from ...config.problems import syntax_problem
from ...errors import Problem, UnusableFileError
from ...util.nesting import MAX_NESTING, nested_deeper_than

MAX_SPEC_BYTES = 32 * 1024 * 1024
MAX_YAML_NODES = 2_000_000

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


def read_document(path: Path) -> Any:
    text = read_text(path, MAX_SPEC_BYTES)
    try:
        if not text.lstrip().startswith("{"):
            _check_limits(text)
            return yaml.load(text, _Loader)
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


def _check_limits(text: str) -> None:
    """Check size and depth before loading. Aliases multiply values, and nesting overflows the C stack."""
    nodes = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = nodes - start
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_NESTING:
            raise ValueError(_TOO_DEEP)
        if nodes > MAX_YAML_NODES:
            raise ValueError(f"it has more than {MAX_YAML_NODES:,} values, once its aliases are expanded.")
