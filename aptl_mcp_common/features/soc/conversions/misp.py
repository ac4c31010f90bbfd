"""Writes MISP's filters so that a value finds itself, as it was added or as it is stored.

MISP stores a composite value, such as `192.0.2.1|80`, as two halves in the columns `value1` and `value2`.
Any other value is whole in `value1`, even if it has a `|`. The filter `value` is compared with each column
on its own, so a composite value never matches as a whole.

Every filter is an object with a list. In a string, MISP splits at `||` and `&&`, reads a leading `!` as
"not", and takes "0" for no filter at all.
"""

import re
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from aptl_mcp_common.config.conversions import text

Filter = dict[str, list[str]]

MAX_ALTERNATIVES = 100
MAX_REWRITTEN_LENGTH = 8000
"""A longer value is a rule or a script, and is compared only as it is. That bounds the work on it."""

_OR = "&&"
_LONGEST_REWRITTEN = 1000  # the patterns of folders take more than linear time

_DEFANGED = {
    r"\[hxxp://\]": "http://",
    r"(?i)^(hxxp|hxtp|htxp|meow|h\[tt\]p)": "http",
    r"\[\.\]|\[dot\]|\(dot\)": ".",
    r"\[@\]|\[at\]": "@",
    r"\[:\]": ":",
}
# What the import filters of a new installation do to a folder, in their order.
_VARIABLE_OF_FOLDER = {
    r"ProgramData.|Documents and Settings.All Users.": "%ALLUSERSPROFILE%",
    r"Program Files.Common Files.": "%COMMONPROGRAMFILES%",
    r"Users\\.*?\\AppData.Local.Temp.|Documents and Settings\\.*?\\Local Settings.Temp.": "%TEMP%",
    r"Program Files.": "%PROGRAMFILES%",
    r"Users.Public.": "%PUBLIC%",
    r"Users\\.*?\\AppData.Local.": "%LOCALAPPDATA%",
    r"Users\\.*?\\AppData.Roaming.|(?:Users|Windows)\\.*?\\Application Data.": "%APPDATA%",
    r"(?:Users|Documents and Settings)\\.*?\\": "%USERPROFILE%",
    r"Windows.": "%WINDIR%",
}
_HIVES = {
    r".REGISTRY.USER.S-\d-\d-\d\d-\d{9,10}-\d{10}-\d{9,10}-\d{4}": "HKCU",
    r".REGISTRY.MACHINE.": r"HKLM\\",
}
_WITH_PORT = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:|/\s]+)):(?P<port>[0-9]{1,5})")


class Wanted:
    """The attributes that a caller's value stands for. MISP's filters find these, and may find others."""

    def __init__(self, value: Any, *, is_literal: bool = False) -> None:
        """Read a value. Unless it `is_literal`, it may have alternatives and wildcards."""
        whole = _not_blank(value)
        is_long = len(whole) > MAX_REWRITTEN_LENGTH
        is_literal = is_literal or is_long
        # `&&` may separate alternatives, or be part of one value such as a command line.
        parts = [] if is_literal else [one.strip() for one in whole.split(_OR)]
        if len(parts) > MAX_ALTERNATIVES:
            raise ValueError(f"give at most {MAX_ALTERNATIVES} alternatives")
        self._given = list(dict.fromkeys(filter(None, [whole, *parts])))
        self._patterns: list[str] = []
        self._exact: list[Spelling] = []
        for given in self._given:
            if is_pattern(given) and not is_literal:
                self._patterns += [one.text for one in spellings_of(given)]
            else:
                self._exact += [Spelling(given)] if is_long else spellings_of(given)
        self._types_of: dict[str, list[tuple[str, ...]]] = {}
        for spelling in self._exact:
            self._types_of.setdefault(spelling.text.casefold(), []).append(spelling.types)

    @property
    def is_composite(self) -> bool:
        """Whether every alternative has two halves, so that each column can have a filter of its own."""
        return all("|" in one for one in self._given)

    @property
    def is_plain(self) -> bool:
        """Whether MISP's filter alone finds nothing but these attributes."""
        return not any("|" in one for one in self._patterns) and not any(
            one.types or "|" in one.text or is_pattern(one.text) for one in self._exact
        )

    def filter(self, half: int) -> Filter:
        """Return a filter for each spelling, and for this half of those that may be composite."""
        exact = [one.text for one in self._exact]
        choices = [*exact, *self._patterns, *(one.split("|", 1)[half] for one in exact if "|" in one)]
        for pattern in self._patterns:
            if "|" in pattern:
                part = pattern.split("|", 1)[half]
                choices.append(f"{part}%" if "%" in part and not is_pattern(part) else part)
        return any_of(choices)

    def matches(self, kind: str, value: str) -> bool:
        """Tell whether an attribute of this type and value, or one of its halves, is wanted."""
        forms = [one.casefold() for one in dict.fromkeys([value, *columns_of(kind, value)])]
        return any(
            not types or kind.startswith(types) for form in forms for types in self._types_of.get(form, ())
        ) or any(fits(pattern, form) for pattern in self._patterns for form in forms)


