"""The kinds of evidence that tie an event to an action, from the strongest to the weakest."""

from enum import IntEnum
from typing import NamedTuple

from .actions import Action

SLACK_SECONDS = 2.0
"""How far outside an action's span an event may be, once its sensor's offset is taken off."""

_LAST_CONTENT = 5
_LAST_SURE = 9


class Evidence(IntEnum):
    """Why an event is thought to belong to an action. A lower value is stronger."""

    URL = 1
    COMMAND = 2
    SIMILAR_COMMAND = 3
    URL_PATTERN = 4
    WORD = 5
    PROGRAM = 6
    PORT = 7
    HOST = 8
    REPEATED = 9
    # What follows makes an action only `possible`.
    AMBIGUOUS = 10
    EARLY = 11
    UNSURE_SOURCE = 12
    BACKGROUND = 13
    HIDDEN_TARGET = 14
    NO_SOURCE = 15
    LATE = 16

    def __init__(self, value: int) -> None:
        self.is_content = value <= _LAST_CONTENT
        """Whether the event holds a distinctive part of the command itself."""
        self.is_sure = value <= _LAST_SURE


EXPLANATIONS = {
    Evidence.URL: "It holds the command's URL",
    Evidence.COMMAND: "It holds the command's words",
    Evidence.SIMILAR_COMMAND: "It holds the command's words, and some more",
    Evidence.URL_PATTERN: "Its URL fits the one in the command",
    Evidence.WORD: "It holds a file, user or marker that the command names",
    Evidence.PROGRAM: "It names the command's program, on the host where that ran",
    Evidence.PORT: "It is from red's address to the command's host and port",
    Evidence.HOST: "It is from red's address to the command's host",
    Evidence.REPEATED: "It is from red's address, and such an alert came only with runs of this command",
    Evidence.AMBIGUOUS: "It fits another action equally well",
    Evidence.EARLY: "It holds part of the command, but is stamped before the command began",
    Evidence.UNSURE_SOURCE: "It fits the command, but is not known to be from red",
    Evidence.BACKGROUND: "It is from red's address to the host of a job that may still have been running",
    Evidence.HIDDEN_TARGET: "It is from red's address, while a command that does not show its target ran",
    Evidence.NO_SOURCE: "It is about the command's host, but names no source",
    Evidence.LATE: "It holds part of the command, but came long after it",
}


class Link(NamedTuple):
    """An action that an event may belong to."""

    evidence: Evidence
    action: Action
