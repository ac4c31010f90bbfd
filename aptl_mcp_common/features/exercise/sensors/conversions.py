"""The conversions that a map can name after a `|`. Each gets a value that is not empty."""

import re
import shlex
from collections.abc import Callable
from string import hexdigits
from typing import Any

import msgspec

from ..spellings import parse_address
from .auditd import audit_event, decoded_command
from .values import Document, as_object, number, text, texts, undotted

_OCTAL = re.compile(r"#(0[0-3][0-7]|040|177)")
_ESCAPE = re.compile(rb'\\(?:([\\"])|x([0-9a-fA-F]{2}))')
_ONLY_ESCAPES = re.compile(r'(?>(?:[^\\]|\\[\\"trnx])*)')
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
_XML_DATA = re.compile(r'<Data Name="(\w++)">([^<]*+)<')
_MAX_ADDRESS_LENGTH = 60
_CLIENT_HEADERS = frozenset({"x-forwarded-for", "x-real-ip", "true-client-ip"})
_FORWARDED_FOR = re.compile(r'\bfor="?([\[0-9a-f][\w.:\]]*+)', re.IGNORECASE)
_MAX_NAME_OF_PROCESS = 15
"""Linux keeps no more of it."""


def _addresses(value: Any) -> list[str]:
    return [one for one in texts(value) if one[-1] in hexdigits and parse_address(one[:_MAX_ADDRESS_LENGTH])]


def _basename(value: Any) -> str:
    return text(value).rpartition("/")[2].rpartition("\\")[2]


def _command(value: Any) -> str:
    if type(value) is dict:
        return decoded_command(value)
    return shlex.join(map(text, value)) if type(value) is list else text(value)


def _event_xml(value: Any) -> Document:
    return {name: _without_entities(one) for name, one in _XML_DATA.findall(text(value))}


def _eventdata(value: Any) -> Document:
    """Windows writes `-` for no value. Wazuh begins each key in lower case, and other shippers do not."""
    return {key[:1].lower() + key[1:]: one for key, one in as_object(value).items() if one != "-"}


def _forwarded(value: Any) -> list[str]:
    clients: list[str] = []
    for header in map(as_object, value if type(value) in (list, tuple) else ()):
        name, given = text(header.get("name")).lower(), text(header.get("value"))
        if name in _CLIENT_HEADERS:
            clients += _split(given)
        elif name == "forwarded":
            clients += _FORWARDED_FOR.findall(given)
    return clients


def _invocation(value: Any) -> str:
    """Some shippers leave the program out of a process's `args`."""
    process = undotted(value)
    if not (given := process.get("args")):
        return ""
    name, arguments = _basename(process.get("name") or process.get("executable")), texts(given)
    count = number(process.get("args_count"))
    if not name or (count != len(arguments) + 1 and any(_is_named(one, name) for one in arguments[:2])):
        return _command(given)
    return f"{shlex.quote(name)} {_command(given)}"


def _is_named(argument: str, program: str) -> bool:
    """A program may be called by another name, as `dash` is by `sh`, or `python3.12` by `python3`."""
    called, program = _basename(argument).lower(), program.lower()
    if called.removeprefix("-") == program:  # a login shell has the dash
        return True
    is_cut = len(program) == _MAX_NAME_OF_PROCESS and called.startswith(program)
    return is_cut or (len(called) > 1 and (program.startswith(called) or program.endswith(called)))


def _json(value: Any) -> Any:
    try:
        return msgspec.json.decode(value) if type(value) is str and value[0] in "{[" else None
    except msgspec.DecodeError:
        return None


def _known(value: Any) -> Document:
    """Falco writes `<NA>` for no value, and Wazuh writes a null as text."""
    return {
        key: _known(one) if type(one) is dict else one
        for key, one in as_object(value).items()
        if one not in ("<NA>", "null")
    }


def _octal(value: Any) -> str:
    return _OCTAL.sub(lambda found: chr(int(found[1], 8)), text(value))


def _split(value: Any) -> list[str]:
    return [item for one in texts(value) for item in one.replace(",", " ").split()]


def _unescape(value: Any) -> str:
    given = text(value)
    if "\\" not in given or not _ONLY_ESCAPES.fullmatch(given):  # C:\Windows was never escaped
        return given
    raw = _ESCAPE.sub(lambda found: found[1] or bytes([int(found[2], 16)]), given.encode())
    return raw.decode(errors="replace")


def _wazuh_escapes(value: Any) -> Document:
    """Wazuh keeps the entities of a Windows event's XML, and escapes each value for JSON twice."""
    return {key: _without_entities(_unescape(one)) for key, one in as_object(value).items()}


def _without_entities(given: str) -> str:
    for entity, character in _ENTITIES.items() if "&" in given else ():
        given = given.replace(entity, character)
    return given


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "addresses": _addresses,
    "auditd": lambda value: audit_event(text(value)),
    "basename": _basename,
    "command": _command,
    "event_xml": _event_xml,
    "eventdata": _eventdata,
    "first_line": lambda value: text(value).partition("\n")[0],
    "forwarded": _forwarded,
    "invocation": _invocation,
    "json": _json,
    "known": _known,
    "lower": lambda value: text(value).lower(),
    "object": as_object,
    "octal": _octal,
    "short_name": lambda value: text(value).partition(".")[0].lower(),
    "split": _split,
    "text": text,
    "unescape": _unescape,
    "wazuh_escapes": _wazuh_escapes,
}