def columns_of(kind: str, value: str) -> list[str]:
    """Return an attribute's two halves, or its whole value if its type is not composite."""
    return value.split("|", 1) if "|" in kind or kind == "malware-sample" else [value]


def is_pattern(value: str) -> bool:
    return value.startswith("%") or value.endswith("%")


def fits(pattern: str, value: str) -> bool:
    """Tell whether a value fits a pattern in which `%` is any text, whatever its case."""
    rest = value.casefold()
    if "%" not in pattern:
        return pattern.casefold() == rest
    first, *middle, last = _pieces(pattern)
    if not rest.startswith(first):
        return False
    place = len(first)
    for part in middle:
        if (place := rest.find(part, place)) < 0:
            return False
        place += len(part)
    return rest.endswith(last, place)


@lru_cache(maxsize=512)
def _pieces(pattern: str) -> list[str]:
    return re.split("%+", pattern.casefold())


def like(pattern: str) -> str:
    """Escape a pattern for SQL's LIKE, so that only `%` is a wildcard."""
    return re.sub(r"[\\_]", r"\\\g<0>", pattern)


def any_of(choices: Iterable[str]) -> Filter:
    """Return a filter that matches any of these. MISP compares one that starts or ends with `%` by LIKE."""
    return {"OR": [like(one) if is_pattern(one) else one for one in dict.fromkeys(choices) if one]}


def with_first_halves(value: Any) -> Filter:
    """Return a filter for the value, or for its first half if it may be composite."""
    return Wanted(value).filter(half=0)


def with_second_halves(value: Any) -> Filter:
    """Return the filter that goes with `value1`: for second halves if there is one, and else for first."""
    wanted = Wanted(value)
    return wanted.filter(half=1 if wanted.is_composite else 0)


def value1(value: Any) -> Filter | None:
    """Return the filter for the column `value1`, which only a composite value needs."""
    wanted = Wanted(value)
    return wanted.filter(half=0) if wanted.is_composite else None


def title(value: Any) -> Filter:
    """Return a filter for an event's title, which has no alternatives."""
    return any_of([_not_blank(value)])


def tags(names: Any) -> Filter:
    """Return a filter for any of these tags. MISP compares each by LIKE, but takes a number for an id."""
    escaped = [like(_not_blank(name)) for name in (names if isinstance(names, list) else [names])]
    return {"OR": [re.sub(r"^(?=[0-9.e+-]+$)", r"\\", name) for name in escaped]}


def _not_blank(value: Any) -> str:
    if not (stripped := text(value).strip()):
        raise ValueError("give a value that is not blank, or leave it out")
    return stripped


class Spelling(NamedTuple):
    """One form of a value."""

    text: str
    types: tuple[str, ...] = ()
    """The starts of the attribute types that are stored so. It is empty if any type may be."""


