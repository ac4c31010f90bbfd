"""Why an event is tied to an action, from the strongest evidence to the weakest, and why it is not."""

from enum import Enum, IntEnum
from typing import NamedTuple, Self

from .actions import Action

SLACK_SECONDS = 2.0
"""How far outside an action's span an event may be, once its sensor's offset is taken off."""

_LAST_CONTENT = 8
_LAST_PART = 15
_LAST_SURE = 18


class Evidence(IntEnum):
    """Why an event is thought to belong to an action. A lower value is stronger."""

    URL = 1, "It holds the command's URL"
    COMMAND = 2, "It holds the command's words"
    FILE = 3, "It is about a file that the command acts on"
    NAME = 4, "It is about an account or a DNS name that the command names"
    SIMILAR_COMMAND = 5, "It holds the command's words, and some more"
    URL_PATTERN = 6, "Its URL fits the one in the command"
    FILE_PATTERN = 7, "Its file fits a pattern or a folder in the command"
    WORD = 8, "It holds a file, user or marker that the command names"
    # What follows counts only while the action runs.
    CHILD = 9, "It is about a program that the command started"
    LOGIN = 10, "It is a login as the command's user, on the command's host"
    ANY_LOGIN = 11, "It is a login from red's address to a host that the command logs in to"
    ELEVATION = 12, "It is the command's change of user, on the host where that ran"
    PROGRAM = 13, "It names the command's program, on the host where that ran"
    ELSEWHERE = 14, "It holds the command's words or file, and came while that ran"
    SESSION = 15, "It is part of a session that the command opened or ended"
    PORT = 16, "It is from red's address to the command's host and port"
    HOST = 17, "It is from red's address to the command's host"
    REPEATED = 18, "It is from red's address, and such an alert came only with runs of this command"
    # What follows makes an action only `possible`.
    AMBIGUOUS = 19, "It fits another action equally well"
    ANSWER = 20, "It is about the command whose prompt this input may have answered"
    EARLY = 21, "It holds part of the command, but is stamped before the command began"
    UNSURE_SOURCE = 22, "It fits the command, but is not known to be from red"
    BACKGROUND = 23, "It is from red's address to the host of a job that may still have been running"
    HIDDEN_TARGET = 24, "It is from red's address, while a command that does not show its target ran"
    HIDDEN_WORK = 25, "It is about the host on which a command ran that does not show what it does"
    NO_SOURCE = 26, "It is about the command's host, and holds nothing that rules the command out"
    ROUTINE = 27, "It fits the command, but such alerts also came before the start"
    LATE = 28, "It holds part of the command, but came long after it"
    UNSURE_HOST = 29, "It fits the command, but is about a machine that the exercise does not list"
    UNSURE_CLOCK = 30, "It fits the command only by an offset of the sensor's clock that is not proved"

    def __new__(cls, value: int, explanation: str) -> Self:
        member = int.__new__(cls, value)
        member._value_ = value
        return member

    def __init__(self, value: int, explanation: str) -> None:
        self.explanation = explanation
        self.is_content = value <= _LAST_CONTENT
        """Whether the event holds so distinctive a part of the command that it may also come later."""
        self.holds_a_part = value <= _LAST_PART
        """Whether more than an address ties the event to the command."""
        self.is_sure = value <= _LAST_SURE


class Mismatch(Enum):
    """Why an event cannot belong to an action, whatever their times."""

    SOURCE = "It is from another source"
    HOST = "It is about another host"
    PORT = "It is about another port or protocol"
    URL = "It is about another URL"
    NAME = "It is about another name"
    USER = "It is about another user"
    COMMAND = "It is about another command"
    FILE = "It is about another file"
    ONLY_READS = "It is about a change to a file that the command only reads"
    CHANGE = "It is about another kind of change"
    KIND = "The command does nothing of this kind"


Weight = Evidence | Mismatch


class Link(NamedTuple):
    """An action that an event may belong to."""

    evidence: Evidence
    action: Action


def strongest(weights: list[Weight], otherwise: Mismatch = Mismatch.KIND) -> Weight:
    """Return the best evidence, or else the first reason against that says anything."""
    if evidence := [one for one in weights if isinstance(one, Evidence)]:
        return min(evidence)
    return next((one for one in weights if one is not Mismatch.KIND), otherwise)
