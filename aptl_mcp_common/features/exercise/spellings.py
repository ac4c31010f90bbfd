"""The one form in which an address, a URL or a user is compared, whether from an alert or from a command."""

import ipaddress
import re
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote_plus

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

WILDCARD = "\0"
"""Stands for a part of a word that the record does not show, such as the value of a variable."""

HOST = rf"(?P<host>\[[0-9a-fA-F:.]++\]|[\w.{WILDCARD}-]++)"
PORT = rf"(?::(?P<port>[\d{WILDCARD}]{{1,5}}+))?"
URL = rf"(?<![a-z0-9])(?P<scheme>[a-z][a-z0-9]{{1,9}})://(?:[^\s/@]*+@)?{HOST}{PORT}"
WHOLE_URL = re.compile(rf"{URL}(?P<path>[/?][^#]*+)?(?:#.*)?", re.IGNORECASE | re.DOTALL)

_ESCAPED_BYTE = re.compile(r"\\x(?=[89a-fA-F][0-9a-fA-F])")


@lru_cache(maxsize=2**14)
def parse_address(text: str) -> IPAddress | None:
    """Return the IP address that a text is, if it is one. IPv4 mapped into IPv6 becomes IPv4."""
    try:
        address = ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def decode_url(target: str) -> str:
    """Return the path and query of a request in the one form in which they are compared."""
    if not target.startswith("/"):  # a request to a proxy has the whole URL
        whole = WHOLE_URL.fullmatch(target)
        target = "/" + ((whole["path"] or "") if whole else target).removeprefix("/")
    if "\\" in target:  # as sensors write a byte outside ASCII
        target = _ESCAPED_BYTE.sub("%", target)
    if not target.isascii():
        with suppress(UnicodeError):  # others write each byte as a character of its own
            target = target.encode("latin-1").decode()
    return unquote_plus(target) if "%" in target or "+" in target else target


def bare_user(name: str | None) -> str:
    """Return a user's name in lower case, without a domain before or after it."""
    return (name or "").rpartition("\\")[2].partition("@")[0].lower()
