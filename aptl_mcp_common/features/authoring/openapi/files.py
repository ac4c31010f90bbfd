"""Parses the files of a spec, in JSON or YAML and within limits, and follows their `$ref` links."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import yaml
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from aptl_mcp_common.config.files import is_file, read_text
from aptl_mcp_common.config.problems import syntax_problem
from aptl_mcp_common.errors import AptlError, Problem, UnusableFileError
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than

MAX_FILES = 2000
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


class InexpressibleError(AptlError):
    """An operation of an OpenAPI spec cannot be written as a query.

    The message is a clause that gives the reason, and is shown after the word "because".
    """


class Reference(str):
    """The text of a `$ref`, with the file that it was written in."""

    origin: Path

    @property
    def target(self) -> tuple[str, str]:
        """The file and the JSON pointer that it names. Two references to one place have the same target."""
        name, _, pointer = map(unquote, self.partition("#"))
        return os.path.normpath(self.origin.parent / name if name else self.origin), pointer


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


class SpecFiles:
    """The files of one spec. Each is read when a reference first leads to it.

    A spec is someone else's file, so it can make us read nothing outside its folder, and nothing remote.
    """

    def __init__(self, path: Path) -> None:
        self._folder = path.parent.resolve()
        path = self._folder / path.name
        self._allowance = Allowance()
        self.root = _read(path, self._allowance)
        self._resolvers = {str(path): _resolver(self.root)}
        self._failures: dict[str, str] = {}
        self._bytes_read = 0

    def follow(self, reference: Reference) -> Any:
        """Return the value that a reference names, or raise `InexpressibleError`."""
        address = reference.partition("#")[0]
        if ":" in address or address.startswith("//"):
            raise InexpressibleError(f"it refers to a URL ({address}); save that file beside the spec")
        file, pointer = reference.target
        if file not in self._resolvers and (fault := self._failures.get(file) or self._load(file)):
            self._failures[file] = fault
            raise InexpressibleError(f"it refers to {address}, {fault}")
        try:
            return self._resolvers[file].lookup(f"#{quote(pointer)}").contents
        except (Unresolvable, TypeError, ValueError):  # the last two, for a step into a number or a list
            raise InexpressibleError(f"it refers to {reference}, which is not in the file") from None

    def _load(self, file: str) -> str | None:
        """Read a file into `_resolvers`, or return why it cannot be read."""
        if "\0" in file or not Path(os.path.realpath(file)).is_relative_to(self._folder):
            return "which is outside the spec's folder"
        if not is_file(path := Path(file)):
            return "which is not in the spec's folder; download the spec with all its files"
        self._bytes_read += path.stat().st_size
        if self._bytes_read > MAX_SPEC_BYTES or len(self._resolvers) > MAX_FILES:
            return f"but a spec may refer to at most {MAX_FILES:,} files, of {MAX_SPEC_BYTES:,} bytes in all"
        try:
            self._resolvers[file] = _resolver(_read(path, self._allowance))
        except UnusableFileError as error:
            return f"which cannot be read: {str(error).rstrip('.')}"
        return None


def _resolver(document: Any) -> Any:
    """Return what follows pointers in one file. It is opaque, as a spec is no schema and has no `$id`."""
    return Registry[Any]().resolver_with_root(Resource.opaque(document))


def _read(path: Path, allowance: Allowance) -> Any:
    """Parse a file, and turn the text of each `$ref` into a `Reference`."""
    document = read_document(path, allowance)
    pending, seen = [document], set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict | list) or id(node) in seen:  # YAML's aliases share their nodes
            continue
        seen.add(id(node))
        if isinstance(node, dict) and isinstance(node.get("$ref"), str):
            node["$ref"] = Reference(node["$ref"])
            node["$ref"].origin = path
        pending += node.values() if isinstance(node, dict) else node
    return document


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
            mapping = _merged(dict(zip(items[::2], items[1::2], strict=True)), items)
            return {str(key): value for key, value in mapping.items()}  # as in JSON, for a `$ref` to 200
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
