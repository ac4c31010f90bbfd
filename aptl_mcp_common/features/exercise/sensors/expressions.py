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
from .shapes import Shape

EMPTY: Mapping[Kind, str] = {"text": "''", "number": "0", "list": "()"}

_MAX_INDENT = 90  # Python allows 100
_MAX_CONVERSIONS = 10
_SCRATCH = re.compile(r"_[a-z][a-z0-9_]{0,40}")
_PLACEHOLDER = re.compile(r"%\{([^{}]*)\}")
_USUAL_TYPES: Mapping[Kind | None, Any] = {"text": str, "list": str | tuple[str, ...]}
_READ_AS: Mapping[Kind, str] = {
    # The usual type costs no call.
    "text": "(v if type(v := {}) is str else text(v))",
    "number": "((v if type(v) is int and 0 <= v < 2**32 else int_of(v)) if (v := {}) else 0)",
    "list": "(v if type(v := {}) is str else texts(v))",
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
    """The expression for it."""
    shape: Shape
    path: tuple[str, ...] | None
    """Where it is in the document, unless a conversion made it."""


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
            "flat": values.FLATTENED,
        }
        """Its globals."""
        self._indent = 1
        self._numbers = count()

    def add(self, *lines: str) -> None:
        self.lines.extend(" " * self._indent + line for line in lines)

    def open(self, line: str) -> None:
        if self._indent > _MAX_INDENT:
            raise MapError((), "it has too many conditions within each other")
        self.add(line)
        self._indent += 1

    @contextmanager
    def same_indent(self) -> Iterator[None]:
        """Close the blocks that are opened meanwhile."""
        indent = self._indent
        yield
        self._indent = indent

    def function(self, parameters: str) -> Any:
        """Return the function. Its fields are further parameters, since defaults are the fastest to set."""
        fields = (f", {variable(name)}={EMPTY[field_named(name).kind]}" for name in sorted(self.fields))
        lines = [f"def generated({parameters}{''.join(fields)}):", *self.lines]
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
        field, target, was_set = field_named(name), variable(name), name in self.fields
        self.fields.add(name)
        options = [given] if isinstance(given, str) else given or []
        for one in options:
            if field.choices and one.startswith("=") and "%{" not in one and one[1:] not in field.choices:
                raise ValueError(f"should be one of ={', ='.join(field.choices)}")
        found = [self.value(one, field.kind, scope) for one in options]
        if not found:
            self.add(f"{target} = {EMPTY[field.kind]}")
        elif field.kind != "list":
            self.add(f"{target} = {' or '.join(found + [target] * was_set)}")
        elif len(found) == 1:
            self.add(f"if v := {found[0]}: {target} = flat[v,] or {target}")
        else:
            self.add(f"{target} = flat[{', '.join(found)}] or {target}")

    def value(self, given: str, kind: Kind | None, scope: Scope) -> str:
        """Return the expression for a value of a map, as this kind or else as it is."""
        if given.startswith("="):
            return _read_as(kind, self._template(given[1:], scope), "text")
        source, *conversions = (one.strip() for one in given.split("|"))
        expression, found = self._source(source, None if conversions else kind, scope)
        if not conversions:
            return _read_as(kind, expression, found)
        if len(conversions) > _MAX_CONVERSIONS:
            raise ValueError(f"has more than {_MAX_CONVERSIONS} conversions")
        for position, name in enumerate(conversions, 1):
            if name not in CONVERSIONS:
                raise ValueError(f"there is no conversion {name}. There are {', '.join(CONVERSIONS)}")
            wanted = kind if position == len(conversions) else None
            converted = _read_as(wanted, f"{self.constant(CONVERSIONS[name])}(v)", None)
            expression = f"({converted} if (v := {expression}) else {EMPTY[wanted or 'text']})"
        return expression

    def condition(self, given: Any, scope: Scope) -> str:
        """Return the expression for an object of tests that must all hold, or a list of such objects."""
        if isinstance(given, list):
            return " or ".join(self.condition(one, scope) for one in given)
        return " and ".join(self._test(subject, wanted, scope) for subject, wanted in given.items())

    def scope_at(self, given: str, scope: Scope) -> Scope:
        """Open an `if` on the object that a value gives, and return the scope within it."""
        name = f"object{self._indent}"
        if given.startswith(("$", "=")) or "|" in given:
            shape, value = Shape(), self.value(given, None, scope)
            self.open(f"if (v := {value}) and ({name} := {self.constant(shape.conform)}(v)).exists:")
            return Scope(name, shape, None)
        expression, shape = _object(keys := _keys(given), scope)
        self.open(f"if ({name} := {expression}).exists:")
        return Scope(name, shape, None if scope.path is None else (*scope.path, *keys))

    def _test(self, subject: str, wanted: Any, scope: Scope) -> str:
        if isinstance(wanted, bool):
            return ("" if wanted else "not ") + self.value(subject, None, scope)
        if isinstance(wanted, str) and wanted.startswith("$"):
            return f"{self.value(subject, 'text', scope)} == {self.value(wanted, 'text', scope)}"
        listed = wanted if isinstance(wanted, list) else [wanted]
        choices = self.constant(frozenset([*listed, *map(str, listed)]))
        usual = type(listed[0])
        is_field = subject.startswith("$") and "|" not in subject
        if (
            field_named(subject[1:].strip()).kind == "text"
            if is_field
            else scope.shape.is_strict and usual is str
        ):
            return f"{self.value(subject, 'text', scope)} in {choices}"
        value = self.value(subject, None, scope)
        return f"(v in {choices} if type(v := {value}) is {usual.__name__} else is_among(v, {choices}))"

    def _source(self, source: str, wanted: Kind | None, scope: Scope) -> tuple[str, Kind | None]:
        """Return the expression for a field or a path, and its kind if that is known before it is run."""
        if source.startswith("$"):
            kind = field_named(source[1:]).kind
            self.fields.add(source[1:])
            return variable(source[1:]), kind
        *parents, key = _keys(source)
        parent, shape = _object(tuple(parents), scope)
        if shape.is_strict and wanted in _USUAL_TYPES:
            return f"{parent}.{shape.value(key, _USUAL_TYPES[wanted])}", wanted
        return f"{parent}.{shape.value(key)}", None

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


def _read_as(wanted: Kind | None, expression: str, found: Kind | None) -> str:
    if wanted is None or found == wanted or (found, wanted) == ("text", "list"):
        return expression
    return _READ_AS[wanted].format(expression)


def _object(keys: tuple[str, ...], scope: Scope) -> tuple[str, Shape]:
    expression, shape = scope.root, scope.shape
    for key in keys:
        attribute, shape = shape.object(key)
        expression += f".{attribute}"
    return expression, shape


def _keys(path: str) -> tuple[str, ...]:
    keys = tuple(path.split("."))
    if not all(keys) or len(keys) > 20:
        raise ValueError("should be a path such as alert.signature, a $field, or a text after =")
    return keys
