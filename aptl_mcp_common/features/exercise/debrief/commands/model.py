"""What a command line shows. A host is a name from `Hosts.name`, or `None` for red's own machine."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...spellings import WILDCARD
from ..endpoints import Endpoint
from .shell import Shell

UNKNOWN_HOST = "?"
"""Stands for a host that the record does not show, and that may be any."""

_RANDOM_PART = re.compile(r"(?<![A-Za-z0-9])(?=[a-f]*\d)[0-9a-f]{6,}(?![A-Za-z0-9])")

Use = Literal["read", "write", "unknown"]
Change = Literal["create", "change", "delete", ""]


class Invocation(NamedTuple):
    """One program and its arguments, with where and as whom it runs."""

    program: str
    arguments: tuple[str, ...]
    """As a sensor reports them: without quotes, split at spaces, and with `WILDCARD` for a glob."""
    host: str | None = None
    folder: str | None = None
    user: str | None = None
    is_elevated: bool = False

    @property
    def operands(self) -> tuple[str, ...]:
        """The arguments that are not flags. A program may add flags when it runs itself again."""
        return tuple(one for one in self.arguments if not one.startswith("-"))

    @property
    def text(self) -> str:
        return " ".join((self.program, *self.arguments))


class Elevation(NamedTuple):
    """One run of sudo, su or the like, by `user`, in order to become `target`."""

    host: str | None
    service: str
    user: str | None
    target: str
    invocation: Invocation | None
    """What sudo logs after `COMMAND=`. It is `None` for an interactive shell, and for `sudo -v`."""


class FileUse(NamedTuple):
    """A file that a command reads or changes."""

    host: str | None
    path: str
    """As `real_path` gives it. It begins with `WILDCARD` if its folder is not known."""
    use: Use
    is_tree: bool = False
    """Whether the files below it may be meant too."""
    change: Change = ""
    """How it is written: `create` may also change a file that exists, and an empty value may be anything."""


class Login(NamedTuple):
    """One SSH connection, which `origin` makes."""

    host: str | None
    user: str | None
    """`None` unless the line names it, as ssh's own config may."""
    origin: str | None


@dataclass(slots=True)
class Command:
    """What the text of a command line shows. It includes each branch that may have been taken."""

    invocations: list[Invocation] = field(default_factory=list)
    endpoints: list[Endpoint] = field(default_factory=list)
    elevations: list[Elevation] = field(default_factory=list)
    files: list[FileUse] = field(default_factory=list)
    logins: list[Login] = field(default_factory=list)
    accounts: set[tuple[str | None, str]] = field(default_factory=set)
    """The users and groups that it creates, changes or deletes, each after its host."""
    dns_names: set[str] = field(default_factory=set)
    distinctive_words: set[str] = field(default_factory=set)
    """Files, users and markers that are unlikely to be in a log by chance."""
    opaque_on: set[str | None] = field(default_factory=set)
    """The hosts on which it runs a script or a program whose effects we do not know."""
    scripts_on: set[str | None] = field(default_factory=set)
    """Those of them on which it may start any program: by a script, an interpreter or hidden text."""
    hides_target: bool = False
    """Whether it runs a program, such as a script, that may connect to a host that the line hides."""
    is_background: bool = False
    waits: bool = False
    """Whether a part of it is put off, as by `sleep` or `at`."""
    is_repeated: bool = False
    """Whether a part may run more often than it is listed, as in a `while` loop or a password guesser."""
    remote_hosts: list[str] = field(default_factory=list)
    """The hosts on which it runs a command, as `ssh HOST COMMAND` does."""
    opens: Shell | None = None
    """The interactive shell that it starts, which gets the lines that are typed next."""

    @property
    def is_local(self) -> bool:
        return not (self.endpoints or self.dns_names or self.hides_target)

    @property
    def may_linger(self) -> bool:
        """Whether it is a background job with a reason to take long."""
        return self.is_background and bool(self.waits or self.is_repeated or self.opaque_on or self.endpoints)

    @property
    def signature(self) -> tuple[str, ...]:
        """A value that is equal for repeats of the command, even if a random marker in it differs."""
        return tuple(_RANDOM_PART.sub(WILDCARD, one.text) for one in self.invocations)

    def note_script(self, host: str | None) -> None:
        """Note that something runs on this host which may do anything."""
        self.opaque_on.add(host)
        self.scripts_on.add(host)
        self.hides_target = True


def program_name(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")
