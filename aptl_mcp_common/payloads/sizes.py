"""Judges the size of JSON from outside, in far less time than it takes to parse or encode it."""

MAX_VALUES = 100_000
"""The most values in an argument that holds JSON as text."""


def is_within(value: object, *, values: int, characters: int) -> bool:
    """Whether a JSON value has at most this many values, and this many characters in its strings and keys."""
    pending = [value]
    for one in pending:  # the list grows during the loop
        if isinstance(one, str):
            characters -= len(one)
        elif isinstance(one, (dict, list, tuple)):
            if (values := values - len(one)) < 0:
                return False
            pending += one
            if isinstance(one, dict):
                pending += one.values()
    return characters >= 0


def count_values(document: bytes, limit: int = MAX_VALUES) -> int:
    """Return about how many values a JSON document has. Above `limit`, the number may be too low."""
    if (count := count_separators(document)) <= limit // 100:
        return count
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * limit:  # a key and its string have four quotes
        return limit + 1
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return count_separators(outside_strings)


def count_separators(document: bytes) -> int:
    """Return an upper bound for the values in a JSON document: each follows a comma or a bracket."""
    return document.count(b",") + document.count(b"[") + document.count(b"{")


def has_too_many_values(text: str) -> bool:
    """Whether this JSON text has more than `MAX_VALUES` values."""
    return len(text) > MAX_VALUES and count_values(text.encode(errors="replace")) > MAX_VALUES
