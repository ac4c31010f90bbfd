"""Writes the Python for the values and conditions of a map. `compiler.py` puts them together."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import count
from typing import Any

from . import values
from .conversions import CONVERSIONS
from .fields import FIELDS, OTHER_FIELDS, Field, Kind

EMPTY: Mapping[Kind, str] = {"text": "''", "number": "0", "list": "()"}

_SCRATCH = re.compile(r"_[a-z][a-z0-9_]{0,40}")
_PLACEHOLDER = re.compile(r"%\{([^{}]*)\}")
_READ_AS: Mapping[Kind, str] = {
    # The usual type costs no call.
    "text": "(v if type(v := {}) is str else text(v))",
    "number": "(v if type(v := {}) is int and 0 <= v < 2**32 else v and int_of(v) or 0)",
    "list": "(((v,) if type(v) is str else texts(v)) if (v := {}) else ())",
}


class MapError(Exception):
    """A map is faulty at the key that `place` leads to."""

    def __init__(self, place: tuple[str | int, ...], message: str) -> None:
        super().__init__(message)
        self.place = place


@dataclass(frozen=True)
class Scope:
    """The object at which the paths of a part start."""

    root: str
    """The variable that holds it."""
    path: tuple[str, ...] | None
    """Where it is in the document, unless a conversion made it."""
    is_dotted: bool
    """Whether its keys may hold dots."""
    objects: dict[tuple[str, ...], str]
    """The variables that already hold objects within it, by their paths."""


def field_named(name: str) -> Field:
    """Return a field that a map may set, or raise `ValueError`."""
    known = FIELDS | OTHER_FIELDS
    if name in known or _SCRATCH.fullmatch(name):
        return known.get(name, Field())
    close = get_close_matches(name[:100], known, 1)
    advice = f"Did you mean {close[0]}?" if close else "A name of your own begins with _, as in _text."
    raise ValueError(f"there is no field {name}. {advice}")


def variable(name: str) -> str:
    """Return the variable of a field."""
    return name.replace(".", "_").removeprefix("@")


class Code:
    """The body of a function that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.fields: set[str] = set()
        """The fields that it sets or reads."""
        self.names: dict[str, Any] = {
            "text": values.text,
            "texts": values.texts,
            "int_of": values.number,
            "is_among": values.is_among,
            "as_object": values.as_object,
            "undotted": values.undotted,
            "NOTHING": {},
        }
        """Its globals."""
        self._indent = 1
        self._numbers = count()

    def add(self, *lines: str) -> None:
        self.lines.extend(" " * self._indent + line for line in lines)

    def open(self, line: str) -> None:
        self.add(line)
        self._indent += 1

    @contextmanager
    def same_indent(self) -> Iterator[None]:
        """Close the blocks that are opened meanwhile."""
        indent = self._indent
        yield
        self._indent = indent

    def function(self, parameters: str, first_lines: list[str]) -> Any:
        lines = [f"def generated({parameters}):", *(f" {line}" for line in first_lines), *self.lines]
        exec(compile("\n".join(lines), "<field map>", "exec"), self.names)
        return self.names["generated"]

    def constant(self, value: object) -> str:
        """Return the name of a new global."""
        self.names[name := f"CONSTANT{next(self._numbers)}"] = value
        return name

    def pattern(self, source: str) -> str:
        """Return the name of a function that matches a regular expression. A file needs few of them."""
        names = self.names

        def compile_and_match(line: str) -> Any:
            names[name] = re.compile(source, re.DOTALL | re.ASCII).match
            return names[name](line)

        name = self.constant(compile_and_match)
        return name

    def assign(self, name: str, given: str | list[str] | None, scope: Scope) -> None:
        """Set a field to the first of its values that is not empty, or a list to all. `None` empties it."""
        field, target = field_named(name), variable(name)
        self.fields.add(name)
        options = [given] if isinstance(given, str) else given or []
        for one in options:
            if field.choices and one.startswith("=") and "%{" not in one and one[1:] not in field.choices:
                raise ValueError(f"should be one of ={', ='.join(field.choices)}")
        found = (" + " if field.kind == "list" else " or ").join(
            self.value(one, field.kind, scope) for one in options
        )
        self.add(f"{target} = {found} or {target}" if options else f"{target} = {EMPTY[field.kind]}")

    def value(self, given: str, kind: Kind, scope: Scope) -> str:
        """Return the expression for a value of a map, as this kind."""
        expression, found = self._raw(given, scope)
        return expression if found == kind else _READ_AS[kind].format(expression)

    def condition(self, given: Any, scope: Scope) -> str:
        """Return the expression for an object of tests that must all hold, or a list of such objects."""
        if isinstance(given, list):
            return " or ".join(self.condition(one, scope) for one in given)
        return " and ".join(self._test(subject, wanted, scope) for subject, wanted in given.items())

    def scope_at(self, given: str, scope: Scope) -> Scope:
        """Return the scope within the object that a value gives."""
        if given.startswith(("$", "=")) or "|" in given:
            root = f"object{next(self._numbers)}"
            self.add(f"{root} = as_object(v) if (v := {self._raw(given, scope)[0]}) else NOTHING")
            return Scope(root, None, scope.is_dotted, {})
        keys = _keys(given)
        root = self._object(keys, scope)
        return Scope(root, None if scope.path is None else (*scope.path, *keys), scope.is_dotted, {(): root})

    def _test(self, subject: str, wanted: Any, scope: Scope) -> str:
        expression, kind = self._raw(subject, scope)
        if isinstance(wanted, bool):
            is_there = expression if kind else f"((v := {expression}) or v == 0 and v is not False)"
            return is_there if wanted else f"not {is_there}"
        choices = self.constant(frozenset(map(values.text, wanted if isinstance(wanted, list) else [wanted])))
        if kind == "text":
            return f"{expression} in {choices}"
        return f"(v in {choices} if type(v := {expression}) is str else is_among(v, {choices}))"

    def _raw(self, given: str, scope: Scope) -> tuple[str, Kind | None]:
        """Return the expression for a value, and its kind if that is known before it is run."""
        if given.startswith("="):
            return self._template(given[1:], scope), "text"
        source, *conversions = (one.strip() for one in given.split("|"))
        kind: Kind | None = None
        if source.startswith("$"):
            expression, kind = variable(source[1:]), field_named(source[1:]).kind
            self.fields.add(source[1:])
        else:
            *parents, key = _keys(source)
            expression = f"{self._object(tuple(parents), scope)}.get({key!r}, '')"
        for name in conversions:
            if name not in CONVERSIONS:
                raise ValueError(f"there is no conversion {name}. There are {', '.join(CONVERSIONS)}")
            expression, kind = f"({self.constant(CONVERSIONS[name])}(v) if (v := {expression}) else '')", None
        return expression, kind

    def _template(self, template: str, scope: Scope) -> str:
        """A template gives nothing unless each of its placeholders has a value."""
        pieces, tests = [], []
        for position, piece in enumerate(_PLACEHOLDER.split(template)):
            if position % 2:
                tests.append(f"(piece{position} := {self.value(piece, 'text', scope)})")
                pieces.append(f"piece{position}")
            elif piece:
                pieces.append(repr(piece))
        joined = " + ".join(pieces) or "''"
        return f"({joined} if {' and '.join(tests)} else '')" if tests else joined

    def _object(self, keys: tuple[str, ...], scope: Scope) -> str:
        """Return the variable of the object at a path, which is first filled if this scope has none."""
        if not (keys or scope.is_dotted):
            return scope.root
        if keys not in scope.objects:
            found = f"{self._object(keys[:-1], scope)}.get({keys[-1]!r}, NOTHING)" if keys else scope.root
            name = scope.objects[keys] = f"object{next(self._numbers)}"
            if scope.is_dotted:
                self.add(f"if ({name} := {found}) is not NOTHING: {name} = undotted({name})")
            else:
                self.add(f"if type({name} := {found}) is not dict: {name} = as_object({name})")
        return scope.objects[keys]


def _keys(path: str) -> tuple[str, ...]:
    keys = tuple(path.split("."))
    if not all(keys) or len(keys) > 20:
        raise ValueError("should be a path such as alert.signature, a $field, or a text after =")
    return keys
