"""Removes named fields from a service's reply. This covers secrets that the service itself creates."""

import re
from collections.abc import Collection
from typing import Any

from .secrets import REDACTED

_MIN_SECRET_LENGTH = 8  # a shorter value would match ordinary text
_LONG_WORD = re.compile(rf"[\w-]{{{_MIN_SECRET_LENGTH},}}")


def redact_fields(names: Collection[str], data: Any) -> Any:
    """Return a JSON value without these keys at any depth, and with their values redacted in its strings."""
    return _FieldRedactor(names, data).redact(data, [])


class _FieldRedactor:
    """Redacts a field's value anywhere inside the object that held it, and elsewhere as a whole word.

    Searching every string for every value would take quadratic time on a long list.
    """

    def __init__(self, names: Collection[str], data: Any) -> None:
        self._names = names
        # A key may also stand inside a string: in nested JSON, a printed dict or a URL.
        key = "|".join(map(re.escape, names))
        self._assignment = re.compile(
            rf"""(\b(?:{key})(?:\\*["']\s*:\s*\\*["']|=))[^"'\\&\s][^"'\\&\n]*""", re.IGNORECASE
        )
        self._replacements: dict[str, str] = {}
        self._collect(data)

    def redact(self, value: Any, enclosing_secrets: list[str]) -> Any:
        if isinstance(value, str):
            for secret in enclosing_secrets:
                value = value.replace(secret, REDACTED)
            if self._replacements:
                value = _LONG_WORD.sub(lambda word: self._replacements.get(word[0], word[0]), value)
            return self._assignment.sub(rf"\1{REDACTED}", value)
        if isinstance(value, list):
            return [self.redact(item, enclosing_secrets) for item in value]
        if not isinstance(value, dict):
            return value
        secrets = enclosing_secrets + self._secrets_of(value)
        return {key: self.redact(item, secrets) for key, item in value.items() if key not in self._names}

    def _collect(self, value: Any) -> None:
        if isinstance(value, dict):
            self._replacements |= dict.fromkeys(self._secrets_of(value), REDACTED)
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._collect(item)

    def _secrets_of(self, entries: dict[str, Any]) -> list[str]:
        values = map(entries.get, self._names)
        return [value for value in values if isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH]
