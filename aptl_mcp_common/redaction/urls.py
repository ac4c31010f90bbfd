"""Finds the password or the token before the `@` of a URL."""

import re
from collections.abc import Iterator

from .words import Span

_URL = re.compile(r"://((?>(?:[^\s:]++|:(?!//))*))")
_UNQUOTED_URL = re.compile(r"""://((?>(?:[^\s:'"`$]++|:(?!//)|\$(?![({]|IFS))*))""")
_USER = re.compile(r"[\w.%@+!~$\\-]*+:")
_TOKEN = re.compile(r"[\w.%+=~-]++(?=(?::(?:x-oauth-basic)?)?@)")
_TAKES_A_TOKEN = ("http", "https", "redis", "rediss", "nats", "ws", "wss")
_MIN_TOKEN_LENGTH = 20  # with other schemes, a shorter one is a user's name
_PORT = re.compile(r"(?:\d{1,4}|[0-5]\d{4}|6[0-5]\d{3})[/?,]")
_AT_A_HOST = re.compile(r"@(?!sha256:)(?=[\w\[$\0/])")
# What stands between two `@` if the first one ended the password, and the second is in the path or the query.
_HOST_AND_PATH = re.compile(
    r"(?:[\w-]++(?>(?:[.:][\w-]++)+)|localhost|\[[\w:.]++\])[/?,].*|.*/|[^=]*[/?][^=]*=.*"
)
_VARIABLE = re.compile(r"\$[A-Za-z_]")
_BETWEEN_OPERATORS = re.compile(r"[^;&|]++")
_AFTER_A_LONE_AMPERSAND = re.compile(r"(?<=[^;&|]&)")


def url_credentials(word: str) -> Iterator[Span]:
    """Yield the span of the credential of each URL in one word, whatever characters the password has."""
    return filter(None, map(_credential, _URL.finditer(word)))


def unquoted_url_credentials(text: str) -> Iterator[Span]:
    """Do the same for a text in which a password is not quoted, so that the shell would split it.

    If it has several operators, they stay, as a sign that what stands between them ran as a command. That
    command stays too, unless it follows a lone `&`, which is far more often part of a password.
    """
    for start, end in filter(None, map(_credential, _UNQUOTED_URL.finditer(text))):
        if _VARIABLE.match(text, start):
            continue
        pieces = [piece.span() for piece in _BETWEEN_OPERATORS.finditer(text, start, end)]
        if len(pieces) > 2:
            middle = (piece for piece in pieces[1:-1] if _AFTER_A_LONE_AMPERSAND.match(text, piece[0]))
            yield from (pieces[0], *middle, pieces[-1])
        else:
            yield start, end


def password_before_host(text: str, start: int, end: int) -> Span | None:
    """Return the span of the password that begins at `start`, if `@HOST` follows it before `end`."""
    if _PORT.match(text, start, end):
        return None
    found = None
    for at in _AT_A_HOST.finditer(text, start, end):
        if found and _is_host_and_path(text[found[1] + 1 : at.start()]):
            break
        found = start, at.start()
    return found


def _is_host_and_path(text: str) -> bool:
    return len(text) > 200 or bool(_HOST_AND_PATH.fullmatch(text))


def _credential(url: re.Match[str]) -> Span | None:
    text, (start, end) = url.string, url.span(1)
    if "@" not in url[1]:
        return None
    user = _USER.match(text, start, end)
    token = _TOKEN.match(text, start, end)
    lacks_a_password = token and text[token.end()] == ":"
    if user and not lacks_a_password and (password := password_before_host(text, user.end(), end)):
        return password
    takes_a_token = text[max(0, url.start() - 6) : url.start()].lower().endswith(_TAKES_A_TOKEN)
    return token.span() if token and (takes_a_token or len(token[0]) >= _MIN_TOKEN_LENGTH) else None
