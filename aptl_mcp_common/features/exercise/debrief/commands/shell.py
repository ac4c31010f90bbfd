"""What a shell remembers from one command to the next."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ...spellings import WILDCARD
from .syntax import Script

MAX_VALUE_LENGTH = 4096
"""A longer value counts as unknown, which stops one that doubles with each assignment."""

Value = TypeVar("Value")

_MAX_NAMES = 256
_LINKED_TO_USR = re.compile(r"/(?:s?bin|lib|lib64)(?:/|$)")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


@dataclass(slots=True)
class Shell:
    """One shell process. Its mappings are replaced and never changed, so a copy can share them."""

    host: str | None = None
    user: str | None = None
    folder: str = WILDCARD
    is_elevated: bool = False
    program: str | None = None
    """Such as `bash` or `powershell`, if it is known."""
    variables: Mapping[str, str] = field(default_factory=dict)
    functions: Mapping[str, Script] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] | None = None
    """`$0`, `$1` and so on."""
    pushed_folders: tuple[str, ...] = ()
    has_exited: bool = False

    @property
    def home(self) -> str:
        return self.variables.get("HOME") or home_of(self.user)

    def subshell(self) -> "Shell":
        return Shell(
            self.host,
            self.user,
            self.folder,
            self.is_elevated,
            self.program,
            self.variables,
            self.functions,
            self.aliases,
            self.arguments,
            self.pushed_folders,
        )

    def value_of(self, name: str) -> str:
        if name in self.variables:
            return self.variables[name]
        if self.arguments is not None and name.isdecimal() and len(name) < 4:
            return "".join(self.arguments[int(name) :][:1])
        if self.arguments is not None and name in "@*":
            return " ".join(self.arguments[1:])
        known = {"HOME": self.home, "PWD": self.folder, "USER": self.user, "LOGNAME": self.user}
        return known.get(name) or WILDCARD

    def assign(self, name: str, value: str) -> None:
        self.variables = with_name(
            self.variables, name, value if len(value) <= MAX_VALUE_LENGTH else WILDCARD
        )

    def path_of(self, word: str) -> str:
        """Return the file that a word names in this shell's folder."""
        if self.program in ("cmd", "powershell") and not _WINDOWS_PATH.match(word):
            word = word.replace("\\", "/").lower()
        if word.startswith(("/", WILDCARD)) or _WINDOWS_PATH.match(word):
            return normal_path(word)
        return normal_path(f"{self.folder}/{word}")

    def change_folder(self, word: str) -> None:
        folder = self.path_of(word)
        self.assign("OLDPWD", self.folder)
        self.folder = folder if len(folder) <= MAX_VALUE_LENGTH else WILDCARD

    def merge(self, branch: "Shell") -> None:
        """Forget what a branch changed, as it is not known whether the branch was taken."""
        if branch.has_exited:
            return
        if branch.folder != self.folder:
            self.folder = WILDCARD
        if branch.variables is not self.variables:
            self.variables = {
                name: value if self.variables.get(name) == value else WILDCARD
                for name, value in branch.variables.items()
            }
        self.functions, self.aliases = branch.functions, branch.aliases


def home_of(user: str | None) -> str:
    """Only root's home is known, as another user's need not be in /home."""
    return "/root" if user == "root" else WILDCARD


def normal_path(path: str) -> str:
    """Return a path as it is compared: without `.` and `..`, and on Windows in lower case and with `/`."""
    if _WINDOWS_PATH.match(path):
        return posixpath.normpath(path.replace("\\", "/").lower())
    if path.startswith(WILDCARD):
        rest = posixpath.normpath("/" + path.partition("/")[2] if "/" in path else "/" + path)
        return WILDCARD if rest in ("/", f"/{WILDCARD}") else f"{WILDCARD}/{rest.lstrip('/')}"
    return posixpath.normpath("/" + path.lstrip("/"))


def real_path(path: str) -> str:
    """Return a file's `normal_path`, under /usr if it is in a folder that is a link to there on Linux."""
    path = normal_path(path)
    return f"/usr{path}" if _LINKED_TO_USR.match(path) else path


def with_name(names: Mapping[str, Value], name: str, value: Value) -> Mapping[str, Value]:
    """Return a mapping with one more name. If it is full, its oldest name is forgotten."""
    kept = {**names, name: value}
    if len(kept) > _MAX_NAMES:
        del kept[next(iter(kept))]
    return kept
