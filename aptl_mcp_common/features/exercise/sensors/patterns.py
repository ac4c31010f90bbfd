"""Turns a map's patterns into regular expressions that take linear time, since logs are hostile.

Each placeholder of unbounded length forms an atomic group with the bounded pieces that follow it. So no
piece is tried again once a later one has failed.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .times import TIME_PATTERN

_TOKEN = re.compile(r"%\{[^{}]*\}?|%[(%]|[()|%]|[^()|%]+")
_BOUNDED = {
    "number": r"\d{1,20}+",
    "ip": r"(?<![\w.])(?>\d{1,3}(?:\.\d{1,3}){3}|[0-9a-fA-F]{0,4}:[0-9a-fA-F]{0,4}:[0-9a-fA-F:.]{0,40})",
    "time": f"(?>{TIME_PATTERN})",
}
_OPEN = {
    # Each kind has a form for when something bounded follows it, and one for when nothing does.
    "text": (".*?", ".*"),
    "last": (".*", ".*"),
    "word": (r"\S*?", r"\S*"),
    "name": (r"[\w./@()$-]+", r"[\w./@()$-]+"),
    "quoted": (r'(?>[^"\\]*(?:\\.[^"\\]*)*)',) * 2,
    "spaces": (" *+", " *+"),
}
_MAX_DEPTH = 8


class _Piece(NamedTuple):
    source: str
    last_source: str | None = None
    """For a piece of unbounded length, the form for when nothing bounded follows it."""
    kind: str = ""
    literal: str = ""


def translate(pattern: str, capture: Callable[[str], bool]) -> str:
    """Return the regular expression for a pattern.

    Args:
        pattern: Literal text, with `%{FIELD:KIND}` for a placeholder and `%(ONE|OTHER)` for a choice.
        capture: Gets the field of each placeholder in turn, and returns whether it needs a group.

    Raises:
        ValueError: The pattern is faulty. The message says how.
    """
    pieces, _ = _sequence(iter(_TOKEN.findall(pattern)), capture, 0)
    return _joined(pieces)


def needed_text(pattern: str) -> str:
    """Return a text that is in every line that fits a pattern, if there is a telling one."""
    pieces, _ = _sequence(iter(_TOKEN.findall(pattern)), lambda field: False, 0)
    longest = max((one.literal for one in pieces), key=len, default="")
    return longest if longest.strip() and len(longest) > 1 else ""


def _sequence(tokens: Iterator[str], capture: Callable[[str], bool], depth: int) -> tuple[list[_Piece], str]:
    """Read to the end of the pattern or of one branch of a choice, and return the token that ended it."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"has choices within each other more than {_MAX_DEPTH} deep")
    pieces: list[_Piece] = []
    open_brackets = 0
    for token in tokens:
        if depth and not open_brackets and token in ("|", ")"):
            return pieces, token
        if token == "%(":
            pieces.append(_choice(tokens, capture, depth + 1))
        elif token.startswith("%{"):
            pieces.append(_placeholder(token, capture))
        else:
            open_brackets += (token == "(") - (token == ")")
            literal = "%" if token == "%%" else token
            if pieces and pieces[-1].literal:
                literal = pieces.pop().literal + literal
            pieces.append(_Piece(re.escape(literal), literal=literal))
    if depth:
        raise ValueError("has a %( without its )")
    return pieces, ""


def _choice(tokens: Iterator[str], capture: Callable[[str], bool], depth: int) -> _Piece:
    branches, end = [], "|"
    while end == "|":
        pieces, end = _sequence(tokens, capture, depth)
        branches.append(pieces)
    source = f"(?:{'|'.join(map(_joined, branches))})"
    # One that may be empty cannot end a placeholder.
    is_open = not all(branches) or any(piece.last_source for branch in branches for piece in branch)
    return _Piece(source, source) if is_open else _Piece(source.replace("?:", "?>", 1))


def _placeholder(token: str, capture: Callable[[str], bool]) -> _Piece:
    if not token.endswith("}"):
        raise ValueError("has a %{ without its }")
    field, _, kind = token[2:-1].partition(":")
    kind = kind or "text"
    if kind not in _BOUNDED and kind not in _OPEN:
        raise ValueError(f"{token} should end in one of :{', :'.join(sorted([*_BOUNDED, *_OPEN]))}")
    group = "({})" if field and capture(field) else "{}"
    if kind in _BOUNDED:
        return _Piece(group.format(_BOUNDED[kind]))
    source, last_source = map(group.format, _OPEN[kind])
    return _Piece(source, last_source, kind)


def _joined(pieces: list[_Piece]) -> str:
    groups: list[str] = []
    following = first = ""
    for piece in reversed(pieces):
        if piece.last_source is None:
            following, first = piece.source + following, piece.literal[:1]
            continue
        if piece.kind in ("text", "last") and groups and not following:
            raise ValueError("has a placeholder that nothing ends. Put some text after it")
        source = piece.source if following else piece.last_source
        if first and piece.kind in ("text", "word"):  # it runs fastest up to a known character
            others = "\\s" * (piece.kind == "word") + re.escape(first)
            source = f"{'(' * source.startswith('(')}[^{others}]*+{source.removeprefix('(')}"
        groups.append(f"(?>{source}{following})")
        following = first = ""
    return following + "".join(reversed(groups))