def spellings_of(value: str) -> list[Spelling]:
    """Return the value as it is, and then each form that MISP may have stored it in.

    MISP 2.5 rewrites what is added, but not what is searched for.
    """
    if len(value) > _LONGEST_REWRITTEN:
        return [Spelling(value)]
    plain = refanged(value)
    texts = [value, plain, _with_variables(value), re.sub("[\U00010000-\U0010ffff]", "?", value)]
    texts.append("|".join(map(host_as_stored, with_bar_before_port(plain).split("|", 1))))
    general = dict.fromkeys(filter(None, texts))
    special = (one for one in _of_one_type(value) if one.text and one.text not in general)
    return [*map(Spelling, general), *special]


def refanged(value: str) -> str:
    """Undo the changes that make an address in a report harmless to click on."""
    for pattern, original in _DEFANGED.items():
        value = re.sub(pattern, original, value)
    return value


def with_bar_before_port(value: str) -> str:
    found = _WITH_PORT.fullmatch(value)
    return f"{found['v6'] or found['host']}|{found['port']}" if found else value


def host_as_stored(host: str) -> str:
    """Return an address in its shortest form, or a domain in ASCII. Anything else is returned as it is."""
    address, slash, length = host.partition("/")
    for family, one_address in (socket.AF_INET, "32"), (socket.AF_INET6, "128"):
        with suppress(OSError, ValueError):
            address = socket.inet_ntop(family, socket.inet_pton(family, address))
            return address if length == one_address else address + slash + length
    if re.fullmatch(r"\.*[\w-]+(\.[\w-]+)+\.*", host):
        with suppress(UnicodeError):
            return host.strip(".").encode("idna").decode()
    return host


def _with_variables(path: str) -> str:
    if ":" in path:
        for folder, variable in _VARIABLE_OF_FOLDER.items():
            path = re.sub(f".:.(?:{folder})", rf"{variable}\\", path, flags=re.IGNORECASE)
    for key, hive in _HIVES.items():
        path = re.sub(key, hive, path, flags=re.IGNORECASE)
    return path


def _without(characters: str) -> Callable[[str], str]:
    return lambda value: re.sub(characters, "", value)


def _mac_address(value: str) -> str:
    return ":".join(re.findall("..", re.sub(r"[.: -]", "", value)))


def _phone_number(value: str) -> str:
    return re.sub(r"\(0\)|[^+0-9]", "", re.sub("^00", "+", value))


def _as_number(value: str) -> str:
    high, _, low = value.upper().removeprefix("AS").rpartition(".")
    return str(int(high or 0) * 65536 + int(low))


def _moment(value: str) -> str:
    moment = datetime.fromisoformat(value)
    return f"{moment.replace(tzinfo=moment.tzinfo or UTC):%Y-%m-%dT%H:%M:%S.%f%z}"


# What a value looks like, the types that are rewritten so, and how.
_REWRITES: list[tuple[str, tuple[str, ...], Callable[[str], str]]] = [
    (r"[0-9a-f.: -]{12,23}", ("mac-",), _mac_address),
    (r"[0-9a-f]{2}(:[0-9a-f]{2}){15,}", ("x509-",), _without(":")),
    (r"(AS)?[0-9]{1,10}(\.[0-9]{1,5})?", ("AS",), _as_number),
    (r"[+(0-9][0-9 ()/-]{5,30}", ("phone-number", "prtn", "whois-registrant-phone"), _phone_number),
    (r"[0-9][0-9 -]{5,30}", ("cc-number", "bin"), _without("[ -]")),
    (r"[a-z]{2}[0-9a-z -]{6,45}", ("iban", "bic"), _without("[ -]")),
    (r"(CVE|CWE).*", ("vulnerability", "weakness"), lambda value: value.replace("\N{EN DASH}", "-")),
    (r"true|false", ("boolean",), lambda value: str(int(value.lower() == "true"))),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*", ("datetime",), _moment),
]


def _of_one_type(value: str) -> Iterator[Spelling]:
    for pattern, types, rewrite in _REWRITES:
        if re.fullmatch(pattern, value, re.IGNORECASE):
            with suppress(ValueError):
                yield Spelling(rewrite(value), types)
