"""Splits a command line into simple commands and words. Nothing is run, and no input is an error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod

from aptl_mcp_common.redaction.secrets import REDACTED

from ..spellings import WILDCARD

_MAX_EXPANSIONS = 32
_MAX_PIECES = 100
_QUOTED = r"""'[^']*+'|"(?>(?:[^"\\]|\\.)*)\""""
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*+)
      | (?P<redirect>[0-9]?[<>]&[0-9-]|&?[0-9]?[<>]++&?)
      | (?P<operator>&&|\|[|&]?|[;&\n()])
      | (?P<word>(?>(?:{_QUOTED}|\$\([^()]*+\)|`[^`]*+`|\\.|[^\s;&|()<>])+))""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(rf"""{_QUOTED}|\\[\s'"$&;|()<>?*]""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(([^()]*+)\)|`([^`]*+)`")
_VARIABLE = re.compile(r"\$(\w++)|\$\{(\w++)\}")
_UNKNOWN_PART = re.compile(
    rf"\$\{{[^{{}}]*+\}}|{_SUBSTITUTION.pattern}|\{{[\w.-]*+,[\w,.-]*+\}}|\{{\w++\.\.\w++\}}|\{{\}}"
    rf"|\[\d++-\d++\]|FUZZ|{re.escape(REDACTED)}"
)
_FILE_HEREDOC = re.compile(r"<<-?\s*+['\"]?(\w++)")
_WRITES_FILE = re.compile(r"\b(cat|tee)\b")


class SimpleCommand:
    """One program with its arguments, as they stand between two operators."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.redirected: list[str] = []
        """The files that it reads or writes by redirection."""
        self.is_background = False


def simple_commands(line: str) -> Iterator[SimpleCommand]:
    """Yield the simple commands of a line, with the quotes removed from their words."""
    current, follows_redirect = SimpleCommand(), False
    for token in _TOKEN.finditer(_without_file_contents(line).replace("\\\n", "")):
        if token.lastgroup == "word":
            word = _QUOTING.sub(_unquote, token[0])
            (current.redirected if follows_redirect else current.words).append(word)
        elif token.lastgroup == "operator":
            current.is_background = token[0] == "&"
            yield current
            current = SimpleCommand()
        follows_redirect = token.lastgroup == "redirect" and token[0][-1] in "<>&"
    yield current


def pieces_of(line: str) -> list[str]:
    """Return the text between a line's unquoted `;`, `|`, `&`, `&&` and `||`, as it was typed."""
    pieces: list[str] = []
    start = 0
    for token in _TOKEN.finditer(line):
        if token.lastgroup == "operator" and token[0][0] in ";|&" and len(pieces) < _MAX_PIECES - 1:
            pieces.append(line[start : token.start()])
            start = token.end()
    return [piece.strip() for piece in (*pieces, line[start:]) if piece.strip()]


def substituted_commands(word: str) -> list[str]:
    """Return the commands in a word's `$(...)` and backquotes."""
    return [first or second for first, second in _SUBSTITUTION.findall(word)]


def expand(words: Sequence[str], variables: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    """Yield the words once for each value of their variables. What is not known becomes `WILDCARD`."""
    used = {first or second for word in words for first, second in _VARIABLE.findall(word)}
    known = sorted(used & variables.keys())
    if prod(len(variables[name]) for name in known) > _MAX_EXPANSIONS:
        known = [name for name in known if len(variables[name]) == 1]
    for values in product(*(variables[name] for name in known)):
        chosen = dict(zip(known, values, strict=True))
        yield [_UNKNOWN_PART.sub(WILDCARD, _fill(word, chosen)) for word in words]


def _fill(word: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: values.get(match[1] or match[2], WILDCARD), word)


def _unquote(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == "\\":
        return text[1:]
    return text[1:-1].replace('\\"', '"') if text[0] == '"' else text[1:-1]


def _without_file_contents(line: str) -> str:
    """Leave out each here-document that is written to a file, as its lines are not run."""
    kept, end_marker = [], None
    for one in line.split("\n"):
        if end_marker:
            end_marker = None if one.strip() == end_marker else end_marker
            continue
        kept.append(one)
        if (heredoc := _FILE_HEREDOC.search(one)) and _WRITES_FILE.search(one):
            end_marker = heredoc[1]
    return "\n".join(kept)
