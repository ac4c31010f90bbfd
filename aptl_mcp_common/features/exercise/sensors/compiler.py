"""Compiles a field map into one Python function, which is several times as fast as walking the map.

Each field is a local variable, which is empty until a part of the map sets it. A text from a map reaches the
code only through `repr`, or as a name that `expressions.py` has checked.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .events import Event
from .expressions import Code, MapError, Scope, field_named, variable
from .fields import FIELDS
from .finishing import write_event
from .patterns import needed_text, translate
from .shapes import Shape
from .values import Document

Part = Mapping[str, Any]
"""A map, or a part of one, as `map_files.py` describes it."""
Reader = Callable[[Any, Document | bytes, str, str], Event | None]
"""Gets a record in its shape, all of it or its line, and the id and the sensor to use if it names none.

A metric gives `None`. A record that the map does not apply to, or that has no time, raises `ValueError`.
"""

_PARAMETERS = "record, document, fallback_id, sensor"
_REFUSAL = "raise ValueError('No map describes it.')"
_MAX_LINES = 10_000
_MAX_DEPTH = 18  # Python allows 20 loops within each other
_MAX_NEEDED_TEXTS = 3
_CAPTURED = {"text": "v", "number": "int(v) if len(v) < 10 and v.isdecimal() else int_of(v)", "list": "(v,)"}
_REFERENCE = re.compile(r"\$([\w.@]+)")


def compile_reader(field_map: Part, maps: Mapping[str, Part], shape: Shape) -> Reader:
    """Return the function that reads the records that a chooser has found to be of this format.

    Args:
        field_map: The map of the format.
        maps: The maps that it can `use`.
        shape: Gets the keys that it reads.

    Raises:
        MapError: The map is faulty.
    """
    compiler = _Compiler(maps, _references([field_map, *maps.values()]))
    untested = {key: value for key, value in field_map.items() if key not in ("when", "unless")}
    with compiler.code.same_indent():
        compiler.code.open("while True:")
        compiler.part(untested, Scope("record", shape, ()), (), "break")
        compiler.code.add(_REFUSAL)
    write_event(compiler.code, compiler.ignored)
    reader: Reader = compiler.code.function(_PARAMETERS)
    return reader


def compile_chooser(readers: Sequence[tuple[Part, Reader]], shape: Shape) -> Reader:
    """Return a function that hands a record to the reader of the first map whose conditions it meets."""
    compiler = _Compiler({}, set())
    for field_map, reader in readers:
        with compiler.code.same_indent():
            compiler.enter(field_map, Scope("record", shape, ()), ())
            compiler.code.add(f"return {compiler.code.constant(reader)}({_PARAMETERS})")
    compiler.code.add(_REFUSAL)
    chooser: Reader = compiler.code.function(_PARAMETERS)
    return chooser


def _references(field_maps: list[Part]) -> set[str]:
    return set(_REFERENCE.findall(repr(field_maps)))


class _Compiler:
    """Writes the parts of a map. It sets only the fields that the event keeps, or that are `read_again`."""

    def __init__(self, maps: Mapping[str, Part], read_again: set[str]) -> None:
        self.code = Code()
        self._maps = maps
        self._needed = FIELDS.keys() | read_again
        self.ignored: dict[str, Any] = {}
        self._depth = 0

    def part(self, part: Part, scope: Scope, place: tuple[str | int, ...], last_line: str = "pass") -> None:
        """Write the code of a part. `last_line` runs only if the part applies."""
        with self.code.same_indent():
            self._open(part, scope, place)
            self.code.add(last_line)

    def _open(self, part: Part, scope: Scope, place: tuple[str | int, ...]) -> None:
        """Write a part, and leave its conditions open, with those of the map that it uses."""
        self._depth += 1
        if self._depth > _MAX_DEPTH or len(self.code.lines) > _MAX_LINES:
            raise MapError(place, "has too many parts, or too many within each other")
        scope = self.enter(part, scope, place)
        if name := part.get("use"):
            if name not in self._maps:
                raise MapError((*place, "use"), f"should be one of {', '.join(self._maps)}")
            # What another format ignores may matter in whatever else is kept at that place.
            self._open(self._maps[name], replace(scope, path=None) if scope.path else scope, place)
        self._body(part, scope, place)
        self._depth -= 1

    def enter(self, part: Part, scope: Scope, place: tuple[str | int, ...]) -> Scope:
        """Open an `if` for each condition of a part, and return the scope within them."""
        code = self.code
        if "at" in part:
            with _blamed(*place, "at"):
                scope = code.scope_at(part["at"], scope)
        for key, template in (("when", "if {}:"), ("unless", "if not ({}):")):
            if key in part:
                with _blamed(*place, key):
                    code.open(template.format(code.condition(part[key], scope)))
        for subject, patterns in part.get("match", {}).items():
            with _blamed(*place, "match", subject):
                self._match(subject, [patterns] if isinstance(patterns, str) else patterns, scope)
        return scope

    def _match(self, subject: str, patterns: list[str], scope: Scope) -> None:
        code, groups = self.code, list[str]()

        def capture(name: str) -> bool:
            field_named(name)
            if name in self._needed:
                groups.append(name)
            return name in self._needed

        pattern = code.pattern("|".join(translate(one, capture) for one in patterns))
        tests = [f"(line := {code.value(subject, 'text', scope)})", f"(found := {pattern}(line))"]
        if len(patterns) <= _MAX_NEEDED_TEXTS and all(needed := [needed_text(one) for one in patterns]):
            # Most lines fit few patterns, and this is ten times as fast as trying one.
            tests.insert(1, f"({' or '.join(f'{one!r} in line' for one in dict.fromkeys(needed))})")
        code.open(f"if {' and '.join(tests)}:")
        for name in dict.fromkeys(groups):
            code.fields.add(name)
            found = " or ".join(f"found[{number}]" for number, one in enumerate(groups, 1) if one == name)
            code.add(f"if v := {found}: {variable(name)} = {_CAPTURED[field_named(name).kind]}")

    def _body(self, part: Part, scope: Scope, place: tuple[str | int, ...]) -> None:
        if scope.path is not None:
            for path in part.get("ignore", ()):
                self._ignore([*scope.path, *path.split(".")])
        for name, given in part.get("fields", {}).items():
            with _blamed(*place, "fields", name):
                field_named(name)
                if name in self._needed:
                    self.code.assign(name, given, scope)
                else:
                    Code().assign(name, given, Scope("", Shape(), None))  # only to find its faults
        if cases := part.get("first"):
            with self.code.same_indent():
                self.code.open("while True:")
                for position, case in enumerate(cases):
                    self.part(case, scope, (*place, "first", position), "break")
                self.code.add("break")
        for position, later in enumerate(part.get("then", ())):
            self.part(later, scope, (*place, "then", position))

    def _ignore(self, keys: list[str]) -> None:
        tree = self.ignored
        for key in keys[:-1]:
            if (tree := tree.setdefault(key, {})) is None:
                return
        tree[keys[-1]] = None


@contextmanager
def _blamed(*place: str | int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise MapError(place, str(error)) from None
