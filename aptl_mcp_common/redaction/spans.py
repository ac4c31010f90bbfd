"""Finds where the credentials are in a text, by their form and by their place among its words."""

import re
from collections.abc import Iterator, Sequence

from .logins import PROGRAMS, login_passwords, may_hold_a_login, program_name
from .named import HINT, NAME_IN_USE, values_after, values_within
from .secrets import TOKEN_PREFIX
from .urls import unquoted_url_credentials, url_credentials
from .words import Command, Span, Word, commands_in

MAX_DEPTH = 6
"""How many times a quoted word is read as a text of its own, as in `ssh HOST "sh -c '…'"`."""

_SHORTEST_LOGIN = len("pw=x")
_PEM_LINES = r"[A-Za-z0-9+/]{64,76}(?:\r?\n[A-Za-z0-9+/=]{64,76})*(?:\r?\n[A-Za-z0-9+/=]+(?=\r?\n-----END))?"
_COOKIE = r"""[\w.-]{1,100}=[^\s"'`$;&|<>()\\]*+"""
_ISSUED_TOKEN = r"(?:gh[opsu]_|github_pat_|glpat-|xox[abp]-|sk-(?:ant|proj)-|[sr]k_live_)[\w-]{20,}+"
# These are known by their form, wherever they stand. The text outside the group is kept.
_BY_FORM = re.compile(
    rf"PRIVATE KEY-----\r?\n({_PEM_LINES})|({TOKEN_PREFIX}[\w-]{{43}}|{_ISSUED_TOKEN})"
    rf"|(?i:cookie): ?({_COOKIE}(?>(?:; ?{_COOKIE})*))"
    r"|<(?i:password|passwd|secret|token|api_?key)>([^<>\s;&|`$]++)</"
)
_FORM_HINT = re.compile(rf"private key|{TOKEN_PREFIX}|gh[opsu]_|_pat_|glpat-|xox|sk-|k_live_|cookie:|</")
_SEARCH_PROGRAMS = frozenset(
    ["grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack", "findstr", "select-string", "sls"]
)
_SHELLS = frozenset(["sh", "bash", "dash", "ash", "zsh", "ksh", "su"])


def credential_spans(text: str) -> list[Span]:
    """Return the spans of the credentials in order. No two of them touch."""
    lowered = text.lower()
    spans = list(_spans_in(text)) if _may_hold_a_credential(lowered) else []
    if _FORM_HINT.search(lowered):
        spans += (match.span(match.lastindex or 0) for match in _BY_FORM.finditer(text))
    return _merged(spans) if spans else spans


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif start < end:
            merged.append((start, end))
    return merged


def _may_hold_a_credential(lowered: str) -> bool:
    """Tell whether a text is worth splitting into words. Most are not."""
    return bool(NAME_IN_USE.search(lowered)) or _has_url_login(lowered) or may_hold_a_login(lowered)


def _has_url_login(text: str) -> bool:
    return "@" in text and "://" in text


def _spans_in(text: str, depth: int = 0, *, is_a_search: bool = False) -> Iterator[Span]:
    """Yield the span of each credential. In what `grep` and its like are given, a name is only a pattern."""
    if _has_url_login(text):
        yield from unquoted_url_credentials(text)
    for command in commands_in(text):
        names = list(map(program_name, command.words))
        searches = is_a_search or not _SEARCH_PROGRAMS.isdisjoint(names)
        if not PROGRAMS.isdisjoint(names):
            yield from login_passwords(command, names)
        if len(names) > 1 and not searches:
            yield from values_after(command.words)
        for word, before, may_be_run in _each_word(command, names):
            if len(lowered := word.text.lower()) < _SHORTEST_LOGIN:
                continue
            has_syntax = word.syntax_start is not None
            if not (may_be_run and has_syntax):
                if HINT.search(lowered):
                    yield from values_within(word, before)
                if _has_url_login(lowered) and not re.search(r"\s", lowered):
                    yield from (word.typed_span(*span) for span in url_credentials(word.text))
            if (
                has_syntax
                and depth < MAX_DEPTH
                and word.length < len(text)
                and _may_hold_a_credential(lowered)
            ):
                inner = _spans_in(word.text, depth + 1, is_a_search=searches)
                yield from (word.typed_span(*span) for span in inner)


def _each_word(command: Command, names: Sequence[str]) -> Iterator[tuple[Word, Word | None, bool]]:
    """Yield each word with the one before it, and with whether a shell will run it as a script."""
    before, has_shell, has_eval = None, False, False
    for word, name in zip(command.words, names, strict=True):
        follows_c = has_shell and before and before.text.startswith("-") and before.text.endswith("c")
        yield word, before, bool(has_eval or follows_c)
        before, has_shell, has_eval = word, has_shell or name in _SHELLS, has_eval or name == "eval"
    for word in (*command.input, *command.others):
        yield word, None, False
