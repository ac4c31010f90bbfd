"""What every shell's formatter offers."""

import re
from abc import ABC, abstractmethod

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class ShellFormatter(ABC):
    """Writes text in one shell's language, so that a value stays a value."""

    @abstractmethod
    def quote(self, text: str) -> str:
        """One word that stands for exactly `text`."""

    @abstractmethod
    def change_folder(self, path: str) -> str: ...

    @abstractmethod
    def frame(self, command: str, token: str) -> str:
        """What to send to a session's shell, so that it runs `command` and marks its end with `token`."""

    def set_variable(self, name: str, value: str) -> str:
        """A command that sets a variable of the environment."""
        if not _VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot be the name of a variable")
        return self._assignment(name, value)

    @abstractmethod
    def _assignment(self, name: str, value: str) -> str: ...
