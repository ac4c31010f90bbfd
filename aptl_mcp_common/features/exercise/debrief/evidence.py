"""The kinds of evidence that tie an event to an action, from the strongest to the weakest."""

from enum import IntEnum
from typing import NamedTuple, Self

from .actions import Action

SLACK_SECONDS = 2.0
"""How far outside an action's span an event may be, once its sensor's offset is taken off."""

_LAST_CONTENT = 5
_LAST_SURE = 9


class Evidence(IntEnum):
    """Why an event is thought to belong to an action. A lower value is stronger."""

    URL = 1, "It holds the command's URL"
    COMMAND = 2, "It holds the command's words"
    SIMILAR_COMMAND = 3, "It holds the command's words, and some more"
    URL_PATTERN = 4, "Its URL fits the one in the command"
    WORD = 5, "It holds a file, user or marker that the command names"
    PROGRAM = 6, "It names the command's program, on the host where that ran"
    PORT = 7, "It is from red's address to the command's host and port"
    HOST = 8, "It is from red's address to the command's host"
    REPEATED = 9, "It is from red's address, and such an alert came only with runs of this command"
    # What follows makes an action only `possible`.
    AMBIGUOUS = 10, "It fits another action equally well"
    EARLY = 11, "It holds part of the command, but is stamped before the command began"
    UNSURE_SOURCE = 12, "It fits the command, but is not known to be from red"
    BACKGROUND = 13, "It is from red's address to the host of a job that may still have been running"
    HIDDEN_TARGET = 14, "It is from red's address, while a command that does not show its target ran"
    NO_SOURCE = 15, "It is about the command's host, but names no source"
    LATE = 16, "It holds part of the command, but came long after it"

    def __new__(cls, value: int, explanation: str) -> Self:
        member = int.__new__(cls, value)
        member._value_ = value
        return member

    def __init__(self, value: int, explanation: str) -> None:
        self.explanation = explanation
        self.is_content = value <= _LAST_CONTENT
        """Whether the event holds a distinctive part of the command itself."""
        self.is_sure = value <= _LAST_SURE


class Link(NamedTuple):
    """An action that an event may belong to."""

    evidence: Evidence
    action: Action
