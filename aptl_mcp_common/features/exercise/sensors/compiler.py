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
from .expressions import EMPTY, Code, MapError, Scope, field_named, variable
from .fields import (
    FIELDS,
    IMPLIED_CATEGORIES,
    MAIN_FIELDS,
    MAX_NAME_LENGTH,
    absolute_path,
    is_response,
    other_text,
)
from .patterns import translate
from .times import logged_time, seconds
from .values import Document

Part = Mapping[str, Any]
"""A map, or a part of one, as `map_files.py` describes it."""
Reader = Callable[[Document, str, str], Event | None]
"""Gets a document, and the id and the sensor to use if it names none. A metric gives `None`."""

_MAX_LINES = 10_000
_MAX_DEPTH = 16  # Python allows 20 loops within each other
_REFERENCE = re.compile(r"\$([\w.@]+)")


def compile_reader(field_map: Part, maps: Mapping[str, Part]) -> Reader:
    """Return the function that reads the documents of a format. `maps` are those that it can `use`.

    The function raises `ValueError` for a document that the map does not apply to, or that has no time.

    Raises:
        MapError: The map is faulty.
    """
    compiler = _Compiler(maps, _references([field_map, *maps.values()]))
    compiler.code.add("applies = False")
    compiler.part(field_map, _root(field_map), (), "applies = True")
    compiler.finish()
    start = [f"{variable(name)} = {EMPTY[field_named(name).kind]}" for name in sorted(compiler.code.fields)]
    reader: Reader = compiler.code.function("document, fallback_id, sensor", start)
    return reader


def compile_chooser(field_maps: Sequence[Part]) -> Callable[[Document], int]:
    """Return a function that gives the position of the first map that applies to a document, or -1."""
    compiler = _Compiler({}, set())
    for position, field_map in enumerate(field_maps):
        with compiler.code.same_indent():
            compiler.enter(field_map, _root(field_map), ())
            compiler.code.add(f"return {position}")
    compiler.code.add("return -1")
    chooser: Callable[[Document], int] = compiler.code.function("document", [])
    return chooser


def _root(field_map: Part) -> Scope:
    return Scope("document", (), field_map.get("dotted", True), {})


def _references(field_maps: list[Part]) -> set[str]:
    return set(_REFERENCE.findall(repr(field_maps)))


