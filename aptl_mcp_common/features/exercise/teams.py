"""Fills an exercise's teams, and red's addresses, from a roster."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.logs import logger

from .file import editing_exercise, validate_exercise
from .model import RedTeam, Team

Seats = Mapping[str, tuple[str | None, Sequence[str]]]
"""The team, if any, and the addresses of each caller of a roster."""


def fill_teams(path: Path, seats: Seats, *, others: Collection[str], gone: Collection[str]) -> str:
    """Put a roster's callers on their teams, and return a sentence that says so.

    `others` are the access file's other callers, who stay on their teams. `gone` were on an earlier roster.
    """
    with editing_exercise(path) as document:
        exercise = validate_exercise(str(path), document)
        if exercise.trace_id and not exercise.record_heads:  # it is running, so what they did still counts
            others, gone = [*others, *gone], ()
        teams: dict[str, Team | None] = {"red": exercise.red, "blue": exercise.blue}
        sizes = []
        for name, team in teams.items():
            members = [caller for caller, (own, _) in seats.items() if own == name]
            if members or (team and any(map(team.has, [*seats, *gone]))):
                callers = [*members, *(_staying(team, {*seats, *gone}, others) if team else ())]
                if not callers and team and (name == "red" or team.briefing):
                    raise ConfigError(f"The roster leaves no one on the {name} team of {path}.")
                document[name] = {**(document.get(name) or {}), "callers": callers}
                if not callers:
                    del document[name]
                sizes.append(f"{len(callers)} on {name}")
        if addresses := _addresses(exercise.red, document["red"]["callers"], seats):
            document["red"]["addresses"] = addresses
        elif isinstance(exercise.red.addresses, dict):
            del document["red"]["addresses"]
    return f"{path} has {' and '.join(sizes)}."


def _staying(team: Team, decided: Collection[str], others: Collection[str]) -> list[str]:
    """Return the members of whom the roster says nothing. A pattern gives way to the callers it matches."""
    names = [
        name
        for entry in team.callers
        for name in (
            sorted(one for one in others if fnmatchcase(one, entry)) if _is_pattern(entry) else [entry]
        )
    ]
    return [name for name in dict.fromkeys(names) if name not in decided]


def _is_pattern(entry: str) -> bool:
    return any(sign in entry for sign in "*?[")


def _addresses(before: RedTeam, callers: list[str], seats: Seats) -> Any:
    """Return each red caller's addresses. Those to whom the roster gives none keep what they had."""
    given = {name: list(seats[name][1]) for name in callers if name in seats and seats[name][1]}
    earlier = before.addresses
    if isinstance(earlier, list):
        if not given:
            return earlier
        earlier = dict.fromkeys(callers, earlier)
    own = {name: given.get(name) or earlier.get(name) for name in callers}
    if lacking := [name for name in callers if name in seats and not own[name]]:
        logger.warning(
            "These are on the red team with no address to know their alerts by: %s.", ", ".join(lacking)
        )
    return {name: addresses for name, addresses in own.items() if addresses}
