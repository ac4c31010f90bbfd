"""Keeps secrets out of errors, logs and API replies."""

import html
import json
import logging
import re
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "[hidden]"
TOKEN_PREFIX = "aptl_mcp_"
"""Starts each token that we make, so that one is recognised though only its hash is kept."""


class Secrets:
    """A set of secret values, each known in the spellings that a service may echo it in."""

    def __init__(self, parent: "Secrets | None" = None) -> None:
        self._parent = parent
        self._spellings: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def add(self, *secrets: str) -> None:
        if self._parent is not None:
            self._parent.add(*secrets)
        if not (new := [one for one in secrets if one.strip() and one not in self._spellings]):
            return
        self._spellings.update(*map(_spellings_of, new))
        # Longest first, so that a secret inside another leaves no remainder. The mask matches
        # itself, so that text can pass twice.
        ordered = sorted({*self._spellings, HIDDEN}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, ordered)))

    def found_in(self, text: str) -> bool:
        return any(spelling in text for spelling in tuple(self._spellings))

    def hide(self, text: str) -> str:
        return self._pattern.sub(HIDDEN, text) if self._pattern else text

    def hide_within(self, value: Any) -> Any:
        """A copy of a JSON value with the secrets hidden in its texts and keys."""
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, list):
            return [self.hide_within(item) for item in value]
        if isinstance(value, dict):
            return {self.hide(key): self.hide_within(item) for key, item in value.items()}
        return value


def _spellings_of(secret: str) -> set[str]:
    escaped, raw = json.dumps(secret)[1:-1], secret.encode(errors="surrogateescape")
    return {
        secret,
        escaped,
        escaped.replace("/", r"\/"),
        repr(secret)[1:-1],
        html.escape(secret),
        html.escape(secret, quote=False),
        json.dumps(secret, ensure_ascii=False)[1:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
    }


ALL_SECRETS = Secrets()
"""Every secret that this process has met. Narrower sets name it as their parent."""


class RedactingFormatter(logging.Formatter):
    """Hides secrets in the whole record, tracebacks included."""

    def format(self, record: logging.LogRecord) -> str:
        return ALL_SECRETS.hide(super().format(record))
