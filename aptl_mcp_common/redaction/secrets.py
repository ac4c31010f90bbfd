"""Redacts known secret values.

Every secret has an owner. A config owns its passwords and keys, a login owns its token, and a
runtime or library client has the union of those that it uses. The owner activates its secrets while
it works, so that code which takes in outside text can call `redact` without being handed them.
"""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, quote_plus
from weakref import WeakSet

REDACTED = "[hidden]"
TOKEN_PREFIX = "aptl_mcp_"
"""Every access token that we issue starts with this, so it can be redacted though only its hash is kept."""

PlaceTest = Callable[[re.Match[str]], bool]
"""Tells whether an ordinary word that equals a secret stands for that secret where it was found."""

# Labs have passwords such as `kali`, `admin` or `1234`, which are also the names of users, hosts and folders.
_ORDINARY_WORD = re.compile(r"[A-Za-z][a-z]{0,12}|[A-Z]{1,13}|[A-Za-z0-9]{1,5}")
_JOINED_BEFORE = re.compile(r"(?:[/\\@]|[A-Za-z0-9][._-]|(?<![\\%-])[A-Za-z]{2})\Z")
_JOINED_AFTER = re.compile(r"[/@A-Za-z]|[._-][A-Za-z0-9]")


def _is_not_part_of_a_name(word: re.Match[str]) -> bool:
    text, (start, end) = word.string, word.span()
    if text.endswith((":", "="), 0, start):
        return not text[end : end + 1].isalpha()
    return not (_JOINED_BEFORE.search(text, max(0, start - 2), start) or _JOINED_AFTER.match(text, end))


class Secrets:
    """A set of secret values, each of which is also recognised when it is JSON, URL or HTML encoded."""

    def __init__(self, *values: str) -> None:
        self._own_spellings: set[str] = set()
        self._included: list[Secrets] = []
        self._included_by: WeakSet[Secrets] = WeakSet()
        self._cached_spellings: frozenset[str] | None = None
        self._last_union: Secrets | None = None
        self.add(*values)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values that it holds now, so that a worker process can redact them."""
        return Secrets, (), {"_own_spellings": set(self._spellings())}

    @staticmethod
    def union(sets: Iterable["Secrets"]) -> "Secrets":
        """Return a set that includes all of these."""
        union = Secrets()
        for secrets in sets:
            union.include(secrets)
        return union

    def add(self, *values: str) -> None:
        """Add these values. A blank one is ignored, as it would match ordinary text."""
        self._own_spellings.update(*(_spellings_of(value) for value in values if value.strip()))
        self._clear_caches()

    def replace(self, *values: str) -> None:
        """Forget the values that were added so far, and add these."""
        self._own_spellings = set()
        self.add(*values)

    def include(self, other: "Secrets") -> None:
        """Also redact whatever `other` holds, now and after it changes."""
        if other is not self and self not in other._included_by:
            self._included.append(other)
            other._included_by.add(self)
            self._clear_caches()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Add this set to the active secrets, in the `with` block and in the tasks that it starts."""
        outer = _active.get()
        token = _active.set(self if outer is None or outer is self else self._together_with(outer))
        try:
            yield
        finally:
            _active.reset(token)

    def found_in(self, text: str) -> bool:
        return any(spelling in text for spelling in self._spellings())

    def redact(self, text: str, is_secret_here: PlaceTest = _is_not_part_of_a_name) -> str:
        """Redact each secret. One that is also an ordinary word is kept where `is_secret_here` is false."""
        # Most texts hold no secret, so no pattern has to be compiled when a token is renewed.
        for spelling in self._cached_spellings or self._spellings():
            if spelling in text:
                return self._redact_found(text, is_secret_here)
        return text

    def _together_with(self, outer: "Secrets") -> "Secrets":
        """Return the union of the two. A service is activated within the same set on every call."""
        if not (self._last_union and self._last_union._included[0] is outer):
            self._last_union = Secrets.union([outer, self])
        return self._last_union

    def _redact_found(self, text: str, is_secret_here: PlaceTest) -> str:
        present = [spelling for spelling in self._spellings() if spelling in text]

        def replacement(found: re.Match[str]) -> str:
            return found[0] if _ORDINARY_WORD.fullmatch(found[0]) and not is_secret_here(found) else REDACTED

        # Longest first, so that a secret inside another leaves no remainder. The replacement
        # matches itself, so that redacting twice changes nothing.
        ordered = sorted([*present, REDACTED], key=len, reverse=True)
        return re.sub("|".join(map(re.escape, ordered)), replacement, text)

    def redact_within(self, value: Any) -> Any:
        """Return a copy of a JSON value with its strings and keys redacted."""
        if isinstance(value, str):
            return self.redact(value)
        if isinstance(value, list):
            return [self.redact_within(item) for item in value]
        if isinstance(value, dict):
            return {self.redact(key): self.redact_within(item) for key, item in value.items()}
        return value

    def _spellings(self) -> frozenset[str]:
        if (spellings := self._cached_spellings) is None:
            included = (other._spellings() for other in self._included)
            spellings = self._cached_spellings = frozenset(self._own_spellings).union(*included)
        return spellings

    def _clear_caches(self) -> None:
        self._cached_spellings = None
        for including in self._included_by:
            including._clear_caches()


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


_active: ContextVar[Secrets | None] = ContextVar("active_secrets", default=None)


def active_secrets() -> Secrets:
    """Return the secrets of the runtime or client that is at work, or an empty set if there is none."""
    return _active.get() or Secrets()


def redact(text: str, is_secret_here: PlaceTest = _is_not_part_of_a_name) -> str:
    """Redact the active secrets in text that came from outside, such as a server's error message.

    Never pass it our own wording or names: a password such as `kali` would be cut out of them.
    """
    secrets = _active.get()
    return secrets.redact(text, is_secret_here) if secrets else text
