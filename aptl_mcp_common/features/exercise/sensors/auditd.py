"""Reads the records of one auditd event, which Wazuh joins into one line and decodes only in part."""

import ipaddress
import re
import shlex
from collections import defaultdict
from contextlib import suppress

from ..spellings import WILDCARD
from .values import Document, number, text

_RECORD = re.compile(r"\btype=([\w\[\]]{1,40}+) msg=audit\((\d{1,12}\.\d{1,9}):\d{1,20}\) ?:")
_PAIR = re.compile(r"""(?<![\w\[\]-])([\w\[\]-]++)=("[^"]*+"|[^\s']*+)""")
_ARGUMENT = re.compile(r"a(\d{1,6})(?:\[\d{1,6}\])?")
_ENCODED = frozenset({"acct", "cmd", "comm", "cwd", "exe", "name", "proctitle"})
"""auditd writes these in quotes, or else in hexadecimal. So it does a program's arguments."""
_ABSENT = frozenset({"?", "(null)", "(none)", "(unknown)", "(unknown user)", "(invalid user)"})
_MAX_TITLE_BYTES = 128
_HEXADECIMAL = re.compile(r"(?>(?:[2-9A-F][0-9A-F]|0[9A]){3,})")
_NEEDS_ENCODING = re.compile(r'[^!-~]|"')
_DECODED_ARGUMENTS = 8
"""Wazuh's own decoder takes no more."""
_X86_64, _ARM64 = "c000003e", "c00000b7"
_FLAGS_OF_OPEN = {(_X86_64, "2"): "a1", (_X86_64, "257"): "a2", (_ARM64, "56"): "a2"}
_WRITING_FLAGS = 0o1003  # O_WRONLY, O_RDWR and O_TRUNC
_CHANGING_CALLS = {  # truncate, chmod, chown, utime and setxattr, in all their forms
    _X86_64: {76, 77, *range(90, 95), 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452},
    _ARM64: {5, 6, 7, 14, 15, 16, 45, 46, *range(52, 56), 88, 452},
}
_ADDRESS_BYTES = {b"\x02\x00": slice(4, 8), b"\x0a\x00": slice(8, 24)}
"""Where the address is in a socket address, by its family."""


def audit_event(line: str) -> Document:
    """Return an event's fields, each from the first record that has it, or nothing for any other line.

    Besides auditd's own, it may have `time`, `command`, `file`, `file_action`, `peer` and `peer_port`.
    """
    _, *split = _RECORD.split(line)
    if not split:
        return {}
    event: Document = {"type": split[0], "time": split[1]}
    arguments: defaultdict[int, bytearray] = defaultdict(bytearray)
    for kind, body in zip(split[::3], split[2::3], strict=True):
        pairs = _PAIR.findall(body)
        if kind == "EXECVE":
            for key, value in pairs:
                if found := _ARGUMENT.fullmatch(key):  # a long one comes in pieces
                    arguments[int(found[1])] += _bytes(value)
            continue
        record = {key: _decoded(key, value) for key, value in pairs}
        if kind != "PATH":
            for key, value in record.items():
                event.setdefault(key, value)
        elif record.get("name") and record.get("nametype") != "PARENT":
            action = _file_action(event, record.get("nametype"))
            if action or "syscall" in event:  # cut off from its call, it may be a program that was run
                event |= {"file": record["name"], "file_action": action}
    if arguments:
        event["command"] = shlex.join(one.decode(errors="replace") for one in arguments.values())
        event |= {"file": "", "file_action": ""}  # its paths are those of the program and its loader
    elif len((title := event.get("proctitle", "")).encode()) < _MAX_TITLE_BYTES:  # or else it was cut
        event["command"] = event.get("cmd") or (shlex.join(title.split("\0")) if "\0" in title else title)
    return event | _peer(event.get("saddr", ""))


def decoded_command(execve: Document) -> str:
    """Return the command in Wazuh's `a0`, `a1` and so on, with `WILDCARD` for what its decoder leaves out."""
    given = {int(found[1]): text(one) for key, one in execve.items() if (found := _ARGUMENT.fullmatch(key))}
    words, count = list[str](), 0
    for position, argument in sorted(given.items()):
        words += [WILDCARD] * min(position - count, _DECODED_ARGUMENTS)
        words.append(WILDCARD if _may_be_encoded(argument) else shlex.quote(argument))
        count = position + 1
    total = number(execve.get("argc"))
    may_go_on = total > count if total else count == _DECODED_ARGUMENTS or words[-1:] == ["-c"]
    return " ".join(words + [WILDCARD] * may_go_on)


def _may_be_encoded(argument: str) -> bool:
    """Without its quotes, a number cannot be told from a text in hexadecimal."""
    if not _HEXADECIMAL.fullmatch(argument):
        return False
    decoded = bytes.fromhex(argument).decode(errors="replace")
    return "\ufffd" not in decoded and bool(_NEEDS_ENCODING.search(decoded))


def _bytes(value: str) -> bytes:
    try:
        return bytes.fromhex(value)
    except ValueError:
        return value.strip('"').encode()


def _decoded(key: str, value: str) -> str:
    decoded = _bytes(value).decode(errors="replace") if key in _ENCODED else value.strip('"')
    return "" if decoded in _ABSENT else decoded


def _file_action(event: Document, name_type: str | None) -> str:
    if name_type in ("CREATE", "DELETE"):
        return "created" if name_type == "CREATE" else "deleted"
    machine, call = event.get("arch", ""), event.get("syscall", "")
    with suppress(ValueError):
        if flags := _FLAGS_OF_OPEN.get((machine, call)):
            return "changed" if int(event.get(flags, ""), 16) & _WRITING_FLAGS else "read"
        if int(call) in _CHANGING_CALLS.get(machine, ()):
            return "changed"
    return ""


def _peer(socket_address: str) -> Document:
    with suppress(KeyError, ValueError):
        raw = bytes.fromhex(socket_address)
        address = ipaddress.ip_address(raw[_ADDRESS_BYTES[raw[:2]]])
        return {"peer": str(address), "peer_port": int.from_bytes(raw[2:4])}
    return {}
