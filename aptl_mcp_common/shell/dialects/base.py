"""The interface that the formatter of every shell implements."""

import re
from abc import ABC, abstractmethod
from functools import cache
from importlib.resources import files

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@cache
def script_in(package: str, name: str) -> str:
    """Return a package's script as it is sent: without whole-line comments, indents and blank lines."""
    lines = (line.strip() for line in files(package).joinpath(name).read_text().splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


class ShellFormatter(ABC):
    """Builds commands in one shell's syntax, quoting values so that they are never run as code."""

    @abstractmethod
    def quote(self, text: str) -> str:
        """Quote `text`, so that the shell reads it as one literal word."""

    @abstractmethod
    def change_folder(self, path: str) -> str:
        """Return a command that changes the working directory to `path`."""

    @abstractmethod
    def frame(self, command: str, token: str) -> str:
        """Wrap `command` in a frame: text that makes a session run it and mark its end with `token`."""

    def set_variable(self, name: str, value: str) -> str:
        """Return a command that sets an environment variable."""
        if not _VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a variable")
        return self._assignment(name, value)

    @abstractmethod
    def _assignment(self, name: str, value: str) -> str: ...
