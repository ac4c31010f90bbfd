"""Compares the user that an event names with those of an action."""

from collections.abc import Iterable

from ...spellings import WILDCARD
from ..actions import Action


def account(name: str | None) -> str | None:
    """Return a user's name without a Windows domain, or `None` if it is a number or is not known."""
    name = (name or "").rpartition("\\")[2].lower()
    return name if name and not name.isdecimal() and WILDCARD not in name and name[0] not in "<(#" else None


def differ(user: str | None, other: str | None) -> bool:
    """Tell whether two users are both known, and are not the same."""
    names = {account(user), account(other)}
    return len(names) == 2 and None not in names


class Users:
    """The users of each session. The record does not show whether an `su` worked, so any may be meant."""

    def __init__(self, actions: Iterable[Action]) -> None:
        self._of_session = {(one.session, account(one.user)) for one in actions if one.session}

    def is_another(self, action: Action, named: str | None, expected: str | None) -> bool:
        return differ(named, expected) and (action.session, account(named)) not in self._of_session

    def is_stranger(self, action: Action, named: str | None) -> bool:
        """Tell whether no part of an action runs as a user. Root works for anyone, as sshd and passwd do."""
        command = action.command
        users = [
            action.user,
            *(one.user for one in command.logins),
            *(one.target for one in command.elevations),
        ]
        return account(named) != "root" and all(self.is_another(action, named, one) for one in users)
