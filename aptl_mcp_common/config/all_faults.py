"""Finds every fault of a config, where one would hide another.

pydantic compares a block's keys with each other only if all of them are valid, and returns nothing for a
faulty config. So the values at fault are set aside and the rest is validated again, until it passes.
"""

from collections import Counter, defaultdict
from itertools import takewhile
from typing import Any

from pydantic import ValidationError

from .api import AuthAndTLS
from .models import Config
from .problems import MISSING_KEY, NOT_AN_OBJECT, Fault, Place, faults_in
from .variables import Unset
from .written import object_at

_MAX_ROUNDS = 20
_MAX_TRIES = 3  # a value is left out, then replaced by a placeholder, and then by an empty object
# Stands in for a required value. Tools can be built with an unset one.
_PLACEHOLDER = Unset.of("x", [])
# The keys of a query that no rule compares with its other keys.
_INDEPENDENT = {"description", "method", "endpoint", "read_only", "destructive", *AuthAndTLS.model_fields}
_DECIDE_TOOLS = {"toolPrefix", "transfer_folder", "queries", "tools"}


class FaultyConfig:
    """The faults of a config that was refused with `error`, and the part of it that is valid."""

    def __init__(self, document: Any, error: ValidationError, context: dict[str, Any]) -> None:
        self.faults: list[Fault] = []
        self.valid_part: Config | None = None
        """Only for further checks, never for serving. It is None if no block with tools remains."""
        self._document = _copy(document)
        self._changed: Counter[Place] = Counter()
        """How often the value at each place was changed."""
        self._changed_in: defaultdict[Place, set[str | int]] = defaultdict(set)
        """The keys of each object at or below which something was changed."""
        for _ in range(_MAX_ROUNDS):
            found = list(faults_in(self._document, error))
            self.faults += [fault for fault in found if not self._is_side_effect(fault)]
            if not all(fault.place and isinstance(fault.place[0], str) for fault in found):
                return
            for fault in {fault.place: fault for fault in found}.values():
                self._set_aside(fault)
            try:
                self.valid_part = Config.model_validate(self._without_lost_names(), context=context)
                return
            except ValidationError as next_error:
                error = next_error

    def _set_aside(self, fault: Fault) -> None:
        """Change the value at fault, or if that has not helped before, what holds it."""
        # A list goes as a whole, as taking out one item would change the places of the others.
        place = tuple(takewhile(lambda step: isinstance(step, str), fault.place))
        while len(place) > 1 and self._changed[place] >= _MAX_TRIES:
            place = place[:-1]
        parent, key = object_at(self._document, *map(str, place[:-1])), place[-1]
        given = parent.pop(key, None)
        is_at_fault = place == fault.place
        if is_at_fault and fault.meant and fault.meant not in parent:
            # If a string were moved, a wrong guess could print a password as the name of a missing file.
            if isinstance(given, dict | list):
                parent[fault.meant] = given
                return
            place = (*place[:-1], fault.meant)
        elif is_at_fault and fault.message in (MISSING_KEY, NOT_AN_OBJECT):
            parent[key] = _PLACEHOLDER if fault.message == MISSING_KEY else {}
        elif _is_query(place) and isinstance(given, dict) and place not in self._changed:
            parent[key] = {name: given[name] for name in given.keys() & _INDEPENDENT}
        self._changed[place] += 1
        for depth, step in enumerate(place):
            self._changed_in[place[:depth]].add(step)

    def _is_side_effect(self, fault: Fault) -> bool:
        """Whether a rule may be broken only because a value was set aside."""
        place, changed = fault.place, self._changed
        if not place:  # it has no block
            return any(_is_block((key,)) for key in self._changed_in[()])
        if _is_query(place[:-1]) and place[-1] == "endpoint":
            return ("endpoints",) in changed
        if any(place[:depth] in changed for depth in range(1, len(place) + 1)):
            return True
        if fault.message == MISSING_KEY:
            return bool(self._changed_in[place[:-1]])
        if _is_query(place):
            extends = "extends" in object_at(self._document, *map(str, place))
            return bool(self._changed_in[place[:1]] if extends else self._changed_in[place] - _INDEPENDENT)
        return bool(self._changed_in[place])

    def _without_lost_names(self) -> Any:
        """Return the document, without `disabled_tools` if that may name a tool that was set aside."""
        if any(place[-1] in _DECIDE_TOOLS or _is_block(place) for place in self._changed):
            object_at(self._document, "server").pop("disabled_tools", None)
        return self._document


def _copy(value: Any) -> Any:
    return {key: _copy(item) for key, item in value.items()} if isinstance(value, dict) else value


def _is_block(place: Place) -> bool:
    return len(place) == 1 and (place[0] in ("containers", "api") or place[0] not in Config.model_fields)


def _is_query(place: Place) -> bool:
    return len(place) == 2 and place[0] == "queries"