class _Compiler:
    def __init__(self, maps: Mapping[str, Part], read_again: set[str]) -> None:
        self.code = Code()
        self._maps = maps
        self._needed = FIELDS.keys() | read_again
        self._ignored: dict[str, Any] = {}
        self._depth = 0

    def part(self, part: Part, scope: Scope, place: tuple[str | int, ...], last_line: str = "pass") -> None:
        """Write the code of a part. `last_line` runs only if the part applies."""
        self._depth += 1
        if self._depth > _MAX_DEPTH or len(self.code.lines) > _MAX_LINES:
            raise MapError(place, "has too many parts, or too many within each other")
        with self.code.same_indent():
            scope = self.enter(part, scope, place)
            if name := part.get("use"):
                if name not in self._maps:
                    raise MapError((*place, "use"), f"should be one of {', '.join(self._maps)}")
                used = self._maps[name]
                dotted = used.get("dotted", True)
                inner = scope if dotted == scope.is_dotted else replace(scope, is_dotted=dotted, objects={})
                self._body(used, self.enter(used, inner, place), place)
            self._body(part, scope, place)
            self.code.add(last_line)
        self._depth -= 1

    def enter(self, part: Part, scope: Scope, place: tuple[str | int, ...]) -> Scope:
        """Open an `if` for each condition of a part, and return the scope within them."""
        code, scope = self.code, replace(scope, objects=dict(scope.objects))
        if "at" in part:
            with _blamed(*place, "at"):
                scope = code.scope_at(part["at"], scope)
            code.open(f"if {scope.root}:")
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
            groups.extend([name] if name in self._needed else [])
            return name in self._needed

        pattern = code.pattern("|".join(translate(one, capture) for one in patterns))
        code.open(f"if (line := {code.value(subject, 'text', scope)}) and (found := {pattern}(line)):")
        for name in dict.fromkeys(groups):
            code.fields.add(name)
            found = " or ".join(f"found[{number}]" for number, one in enumerate(groups, 1) if one == name)
            found = {"text": "{}", "number": "int_of({})", "list": "texts({})"}[
                field_named(name).kind
            ].format(found)
            code.add(f"{variable(name)} = {found} or {variable(name)}")

    def _body(self, part: Part, scope: Scope, place: tuple[str | int, ...]) -> None:
        for path in part.get("ignore", ()) if scope.path is not None else ():
            self._ignore([*(scope.path or ()), *path.split(".")])
        for name, given in part.get("fields", {}).items():
            with _blamed(*place, "fields", name):
                field_named(name)
                if name in self._needed:
                    self.code.assign(name, given, scope)
                else:
                    Code().assign(name, given, _root(part))  # only to find its faults
        if cases := part.get("first"):
            with self.code.same_indent():
                self.code.open("while True:")
                for position, case in enumerate(cases):
                    self.part(case, scope, (*place, "first", position), "break")
                self.code.add("break")
        for position, later in enumerate(part.get("then", ())):
            self.part(later, scope, (*place, "then", position))

    def _ignore(self, keys: list[str]) -> None:
        tree = self._ignored
        for key in keys[:-1]:
            if (tree := tree.setdefault(key, {})) is None:
                return
        tree[keys[-1]] = None

    def finish(self) -> None:
        """Write the code that makes the event from the fields."""
        code = self.code
        code.fields |= {"source.ip", "destination.ip", "destination.port"}
        is_set = set(code.fields)
        code.fields |= {name for name, field in FIELDS.items() if not field.name}
        code.names |= {"Event": Event, "seconds": seconds, "logged_time": logged_time}
        code.names |= {"absolute_path": absolute_path, "other_text": other_text, "ignored": self._ignored}
        code.names |= {"actions": frozenset(FIELDS["event.action"].choices), "is_response": is_response}

        def any_of(names: Sequence[str]) -> str:
            return " or ".join(variable(name) for name in names if name in is_set) or "False"

        implied = "".join(f"{kind!r} if {any_of([name])} else " for name, kind in IMPLIED_CATEGORIES.items())
        understood = "".join(
            f"({any_of(names)}) if category == {kind!r} else " for kind, names in MAIN_FIELDS.items()
        )
        arguments = {
            "id": f"event_id[:{MAX_NAME_LENGTH}] if event_id else fallback_id",
            "time": "time",
            "sensor": f"observer_name[:{MAX_NAME_LENGTH}] if observer_name else sensor",
            "is_alert": "event_kind == 'alert'",
            "rule_id": f"(rule_id or rule_name or 'log')[:{MAX_NAME_LENGTH}]",
            "rule_name": f"(rule_name or rule_id or 'log record')[:{MAX_NAME_LENGTH}]",
            "category": "category",
            "action": "event_action if event_action in actions else ''",
            "occurred": "occurred",
            "occurred_within": "within",
            "is_blocked": "event_type == 'denied'",
        }
        defaults = dict(zip(Event.__struct_fields__[::-1], Event.__struct_defaults__[::-1], strict=False))
        for name, field in FIELDS.items():
            if field.name and name in is_set:
                value = variable(name) + (f"[:{field.max_length}]" if field.kind == "text" else "")
                value = f"{code.constant(field.tidy)}({value})" if field.tidy else value
                arguments[field.name] = f"{value} if {variable(name)} else {defaults[field.name]!r}"
        listed = ", ".join(arguments.get(name) or repr(defaults[name]) for name in Event.__struct_fields__)
        has_relative_path = f"{any_of(['process.working_directory'])} and {any_of(['file.path'])}"
        code.add(
            "if not applies: raise ValueError('No map describes it.')",
            "if event_kind == 'metric': return None",
            "time = seconds(timestamp)",
            "occurred, within = logged_time(event_start, time) if event_start else (None, 0.0)",
            # A flow is written only once it has timed out, so it is moved back to its start.
            "if event_end and occurred and (end := logged_time(event_end, time)[0]): time -= end - occurred",
            "if packet_direction == 'to_client' or packet_direction == 'unknown' and is_response(",
            "    source_port, destination_port, server_port",
            "): source_ip, destination_ip, destination_port = destination_ip, source_ip, source_port",
            f"if {has_relative_path}: file_path = absolute_path(file_path, process_working_directory)",
            f"category = event_category or ({implied}'')",
            f"event = Event({listed})",
            f"if not ({understood}False):",
            f"    event.category = category if category in {tuple(MAIN_FIELDS)!r} else ''",
            "    event.other_text = other_text(document, ignored, event)",
            "return event",
        )


@contextmanager
def _blamed(*place: str | int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise MapError(place, str(error)) from None
