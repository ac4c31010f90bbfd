"""The interface that the formatter of every shell implements."""

import re
from abc import ABC, abstractmethod

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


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
