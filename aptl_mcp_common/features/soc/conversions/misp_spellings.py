"""The forms in which MISP 2.5 stores a value. It rewrites what is added, but not what is searched for."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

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


class Spelling(NamedTuple):
    """One form of a value."""

    text: str
    types: tuple[str, ...] = ()
    """The starts of the attribute types that are stored so. It is empty if any type may be."""


def spellings_of(value: str) -> list[Spelling]:
    """Return the value as it is, and then each form that MISP may have stored it in."""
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
