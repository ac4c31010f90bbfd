"""Finds where the value of a credential ends, once it is known where in a word it begins."""

import re

from .words import Span, Word

MAX_PHRASE_LENGTH = 200
"""A longer value with spaces is more likely a script than a password, so only its first word is taken."""

SCHEME = re.compile(r"(?:bearer|basic|token|apikey|negotiate|ntlm|splunk|ssws)(?: ++|\Z)", re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*+")
_FIRST_WORD = re.compile(r"\S*+")


def value_span(word: Word, start: int = 0, end: int | None = None) -> Span:
    """Return where a value was typed. It ends with its line, and never includes a command that would run."""
    end = min(word.length if end is None else end, word.literal_end(start))
    end = _end_of(_LINE, word.text, start, end)
    if end - start > MAX_PHRASE_LENGTH:
        end = _end_of(_FIRST_WORD, word.text, start, end)
    return word.typed_span(start, end)


def _end_of(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    found = pattern.match(text, start, end)
    return found.end() if found else start
