"""Sets a config's refused keys aside, so that the faults behind them show too."""

from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ...config.api import Access
from ...config.loading import Draft
from ...config.models import Config
from ...config.problems import Place, UnknownKey, key_meant, place_of, placed_problems
from ...errors import Problem

_MOST_ROUNDS = 20
# Nothing connects during a check, so these need only be valid.
_STAND_INS: dict[str | int, Any] = {
    "server": {},
    "name": "x",
    "toolPrefix": "x",
    "container_ip": "x",
    "ssh_user": "x",
    "baseUrl": "https://x.invalid",
    "url": "/",
}
_NAME_NO_ARGUMENT = {"description", "method", "endpoint", "read_only", "destructive", *Access.model_fields}
_DECIDE_THE_TOOLS = {"toolPrefix", "transfer_folder", "containers", "api", "queries", "tools"}


class Salvage:
    """`config` is what remains valid, if anything does. It is fit only to be looked at."""

    def __init__(self, draft: Draft) -> None:
        self.problems: list[Problem] = []
        self.config: Config | None = None
        self._document = deepcopy(draft.document)
        self._changed: set[Place] = set()
        self._upset: set[Place] = set()
        """Blocks whose keys may disagree only because of a change."""
        for _ in range(_MOST_ROUNDS):
            try:
                self.config = Config.model_validate(self._document, context={"folder": draft.folder})
                return
            except ValidationError as error:
                found = placed_problems(draft.label, self._document, error)
                self.problems += draft.explained(one for place, one in found if not self._is_our_doing(place))
                if not (self._correct_spelling(error.errors()) or self._set_aside(error.errors())):
                    return

    @property
    def has_every_tool(self) -> bool:
        """Whether the tools of `config` have the names that the operator means them to have."""
        return not any(
            place[-1] in _DECIDE_THE_TOOLS or place[0] in ("tools", "knowledge", "registry")
            for place in self._changed
        )

    def _is_our_doing(self, place: Place) -> bool:
        if place in self._upset or any(place[: end + 1] in self._changed for end in range(len(place))):
            return True
        if place[:1] + place[2:] == ("queries", "endpoint"):
            return ("endpoints",) in self._changed
        query = self._at(place) if len(place) == 2 and place[0] == "queries" else None
        return isinstance(query, dict) and "extends" in query and ("queries",) in self._upset

    def _correct_spelling(self, errors: list[ErrorDetails]) -> bool:
        unknown = {
            place: key_meant(details)
            for details in errors
            if isinstance(details["input"], UnknownKey)
            and (place := place_of(self._document, details))[-1:] == details["loc"][-1:]
        }
        for place, meant in unknown.items():
            block = self._at(place[:-1])
            value = block.pop(place[-1])
            # A text is not moved: under the wrong key, a password could be printed as a missing file.
            if meant and isinstance(value, dict | list):
                block.setdefault(meant, value)
            elif meant and meant not in block:
                self._note((*place[:-1], meant))
        return bool(unknown)

    def _set_aside(self, errors: list[ErrorDetails]) -> bool:
        places = set()
        for details in errors:
            place = place_of(self._document, details)
            irreplaceable = details["type"] == "missing" and place[-1] not in _STAND_INS
            places.add(place[:-1] if irreplaceable else place)
        places.discard(())
        # From the end, so that no removal moves or takes away what is still to come.
        for place in sorted(places, key=_order, reverse=True):
            self._replace(self._at(place[:-1]), place)
        return bool(places)

    def _replace(self, block: Any, place: Place) -> None:
        key = place[-1]
        if isinstance(block, dict) and key not in block:
            block[key] = deepcopy(_STAND_INS[key])
        elif place[:-1] == ("queries",) and isinstance(block[key], dict):
            block[key] = {name: value for name, value in block[key].items() if name in _NAME_NO_ARGUMENT}
            place = (*place, "url")
        elif place == ("api",) or place[:-1] in (("containers",), ("endpoints",), ("queries",)):
            block[key] = {}  # other keys refer to it
        else:
            del block[key]
        self._note(place)

    def _note(self, place: Place) -> None:
        self._changed.add(place)
        if len(place) == 1:
            self._upset.add(())
        elif not (place[0] == "queries" and _NAME_NO_ARGUMENT.intersection(place[2:3])):
            self._upset |= {place[:end] for end in range(1, len(place))}

    def _at(self, place: Place) -> Any:
        return reduce(getitem, place, self._document)


def _order(place: Place) -> list[tuple[int, str]]:
    return [(step, "") if isinstance(step, int) else (-1, step) for step in place]
