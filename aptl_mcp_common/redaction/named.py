"""Finds the values that stand after a credential's name: `TOKEN=…`, `--password …` or `"secret": "…"`."""

import re
from collections.abc import Iterator, Sequence

from .names import CREDENTIAL_WORDS, is_credential_name, is_key_name
from .words import Span, Word, value_span

_HINTS = r"pass|pw|secret|token|credential|cookie|auth|jwt|key|bearer|identified|sess|psk|_pat|si[dg]\b"
HINT = re.compile(_HINTS)
"""Matches within each name that this module looks for, in lower case."""
_BEFORE_A_SEPARATOR = r"""[\w\]"'\\+-]{0,100}+\s*+[=:]"""
_BEFORE_A_WORD = r"(?:w(?:or)?d\d?|phrase|[ds\d]|_\w{1,30}+)?[^\S\n]++[^\s;&|<>]"
NAME_IN_USE = re.compile(f"(?:{_HINTS})(?:{_BEFORE_A_SEPARATOR}|{_BEFORE_A_WORD})")
"""Matches each text, in lower case, in which such a name may be followed by a value."""

_NAME = r"(?<![\w.\[\]-])[\w.\[\]-]++"
_NAME_AND_SEPARATOR = re.compile(rf"({_NAME})\+?(=(?!=)|:(?!:))")
_LAST_NAME = re.compile(rf"({_NAME})(:?)\Z")
_SEPARATOR = re.compile(r"=>|:=|=(?!=)|:(?!:)")
_SCHEME = re.compile(r"(?:bearer|basic|token|apikey|negotiate|ntlm|splunk|ssws)(?: ++|\Z)", re.IGNORECASE)
_MAX_NAME_LENGTH = 100

_SUFFIX = r"(?:[_-]?\d+|_key_base|_confirm(?:ation)?)?\]?\Z"
_CLEAR_NAME = re.compile(
    rf"(?:{CREDENTIAL_WORDS}|[_.-](?:pw|pwd|auth|jwt|pat|psk)|(?<![a-z])(?:ssh|smb|db|user|admin|root|require)?pass"
    rf"|oauth2-bearer|(?:php|j)sess(?:ion)?id){_SUFFIX}",
    re.IGNORECASE,
)
_SHORT_NAMES = ("key", "pw", "pwd", "auth", "jwt", "psk")
_QUERY_NAMES = ("key", "sid", "sig")
_SAYS_WHERE = re.compile(r"(?:FILE|PATH|DIR|UR[LI]|NAME|USER|ID|HOST|PORT|SOCK|TTL|^PWD)\Z")
_FLAG = re.compile(r"--?(?:(?:no|ask|show|with|use|skip|prompt)-|auth\Z|pass\Z(?<!--pass))", re.IGNORECASE)
_SETS_A_VARIABLE = ("set", "setg", "setx", "setenv", "-x", "-gx", "-ux")
# After these, a quoted word is one datum. Any other may be a script for another shell.
_TAKES_A_DATUM = re.compile(
    r"-[a-z]{0,3}[dHF]|-e|--(?:env|build-arg|header|(?:post-)?data[a-z-]*|form[a-z-]*|set[a-z-]*|from-literal)"
    r"|export|env|set|(?i:-body)"
)
_NEXT_FIELD = re.compile(r"&[\w.\[\]%-]{1,100}=")
_PLAIN_VALUE = re.compile(r"(?>(?:[^\\]++|\\(?![nr]))*)")
_JSON_NUMBER = re.compile(r"-?\d++|\[hidden\]")
_NO_CREDENTIAL = re.compile(r"(?:true|false|null)(?:[,}\]]|\Z)|[{\[](?!hidden)", re.IGNORECASE)
_HYDRAS_PLACEHOLDER = "^PASS^"
_PATH = re.compile(r"[.~]*/|[A-Za-z]:\\")
_PATH_OR_OPTION = re.compile(r"[.~]*/|--?\w|\*|\.\Z")
_LONG_KEY = re.compile(r"[\w+/=-]{16,}")


def values_within(word: Word, before: Word | None) -> Iterator[Span]:
    """Yield the values that follow their names in one word. `before` is the previous word.

    A value in a script that is quoted as one word is not found here, but when that is read as a text.
    """
    text, syntax_start, position = word.text, word.syntax_start, 0
    is_datum = text.startswith("--") or bool(before and _TAKES_A_DATUM.fullmatch(before.text))
    while name := _NAME_AND_SEPARATOR.search(text, position):
        start = position = name.end()
        if not _introduces_a_value(word, name) or text.startswith(_HYDRAS_PLACEHOLDER, start):
            continue
        end = word.literal_end(start)
        if not _is_delimited(word, start, syntax_start):
            if syntax_start is None:
                end = _end_of_plain_value(word, name, end)
            elif is_datum and text[name.start() - 1 : name.start()] in "&?=":
                start = end - len(text[start:end].lstrip(" "))
                if name[2] == "=" and not name[1].isupper():
                    end = field.start() if (field := _NEXT_FIELD.search(text, start, end)) else end
            else:
                continue
        yield value_span(word, _after_scheme(text, start, end), end)
        position = max(position, end)


