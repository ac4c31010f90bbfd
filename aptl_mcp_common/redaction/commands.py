"""Redacts credentials inside a text, which is often a shell command, and keeps the rest as evidence."""

import re
from collections.abc import Callable
from functools import cache

from .secrets import REDACTED, redact

_LOOKBACK = 80
_SHORTEST_TOKEN = 24
_FILE_PROGRAM = re.compile(r"(?<![\w-])(?:mkdir|rmdir|cp|chown|install|tar|scp|rsync|docker|[efz]?grep|ls)\s")
_BEFORE_A_PASSWORD = re.compile(
    r"""(?:\s-[pPw] ?|\w[:%]|<<< ?|(?i:pass(?:word)?(?: is)? |send ))\\?["']?\Z"""
)
_ECHOED = re.compile(r"""\b(?:echo|printf) (?:-[ne]+ )?["']?\Z""")
_PIPED = re.compile(r"""(?:\\n)?["']? *\|""")
_REST_OF_A_NAME = re.compile(r"[\w/]|[.-]\w")


def redact_text(text: str) -> str:
    """Redact the active secrets, and each value that stands where a credential does."""
    text = redact(text, _is_in_a_passwords_place)
    if len(text) < _SHORTEST_TOKEN and text.isidentifier():  # as most keys and ids are
        return text
    if not (spans := _finder()(text)):
        return text
    kept, position = [], 0
    for start, end in spans:
        kept += [text[position:start], REDACTED]
        position = end
    return "".join(kept) + text[position:]


def credentials_in(text: str) -> list[str]:
    """Return each value that stands where a credential does, as it was typed."""
    return [text[start:end] for start, end in _finder()(text)]


@cache
def _finder() -> Callable[[str], list[tuple[int, int]]]:
    from .spans import credential_spans  # compiling its patterns would slow the start

    return credential_spans


def _is_in_a_passwords_place(word: re.Match[str]) -> bool:
    """Tell whether a known password that is an ordinary word, such as `kali`, is used as the password."""
    if _REST_OF_A_NAME.match(word.string, word.end()):
        return False
    before = _command_before(word)
    if _PIPED.match(word.string, word.end()) and _ECHOED.search(before):
        return True
    return bool(_BEFORE_A_PASSWORD.search(before[-16:])) and not _FILE_PROGRAM.search(before)


def _command_before(match: re.Match[str]) -> str:
    """Return the part of the present command that comes just before the match."""
    before = match.string[max(0, match.start() - _LOOKBACK) : match.start()]
    return before[max(map(before.rfind, ";&|\n")) + 1 :]
