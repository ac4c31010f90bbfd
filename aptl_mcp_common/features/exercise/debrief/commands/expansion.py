"""Expands and unquotes words as a shell does. What is not known becomes `WILDCARD`."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ...spellings import WILDCARD
from .shell import MAX_VALUE_LENGTH, Shell, home_of
from .syntax import PLACEHOLDERS

MAX_VALUES = 64
"""A longer list, such as `{1..500}`, is read as one unknown value."""

_SPECIAL = re.compile(rf"""['"\\$~{{`{PLACEHOLDERS}]""")
_EXPANSION = (
    rf"(?P<output>[{PLACEHOLDERS}])|\$(?P<name>[A-Za-z_]\w*+|[\d@*#?$!-])|\$\{{(?P<braced>[^{{}}]*+)\}}"
)
_QUOTING = (
    r"\$'(?P<ansi>(?>(?:\\.|[^'\\])*))'|'(?P<single>[^']*+)'|"
    r"""\$?"(?P<double>(?>(?:\\.|[^"\\])*))"|\\(?P<escaped>.)"""
)
_PART = re.compile(rf"{_QUOTING}|{_EXPANSION}|.[\w/.-]*+", re.DOTALL | re.ASCII)
_IN_QUOTES = re.compile(rf'\\(?P<escaped>[$`"\\\n])|{_EXPANSION}', re.ASCII)
_IN_DOCUMENT = re.compile(rf"\\(?P<escaped>[$`\\\n])|{_EXPANSION}", re.ASCII)
_NOT_BRACES = re.compile(rf"{_QUOTING}|\$\{{[^{{}}]*+\}}", re.DOTALL)
_BRACES = re.compile(
    r"\{(?:(?P<first>-?\d{1,9}|[A-Za-z])\.\.(?P<last>-?\d{1,9}|[A-Za-z])(?:\.\.(?P<step>[1-9]\d{0,8}))?"
    r"|(?P<choices>[^{},]*+,[^{}]*+))\}"
)
_TILDE = re.compile(r"~([\w-]*+)(?=/|$)")
_DEFAULT = re.compile(r"(\w++|[@*])(?::?[-=](.*))?", re.DOTALL)
_TRIM = re.compile(r"(\w++)(%%?|##?)([\w./*?-]{1,20})")
_MAX_TRIMMED_LENGTH = 200
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|(0?[0-7]{1,3})|([ntr\\'\"]))")


class Expander:
    """Expands the words of one command. `outputs` has what each of its substitutions printed."""

    def __init__(self, shell: Shell, outputs: Sequence[str]) -> None:
        self._shell = shell
        self._outputs = outputs

    def fields(self, word: str) -> list[str]:
        """Return the arguments that a word becomes."""
        if not _SPECIAL.search(word):
            return [word]
        if word in ('"$@"', '"${@}"') and self._shell.arguments is not None:
            return list(self._shell.arguments[1:])
        return [field for one in _expand_braces(word) for field in self._split(one)]

    def text(self, word: str) -> str:
        """Return the value of a word that is not split, such as that of an assignment."""
        return "".join(text for text, _ in self._parts(word))

    def document(self, text: str) -> str:
        return _IN_DOCUMENT.sub(self._value, text)

    def _split(self, word: str) -> list[str]:
        fields: list[str] = []
        is_open = False
        for text, is_split in self._parts(word):
            for number, piece in enumerate(re.split(r"[ \t\n]+", text) if is_split else [text]):
                is_open = is_open and not number
                if is_open:
                    fields[-1] += piece
                elif piece or not is_split:
                    fields.append(piece)
                    is_open = True
        return fields

    def _parts(self, word: str) -> Iterator[tuple[str, bool]]:
        """Yield the value of each part of a word, and whether it is split at spaces."""
        if tilde := _TILDE.match(word):
            yield home_of(tilde[1]) if tilde[1] else self._shell.home, False
        for part in _PART.finditer(word, tilde.end() if tilde else 0):
            match part.lastgroup:
                case None:
                    yield part[0], False
                case "single":
                    yield part["single"], False
                case "ansi":
                    yield unescape(part["ansi"]), False
                case "double":
                    yield _IN_QUOTES.sub(self._value, part["double"]), False
                case kind:
                    yield self._value(part), kind != "escaped"

    def _value(self, part: re.Match[str]) -> str:
        if part["escaped"]:
            return part["escaped"].strip("\n")
        if part["output"]:
            return self._outputs[ord(part["output"]) - ord(PLACEHOLDERS[0])]
        if trim := _TRIM.fullmatch(part["braced"] or ""):
            return _trimmed(self._shell.value_of(trim[1]), trim[2], trim[3])
        if not (variable := _DEFAULT.fullmatch(part["name"] or part["braced"])):
            return WILDCARD
        value = self._shell.value_of(variable[1]) or self.text(variable[2] or "")
        return value if len(value) <= MAX_VALUE_LENGTH else WILDCARD


def unescape(text: str) -> str:
    """Replace the escapes of `$'...'`, `printf` and `echo -e`."""

    def character(escape: re.Match[str]) -> str:
        if escape[3]:
            return {"n": "\n", "t": "\t", "r": "\r"}.get(escape[3], escape[3])
        return chr(int(escape[1], 16) if escape[1] else int(escape[2], 8))

    return _ESCAPE.sub(character, text)


def counted(first: int, last: int, step: int, width: int = 0) -> list[str]:
    """Return the numbers of a range that includes both its ends."""
    numbers = range(first, last + (1 if step > 0 else -1), step)
    return [f"{one:0{width}}" for one in numbers] if len(numbers) <= MAX_VALUES else [WILDCARD]


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Return the value of `${name%pattern}`, or of its kin with `%%`, `#` or `##`."""
    is_vague = "*" in pattern and (WILDCARD in value or "*" in value)
    if is_vague or value == WILDCARD or len(value) > _MAX_TRIMMED_LENGTH:
        return WILDCARD
    for cut in range(len(value) + 1)[:: 1 if operator in ("#", "%%") else -1]:
        removed, kept = (value[:cut], value[cut:]) if "#" in operator else (value[cut:], value[:cut])
        if fnmatchcase(removed, pattern):
            return kept
    return value


def _expand_braces(word: str) -> list[str]:
    words: list[str] = []
    pending = [word]
    for _ in range(2 * MAX_VALUES):
        one = pending.pop()
        unquoted = _NOT_BRACES.sub(lambda quoted: "_" * len(quoted[0]), one) if "{" in one else ""
        if braces := _BRACES.search(unquoted):
            before, after = one[: braces.start()], one[braces.end() :]
            pending += (before + choice + after for choice in _choices(braces, one)[::-1])
        else:
            words.append(one)
        if not pending:
            return list(dict.fromkeys(words)) if word.count("{") > 1 else words
        if len(words) + len(pending) > MAX_VALUES:
            break
    return [word[: word.index("{")] + WILDCARD + word[word.rindex("}") + 1 :]]


def _choices(braces: re.Match[str], word: str) -> list[str]:
    if braces["choices"]:
        choices, position = [], braces.start("choices")
        for choice in braces["choices"].split(","):
            choices.append(word[position : position + len(choice)])
            position += len(choice) + 1
        return choices
    ends, step = braces.group("first", "last"), int(braces["step"] or 1)
    first, last = (ord(one) if one.isalpha() else int(one) for one in ends)
    width = max(map(len, ends)) if any(len(one) > 1 and one[0] == "0" for one in ends) else 0
    values = counted(first, last, step if first <= last else -step, width)
    return [chr(int(one)) for one in values] if "".join(ends).isalpha() else values