def _is_delimited(word: Word, start: int, syntax_start: int | None) -> bool:
    """Tell whether the value has quotes or escapes of its own, which show that all of it is the value."""
    name_is_quoted = word.is_quoted(start - 1)
    if start in word.quotes:  # but `'…'"'"'…'` is how a script that is in quotes gets a quote
        return not (name_is_quoted and word.text.startswith("'", start))
    return syntax_start is not None and start <= syntax_start and not name_is_quoted


def _end_of_plain_value(word: Word, name: re.Match[str], end: int) -> int:
    text, start = word.text, name.end()
    if (name[2] == ":" and _NO_CREDENTIAL.match(text, start)) or _SCHEME.fullmatch(text, start):
        return start
    is_json = name[2] == ":" and word.is_quoted(name.start())
    value = (is_json and _JSON_NUMBER.match(text, start)) or _PLAIN_VALUE.match(text, start, end)
    return value.end() if value else start


def values_after(words: Sequence[Word]) -> Iterator[Span]:
    """Yield the values that are in a later word than their names."""
    for index, word in enumerate(words[:-1]):
        if HINT.search(word.text.lower()) and (place := _place_of_value(words, index)):
            index, start = place
            if index < len(words) - 1 and _SCHEME.fullmatch(words[index].text, start):
                index, start = index + 1, 0
            if index < len(words):
                yield value_span(words[index], _after_scheme(words[index].text, start, words[index].length))


def _introduces_a_value(word: Word, found: re.Match[str]) -> bool:
    text, name, start = word.text, found[1], found.end()
    preceding = text[found.start() - 1] if found.start() else word.typed_before
    if found[2] == ":" and preceding == "/":  # the option `/password:…`, and not `/etc/passwd:…`
        return found.start() == 1 and _is_clear(name) and not _PATH_OR_OPTION.match(text, start)
    if _is_clear(name):
        return not (name.endswith("-cookie") and "=" not in text[start : start + _MAX_NAME_LENGTH])
    if name.lower() in _QUERY_NAMES and found[2] == "=" and preceding in ("?", "&", ";"):
        return True
    if name.lower() in _SHORT_NAMES:
        if found[2] == ":":
            return word.is_quoted(found.start()) and not word.is_quoted(start - 1)
        return name not in ("PWD", "key")
    return is_key_name(name[-_MAX_NAME_LENGTH:]) and not _PATH.match(text, start)


def _place_of_value(words: Sequence[Word], index: int) -> tuple[int, int] | None:
    """Return the index of the word that has the value of this word's name, and where in it that begins."""
    word, following = words[index], words[index + 1]
    text = word.text
    if text.lower() == "identified":
        keywords = [one.text.lower() for one in words[index : index + 4]]  # IDENTIFIED [WITH plugin] BY
        return (index + keywords.index("by") + 1, 0) if "by" in keywords else None
    name, colon, scheme = text.rpartition(":")
    if colon and _SCHEME.fullmatch(scheme) and _is_clear(name):
        return index + 1, 0
    if not (found := _LAST_NAME.search(text)) or text.endswith("/", 0, found.start()):
        return None
    name, is_quoted = found[1], word.is_quoted(found.start())
    is_name = _is_clear(name) or is_key_name(name[-_MAX_NAME_LENGTH:])
    is_name |= (is_quoted and name.lower() in _SHORT_NAMES) or name in ("--key", "AUTH")
    if not is_name:
        return None
    if found[2]:
        return (index + 1, 0) if not word.is_quoted(word.length - 1) and _may_be_a_value(following) else None
    if separator := _SEPARATOR.match(following.text):
        if separator.end() < following.length:
            return index + 1, separator.end()
        value = words[index + 2] if index + 2 < len(words) else None
        # In PowerShell, an unquoted word after `$name =` is a command.
        is_value = value and (0 in value.quotes if text.startswith("$") else _may_be_a_value(value))
        return (index + 2, 0) if is_value else None
    return (index + 1, 0) if name == text and _takes_next_word(words, index) else None


def _takes_next_word(words: Sequence[Word], index: int) -> bool:
    """Tell whether a name that stands alone, with no separator, is followed by its value."""
    name, value = words[index].text, words[index + 1]
    if value.text.startswith("-") and 0 not in value.quotes:
        return False
    if name.startswith("-"):
        if name.endswith("-cookie"):
            return "=" in value.text  # otherwise it is a file
        is_key = _is_clear(name) or (_LONG_KEY.fullmatch(value.text) and not _PATH.match(value.text))
        return bool(is_key) and not _FLAG.match(name)
    if index and words[index - 1].text.lower() in _SETS_A_VARIABLE:
        return _is_clear(name) or not _PATH.match(value.text)
    if name.lower() == "password":  # as in SQL
        return 0 in value.quotes
    return name.lower() in ("aws_secret_access_key", "requirepass") or (
        name in ("PASS", "AUTH") and len(words) == 2
    )


def _is_clear(name: str) -> bool:
    """Tell whether a name marks a credential wherever it stands."""
    name = name[-_MAX_NAME_LENGTH:]
    if _CLEAR_NAME.search(name):
        return True
    return "_" in name and name.isupper() and is_credential_name(name) and not _SAYS_WHERE.search(name)


def _may_be_a_value(word: Word) -> bool:
    return 0 in word.quotes or not (_PATH_OR_OPTION.match(word.text) or _NO_CREDENTIAL.match(word.text))


def _after_scheme(text: str, start: int, end: int) -> int:
    scheme = _SCHEME.match(text, start, end)
    return scheme.end() if scheme and scheme.end() < end else start
