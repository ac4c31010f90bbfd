"""Writes the end of a compiled map, which makes an event of its fields, and holds what that code calls."""

import ntpath
import posixpath
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from .events import Event
from .expressions import Code, variable
from .fields import FIELDS, IMPLIED_CATEGORIES, MAIN_FIELDS, known_host
from .times import logged_time, seconds
from .values import MAX_NAME_LENGTH, Document, add_leaves

MAX_TEXT_LENGTH = 4000

_MAX_OTHER_VALUE = 1000
"""One long value, such as a packet, must not crowd out the others."""
_FIRST_CLIENT_PORTS = (1024, 32768)
"""Where the unprivileged ports begin, and those that Linux gives to clients."""
_DEFAULTS = dict(zip(Event.__struct_fields__[::-1], Event.__struct_defaults__[::-1], strict=False))
_ARGUMENTS = {
    "id": "event_id or fallback_id",
    "time": "time",
    "sensor": "observer_name or sensor",
    "is_alert": "event_kind == 'alert'",
    "rule_id": "rule_id or rule_name or 'log'",
    "rule_name": f"(rule_name or rule_id or 'log record')[:{MAX_NAME_LENGTH}]",
    "category": "category",
    "action": "event_action if event_action in ACTIONS else ''",
    "occurred": "occurred",
    "occurred_within": "within",
    "is_direction_guessed": "is_guess",
}
_USUAL_FIELDS = Event.__struct_fields__.index("dns_names")
"""Few events have a given one of the later fields, so it is faster to set those one by one."""
_ENDING = """\
if event_kind == 'metric': return None
try: time = moment.timestamp() if (moment := fromisoformat(timestamp)).tzinfo else seconds(timestamp)
except ValueError: time = seconds(timestamp)
occurred, within = logged_time(event_start, time) if event_start else (None, 0.0)
# A flow is written only once it has timed out, so it is moved back to its start.
if event_end and occurred and (end := logged_time(event_end, time)[0]): time -= end - occurred
is_guess = False
if packet_direction == 'unknown': packet_direction, is_guess = direction_of(
    source_ip, source_port, destination_ip, destination_port, url_domain, server_port
)
if packet_direction == 'to_client':
    source_ip, destination_ip = destination_ip, source_ip
    source_port, destination_port = destination_port, source_port
if file_path and process_working_directory: file_path = absolute_path(file_path, process_working_directory)
category = event_category or ({implied}'')
event = Event({arguments})
{assignments}
if event_type == 'denied': event.is_blocked = True
if not (category and ({is_understood}False)):
    if category not in CATEGORIES: event.category = ''
    event.other_text = other_text(document, message)
return event"""
_ENDING_READS = (
    *("source.ip", "source.port", "destination.ip", "destination.port", "url.domain"),
    *("file.path", "process.working_directory", "message"),
)


def write_event(code: Code, ignored: Mapping[str, Any]) -> None:
    """Write the code that returns the event. `ignored` is the tree of keys that are no other text."""
    is_set = set(code.fields)
    code.fields |= {*_ENDING_READS, *(name for name, field in FIELDS.items() if not field.name)}
    helpers = (Event, datetime.fromisoformat, seconds, logged_time, direction_of, absolute_path)
    code.names |= {one.__name__: one for one in helpers}
    code.names |= {"ACTIONS": frozenset(FIELDS["event.action"].choices), "CATEGORIES": MAIN_FIELDS}
    code.names["other_text"] = _other_text_reader(ignored)

    def any_of(names: Sequence[str]) -> str:
        return " or ".join(variable(name) for name in names if name in is_set) or "False"

    arguments = {name: repr(default) for name, default in _DEFAULTS.items()} | _ARGUMENTS
    usual, assignments = Event.__struct_fields__[:_USUAL_FIELDS], []
    for name, field in FIELDS.items():
        if field.name and name in code.fields:
            value, default = variable(name), arguments[field.name]
            tidied = f"{code.constant(field.tidy)}({value})" if field.tidy else value
            if field.name in usual:
                arguments[field.name] = f"{tidied} if {value} else {default}"
            else:
                assignments.append(f"if {value}: event.{field.name} = {tidied}")
    ending = _ENDING.format(
        implied="".join(f"{kind!r} if {any_of([name])} else " for name, kind in IMPLIED_CATEGORIES.items()),
        arguments=", ".join(arguments[name] for name in usual),
        assignments="\n".join(assignments),
        is_understood="".join(
            f"({any_of(names)}) if category == {kind!r} else " for kind, names in MAIN_FIELDS.items()
        ),
    )
    code.add(*ending.splitlines())


def direction_of(
    sender: str, sender_port: int, receiver: str, receiver_port: int, server: str, server_port: int
) -> tuple[str, bool]:
    """Return which way a packet went, and whether that is a guess. `server` is the name in its request."""
    if server_port and (server_port == sender_port) != (server_port == receiver_port):
        return "to_client" if server_port == sender_port else "to_server", False
    if server and sender != receiver:
        if (named := known_host(server)) == receiver and not _is_service(sender_port, receiver_port):
            return "to_server", False
        # A client can name itself there, so a privileged port counts for more.
        if named == sender and not 0 < receiver_port < _FIRST_CLIENT_PORTS[0]:
            return "to_client", False
    return "to_client" if _is_service(sender_port, receiver_port) else "to_server", True


def _is_service(port: int, other_port: int) -> bool:
    privileged, registered = _FIRST_CLIENT_PORTS
    return 0 < port < privileged <= other_port or 0 < port < registered <= other_port


def absolute_path(path: str, folder: str) -> str:
    """Return the path of a file that a process named from its working folder."""
    paths = posixpath if folder.startswith("/") else ntpath
    return str(paths.normpath(paths.join(folder, path)))


def _other_text_reader(ignored: Mapping[str, Any]) -> Callable[[Document | bytes, str], str]:
    """Return a function that gives a document's values, apart from its message and those that are ignored."""
    # Most lines have only keys that the map names, so only those that it does not wholly ignore are decoded.
    names = {key: f"key{position}" for position, key in enumerate(ignored)}
    fields = [(name, Any if ignored[key] else msgspec.Raw, None) for key, name in names.items()]
    keys = {name: key for key, name in names.items()}
    decode_usual = msgspec.json.Decoder(
        msgspec.defstruct("Usual", fields, rename=keys, forbid_unknown_fields=True, gc=False)
    ).decode
    partly_ignored = [(name, ignored[key]) for key, name in names.items() if ignored[key]]

    def other_text(document: Document | bytes, message: str) -> str:
        values: list[str] = []
        if not isinstance(document, bytes):
            add_leaves(values, document, ignored)
        else:
            try:
                usual = decode_usual(document)
            except msgspec.ValidationError:
                add_leaves(values, msgspec.json.decode(document), ignored)
            else:
                for name, below in partly_ignored:
                    if value := getattr(usual, name):
                        add_leaves(values, value, below)
        if not values:
            return ""
        return " ".join({one[:_MAX_OTHER_VALUE]: None for one in values if one != message})[:MAX_TEXT_LENGTH]

    return other_text


def bounded(event: Event) -> Event:
    """Cut the texts of an event to `MAX_TEXT_LENGTH`. Its lists are bounded as they are read."""
    for name, value in zip(Event.__struct_fields__, msgspec.structs.astuple(event), strict=True):
        if type(value) is str and len(value) > MAX_TEXT_LENGTH:
            setattr(event, name, value[:MAX_TEXT_LENGTH])
    return event
