"""Every error that the library raises on purpose.

AptlError
├── ConfigError     the operator has something to mend before a server can start
└── ToolError       one call failed; the agent reads why
"""

from collections.abc import Iterable
from difflib import get_close_matches

from .redaction.secrets import ALL_SECRETS


class AptlError(Exception):
    """The base of the tree. Its message holds no known secret."""

    def __init__(self, message: str) -> None:
        super().__init__(ALL_SECRETS.hide(message))


class ConfigError(AptlError):
    """A config cannot be used."""


class ToolError(AptlError):
    """A call failed. `details` join the reply as they are, beside `success` and `error`."""

    def __init__(self, message: str, /, **details: object) -> None:
        super().__init__(message)
        self.details = details


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence to append that offers the nearest choice, or nothing."""
    nearest = get_close_matches(wrong[:100], list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
