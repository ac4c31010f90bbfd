"""The ids, names and tactics of ATT&CK's techniques. `scripts/attack_table.py` makes their table."""

from functools import cache
from pathlib import Path

import msgspec

TABLE_FILE = Path(__file__).with_name("attack.json")
OTHER_TACTIC = "Other"


class Attack(msgspec.Struct):
    """One release of ATT&CK Enterprise."""

    version: str
    copyright: str
    tactics: list[str]
    """In the order of the matrix."""
    techniques: dict[str, tuple[str, str]]
    """The name of each technique, and the first of its tactics."""
    successors: dict[str, str]
    """The id that replaces each revoked one."""


@cache
def attack() -> Attack:
    return msgspec.json.decode(TABLE_FILE.read_bytes(), type=Attack)


def current_id(technique: str) -> str:
    return attack().successors.get(technique, technique)


def parent_of(technique: str) -> str:
    return current_id(technique).partition(".")[0]


def name_of(technique: str) -> str:
    """Return a technique's name, which is empty if this release does not have it."""
    return attack().techniques.get(current_id(technique), ("", ""))[0]


def tactic_of(technique: str) -> str:
    return attack().techniques.get(parent_of(technique), ("", OTHER_TACTIC))[1]
