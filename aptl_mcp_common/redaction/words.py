"""Splits a text into simple commands and words, and remembers where each character of a word was typed.

It reads the quoting of POSIX shells, and that of PowerShell and cmd where the two cannot be confused. The
text may be no command at all, so nothing is an error. It takes one pass, with no recursion.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal

Span = tuple[int, int]
_Kind = Literal["plain", "'", '"', "escape", "variable", "kept"]
"""What a piece of a word is. No value includes one that is `kept`, such as a command substitution."""

MAX_PHRASE_LENGTH = 200
"""A longer value with spaces is more likely a script than a password, so only its first word is taken."""

_EXPANSIONS = r"""
    (?P<kept>\$\{[^{}$`\n]*+\}?|\$IFS) | (?P<variable>\$(?:[A-Za-z_]\w*+|\d(?![\w$])))
  | (?P<powershell_escape>`\$(?![^`"\s]*+\s[^`"]*+`)) | (?P<substitution>\$\(|`)
  | (?P<continuation>\\\r?\n)
"""
_PLAIN = r"""(?!\d[<>]|=>|\#)[^\s'"`$\\^;&|()<>]++"""
_UNQUOTED = re.compile(
    rf"""(?P<plain>{_PLAIN})(?:(?P<last>[^\S\n]++|(?=[;&|\n)]|\Z)))?
      | (?P<blank>[^\S\n]++|[`^]\r?\n(?=[ \t]*+(?:-|/\w++(?!/))))
      | (?P<operator>\|\||\|&?|\n|[;&]++(?!>)|[()]) | (?P<here_document><<-?(?![<=]))
      | (?P<redirection><<<|[\d&]?[<>]++&?) | (?P<quote>\$?['"]) | {_EXPANSIONS}
      | (?P<escape>\\[^\w\n]) | (?P<caret>\^[&|<>^]) | (?P<hash>\#) | (?P<other>=>|\$\$|.)""",
    re.VERBOSE,
)
_IN_DOUBLE_QUOTES = re.compile(
    rf"""(?P<end>") | {_EXPANSIONS} | (?P<escape>\\[$`"\\]) | (?P<other>[^"$`\\]++|\$\$|.)""", re.VERBOSE
)
_QUOTED = {
    "'": re.compile(r"[^']*+(?=')"),
    "$'": re.compile(r"(?>(?:[^'\\]++|\\.)*)(?=')", re.DOTALL),
    '"': re.compile(r'(?>(?:[^"\\]++|\\.)*)(?=")', re.DOTALL),
}
_WINDOWS_FOLDER = re.compile(r'(?:[A-Za-z]:|\\)\\[^"\n`]*+(?<=\\)(?="(?:[\s;]|\Z))')
_CMD_PROGRAM = re.compile(r"net|setx?|cmdkey|schtasks|wmic|.*\.exe", re.IGNORECASE)
_QUOTES = ("'", '"')
_OFFSET = itemgetter(0)
_LINE = re.compile(r"[^\r\n]*+")
_FIRST_WORD = re.compile(r"\S*+")
_SYNTAX = re.compile(r"""[\s'";&|()<>`]|\$[({]""")


_Piece = tuple[int, int, int, _Kind]
"""Where a piece begins in its word, where it begins and ends as it was typed, and its kind."""


@dataclass(slots=True, eq=False, repr=False)
class Word:
    """One word, as the program would get it: without its quotes and escapes."""

    _source: str
    text: str
    _pieces: Sequence[_Piece]
    quotes: Container[int] = ()
    """The indexes at which a quote opens."""
    _kept: Sequence[int] = ()

    @property
    def length(self) -> int:
        return len(self.text)

    @property
    def typed_before(self) -> str:
        """The character that was typed before its first one."""
        start = self._pieces[0][1] if self._pieces else 0
        return self._source[start - 1 : start]

    @property
    def syntax_start(self) -> int | None:
        """The index of the first character at which another shell would find more than one plain word."""
        found = _SYNTAX.search(self.text)
        return found.start() if found else None

    def is_quoted(self, index: int) -> bool:
        return 0 <= index < len(self.text) and self._piece_at(index)[3] in _QUOTES

    def literal_end(self, index: int) -> int:
        """Return where the literal text from an index on ends. There is none at the start of a variable."""
        if index >= len(self.text) or self._piece_at(index)[3] == "variable":
            return index
        following = bisect_left(self._kept, index)
        return self._kept[following] if following < len(self._kept) else len(self.text)

    def typed_span(self, start: int, end: int) -> Span:
        """Return where the literal part of `text[start:end]` was typed. The span may be empty."""
        if (end := min(end, self.literal_end(start))) <= start:
            return 0, 0
        offset, typed_start, _, first = self._piece_at(start)
        typed_start += start - offset
        offset, last_start, typed_end, last = self._piece_at(end - 1)
        if last != "escape":
            typed_end = last_start + end - offset
        if first != last:  # take in a quote that would be left without its partner
            source = self._source
            if first in _QUOTES and not source.startswith(first, typed_end):
                typed_start -= source.endswith(first, 0, typed_start)
            if last in _QUOTES and not source.endswith(last, 0, typed_start):
                typed_end += source.startswith(last, typed_end)
        return typed_start, typed_end

    def _piece_at(self, index: int) -> _Piece:
        return self._pieces[bisect_right(self._pieces, index, key=_OFFSET) - 1]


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


class _Draft:
    """A word that is still being read."""

    def __init__(self) -> None:
        self.quotes: set[int] = set()
        self._texts: list[str] = []
        self._pieces: list[_Piece] = []
        self._kept: list[int] = []
        self._length = 0

    def open_quote(self) -> None:
        self.quotes.add(self._length)

    def add(self, text: str, start: int, end: int, kind: _Kind) -> None:
        if text:
            if kind == "kept":
                self._kept.append(self._length)
            self._texts.append(text)
            self._pieces.append((self._length, start, end, kind))
            self._length += len(text)

    def word(self, source: str) -> Word:
        return Word(source, "".join(self._texts), self._pieces, self.quotes, self._kept)


class Command:
    """The words between two operators."""

    def __init__(self, piped_from: "Command | None" = None) -> None:
        self.words: list[Word] = []
        self.piped_from = piped_from
        self.input: list[Word] = []
        """Its here-strings and here-documents."""
        self.others: list[Word] = []
        """The files that it is redirected to."""


class _Frame:
    """The state of the outer text, or of one command substitution in it."""

    def __init__(self, closer: str) -> None:
        self.closer = closer
        self.command = Command()
        self.word: _Draft | None = None
        self.redirection = ""
        self.in_double_quotes = False
        self.parentheses = 0


def commands_in(text: str) -> Iterator[Command]:
    """Yield the simple commands of a text, including those of its command substitutions."""
    return _Splitter(text).split()


class _Splitter:
    """One pass over a text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._commands: list[Command] = []
        self._frame = _Frame("")
        self._outer_frames: list[_Frame] = []
        self._here_documents: list[tuple[str, Command]] = []
        self._finds_here_documents = True
        self._comment_end = 0
        self._last_backquote = text.rfind("`")

    def split(self) -> Iterator[Command]:
        text, commands = self._text, self._commands
        while self._position < len(text):
            frame = self._frame
            pattern = _IN_DOUBLE_QUOTES if frame.in_double_quotes else _UNQUOTED
            token = pattern.match(text, self._position, self._limit())
            assert token
            self._position = token.end()
            if token.lastgroup == "last" and not (frame.word or frame.redirection):  # as most words are
                frame.command.words.append(Word(text, token["plain"], ((0, *token.span("plain"), "plain"),)))
                continue
            self._read(token)
            if commands and not self._here_documents:
                yield from commands
                commands.clear()
        while self._outer_frames:
            self._close_substitution()
        self._end_command()
        yield from commands

    def _limit(self) -> int:
        """Return how far a token may reach. A quote that opens in a comment must also close there."""
        return self._comment_end if self._position < self._comment_end else len(self._text)

    def _read(self, token: re.Match[str]) -> None:
        frame, (start, end) = self._frame, token.span()
        literal: _Kind = '"' if frame.in_double_quotes else "plain"
        match token.lastgroup:
            case "plain":
                self._add_unquoted(start, end)
            case "last":
                self._add_unquoted(*token.span("plain"))
                self._end_word()
            case "blank":
                self._end_word()
            case "operator":
                self._read_operator(token[0])
            case "redirection" | "here_document":
                self._end_word()
                frame.redirection = token[0]
            case "quote":
                self._read_quote(token[0], start)
            case "end":
                frame.in_double_quotes = False
            case "substitution":
                self._read_substitution(token[0], start, literal)
            case "kept":
                self._word().add("\0", start, end, "kept")
            case "variable":
                self._word().add(token[0], start, end, "variable")
            case "escape" | "powershell_escape":
                self._word().add(token[0][1], start, end, "escape")
            case "caret":
                self._read_caret(start)
            case "hash" if not frame.word and start >= self._comment_end:
                self._end_command()
                self._comment_end = self._line_end(start)
            case "other" | "hash":
                self._word().add(token[0], start, end, literal)

    def _add_unquoted(self, start: int, end: int) -> None:
        """Add plain text. The punctuation that follows a string in JSON or in code is no part of a value."""
        text, word = self._text, self._word()
        if word.quotes and text[start] in ",}]" and text[start - 1] in "'\"":
            word.add(text[start], start, start + 1, "kept")
            start += 1
        word.add(text[start:end], start, end, "plain")

    def _read_quote(self, quote: str, start: int) -> None:
        text, inside, frame = self._text, self._position, self._frame
        quote = quote if quote == "$'" else quote[-1]
        folder = _WINDOWS_FOLDER.match(text, inside, self._limit()) if quote == '"' else None
        quoted = folder or _QUOTED[quote].match(text, inside, self._limit())
        # An apostrophe in prose must not turn the quoting of the later lines inside out.
        if not quoted or (frame.word and text[start - 1] not in "=@\"'" and "\n" in quoted[0]):
            self._word().add(text[start:inside], start, inside, "plain")
            return
        word = self._word()
        word.open_quote()
        if quote == '"' and not folder:
            frame.in_double_quotes = True
        else:
            word.add(quoted[0], inside, quoted.end(), '"' if folder else "'")
            self._position = quoted.end() + 1

    def _read_caret(self, start: int) -> None:
        """Read `^`, which escapes an operator in cmd alone."""
        words = self._frame.command.words
        if words and words[0].length < 260 and _CMD_PROGRAM.fullmatch(words[0].text):
            self._word().add(self._text[start + 1], start, start + 2, "escape")
        else:
            self._word().add("^", start, start + 1, "plain")
            self._position = start + 1

    def _read_substitution(self, opener: str, start: int, literal: _Kind) -> None:
        if opener == self._frame.closer:
            self._close_substitution()
        elif opener == "`" and start == self._last_backquote:
            self._word().add(opener, start, start + 1, literal)
        else:
            self._word().add("\0", start, start + 1, "kept")
            self._outer_frames.append(self._frame)
            self._frame = _Frame("`" if opener == "`" else ")")

    def _close_substitution(self) -> None:
        self._end_command()
        self._frame = self._outer_frames.pop()

    def _read_operator(self, operator: str) -> None:
        frame = self._frame
        if operator == frame.closer and not frame.parentheses:
            self._close_substitution()
            return
        frame.parentheses = max(0, frame.parentheses + (operator == "(") - (operator == ")"))
        self._end_command(is_piped=operator in ("|", "|&"))
        if operator == "\n" and self._here_documents:
            self._read_here_documents()

    def _read_here_documents(self) -> None:
        """Read each body up to its last line. If there is none, `<<` meant something else in this text."""
        text, waiting, self._here_documents = self._text, self._here_documents, []
        for last_line, command in waiting:
            start = end = self._position
            while text[end : (line_end := self._line_end(end))].strip() != last_line:
                if line_end == len(text):
                    self._finds_here_documents = False
                    return
                end = line_end + 1
            command.input.append(Word(text, text[start:end], ((0, start, end, "'"),)))
            self._position = min(line_end + 1, len(text))

    def _line_end(self, position: int) -> int:
        found = self._text.find("\n", position)
        return len(self._text) if found < 0 else found

    def _word(self) -> _Draft:
        if not (word := self._frame.word):
            word = self._frame.word = _Draft()
        return word

    def _end_word(self) -> None:
        frame = self._frame
        if not frame.word:
            return
        word = frame.word.word(self._text)
        command, redirection = frame.command, frame.redirection
        frame.word, frame.redirection = None, ""
        place = command.input if redirection == "<<<" else command.others if redirection else command.words
        place.append(word)
        if redirection in ("<<", "<<-") and self._finds_here_documents:
            self._here_documents.append((word.text, command))

    def _end_command(self, *, is_piped: bool = False) -> None:
        frame = self._frame
        if frame.word:
            self._end_word()
        frame.redirection = ""
        if (command := frame.command).words or command.others or command.input:
            self._commands.append(command)
            frame.command = Command(command if is_piped else None)
