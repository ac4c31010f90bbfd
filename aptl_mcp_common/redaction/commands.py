"""Redacts credentials inside a text, which is often a shell command, and keeps the rest as evidence."""

import re
from collections.abc import Iterator

from .logins import OPENING_QUOTE, login_passwords
from .names import CREDENTIAL_WORDS
from .secrets import REDACTED, TOKEN_PREFIX, redact

# A value ends at any shell operator, so that a caller cannot keep a command out of the record by
# writing `token=` before it. It also ends at a variable, but `$$`, `\$` and `\!` are common in passwords.
_VALUE = re.compile(r"""(?>(?:[^\s"'`$;&|<>()\\]+|\$\$|\\[$!#@*]|\$(?![^\s"]))+)""")
# In double quotes, `$` and backticks still run commands.
_QUOTED = re.compile(r"""\\.|(?P<literal>'[^'\n]*'|"[^"\n$`\\]*")|"(?>(?:[^"\n\\]|\\.)*)"?""")
# A command that is given to another shell has quotes of its own. Inside double quotes, they look like this.
_QUOTED_IN_DOUBLE_QUOTES = re.compile(
    r"""'((?>(?:[^'\n$`\\]|\\.)*))'|'[^']*+'?|\\"([^\n$`\\]*+)\\"|\\"(?>(?:[^\\]|\\[^"])*)(?:\\")?|\\."""
)
_MAX_QUOTED_LENGTH = 200

# Short words count only where they are clearly a name: in a query, as a JSON key, or at the end of a name.
_SHORT_NAME = (
    r"""(?<=[?&;])(?:key|pwd|auth|jwt)(?==)|(?<=["'])(?:key|pass|pwd|auth|jwt)(?=\\?["'] ?:)"""
    r"|(?<![a-z])(?:ssh)?pass(?=[ =])|[_-](?:pwd|auth|jwt)"
)
_NAME = rf"(?:{CREDENTIAL_WORDS})(?:\d|\]|_key_base|_confirm(?:ation)?)?|{_SHORT_NAME}"
_OPTION = rf"--(?!no-|ask-)(?:[a-z]{{1,20}}-)?(?:{_NAME}|oauth2-bearer)|(?<= )-password|aws_secret_access_key"
_SCHEME = r"(?:bearer|basic|token|apikey|negotiate|ntlm|splunk|ssws)\\? (?=\w)"
_NAMED = re.compile(
    rf"""(?:(?:{_NAME})(?P<separator>(?:\\?["'])? ?: *+|=| = )"""
    rf"|(?:{_OPTION}) ++(?!-)|identified by |password (?='))"
    rf"{OPENING_QUOTE}(?!\^PASS\^)(?:{_SCHEME})?",  # ^PASS^ is hydra's placeholder
    re.IGNORECASE,
)
_PEM_LINES = r"[a-z0-9+/]{64,76}(?:\r?\n[a-z0-9+/=]{64,76})*(?:\r?\n[a-z0-9+/=]+(?=\r?\n-----END))?"
_COOKIE = r"""[\w.-]{1,100}=[^\s"'`$;&|<>()\\]*+"""
# These are known by their form. The text outside the group is kept.
_BY_FORM = re.compile(
    rf"://[\w.%@-]*+:(?!\$)([\w.%!*+,=~^$-]++)@"
    rf"|PRIVATE KEY-----\r?\n({_PEM_LINES})|({TOKEN_PREFIX}[\w-]{{43}})"
    rf"""|(?:cookie: ?|--cookie[ =]["'])({_COOKIE}(?>(?:; ?{_COOKIE})*))""",
    re.IGNORECASE,
)
# Every match of the two patterns above contains one of these. They are much quicker to search for,
# and most texts have none.
_QUICK_CHECK = re.compile(
    f"pass|pwd|secret|token|credential|cookie|auth|jwt|key|bearer|identified|://|{TOKEN_PREFIX}"
)

_LOOKBACK = 80
_SEARCH_PROGRAM = re.compile(r"(?<![\w-])(?:[efz]?grep|rg|ag|ack|findstr|select-string|sls)\s", re.IGNORECASE)
_FILE_PROGRAM = re.compile(r"(?<![\w-])(?:mkdir|rmdir|cp|chown|install|tar|scp|rsync|docker|[efz]?grep|ls)\s")
_BEFORE_A_PASSWORD = re.compile(
    r"""(?:\s-[pPw] ?|\w[:%]|<<< ?|(?i:pass(?:word)?(?: is)? |send ))\\?["']?\Z"""
)
_ECHOED = re.compile(r"""\b(?:echo|printf) (?:-[ne]+ )?["']?\Z""")
_PIPED = re.compile(r"""(?:\\n)?["']? *\|""")
_PATH_OR_OPTION = re.compile(r"[.~]*/|--?\w|\*|\.(?!\S)")
_REST_OF_A_NAME = re.compile(r"[\w/]|[.-]\w")


def redact_text(text: str) -> str:
    """Redact the active secrets, and each value that stands where a credential does."""
    text = redact(text, _is_in_a_passwords_place)
    introductions = list(login_passwords(text))
    spans = []
    if _QUICK_CHECK.search(text.lower()):
        introductions += filter(_introduces_a_credential, _NAMED.finditer(text))
        spans = [match.span(match.lastindex or 0) for match in _BY_FORM.finditer(text)]
    if introductions:
        spans += _values_after(introductions, text)
    if not spans:
        return text
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join(kept) + text[position:]


def _values_after(introductions: list[re.Match[str]], text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each value. One that the shell would take as a quoted literal may hold any text."""
    closing_quotes = dict(_quoted_literals(text, 0, len(text)))
    covered = range(0)
    for introduction in sorted(introductions, key=re.Match.end):
        if (start := introduction.end()) in covered:
            continue
        end = closing_quotes.get(introduction.start("quote"), start)
        if "value" in introduction.re.groupindex:
            end = introduction.end("value")
        elif not start < end <= start + _MAX_QUOTED_LENGTH:
            end = value.end() if (value := _VALUE.match(text, start)) else start
        if covered := range(start, end):
            yield start, end


def _quoted_literals(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield where each quoted literal opens and closes, also within a quoted word as in `sh -c "..."`."""
    for quoted in _QUOTED.finditer(text, start, end):
        opening, closing = quoted.start(), quoted.end() - 1
        if quoted["literal"]:
            yield opening, closing
        # Quotes that are joined to other text can pair up differently for the second shell.
        if not text.endswith(" ", start, opening):
            continue
        if text[opening] == "'":
            yield from _quoted_literals(text, opening + 1, closing)
        elif text[opening] == '"':
            for inner in _QUOTED_IN_DOUBLE_QUOTES.finditer(text, opening + 1, closing):
                if group := inner.lastindex:
                    yield inner.start(group) - 1, inner.end(group)


def _introduces_a_credential(name: re.Match[str]) -> bool:
    """Tell `password: hunter2` from `grep password: FILE`, and from `/etc/passwd: No such file`."""
    text, separator = name.string, name["separator"] or ""
    if separator.startswith(":") and text.endswith("/", 0, name.start()):
        is_windows_option = separator == ":" and text.endswith(" /", 0, name.start())
        return is_windows_option and not _PATH_OR_OPTION.match(text, name.end())
    if separator in ("=", ":") or separator.startswith(("\\", '"')):
        return True
    if separator and _PATH_OR_OPTION.match(text, name.end()) and not name["quote"]:
        return False
    return not _SEARCH_PROGRAM.search(_command_before(name))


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
