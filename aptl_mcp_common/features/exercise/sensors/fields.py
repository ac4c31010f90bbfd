"""The ECS fields that a map can set, and how each becomes a field of an event."""

import ntpath
import posixpath
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args

from ..entries import technique_id
from ..spellings import decode_url
from .events import Action, Category, Event
from .values import Document, leaves

MAX_TEXT_LENGTH = 4000
MAX_NAME_LENGTH = 255
_FIRST_CLIENT_PORTS = (1024, 32768)
"""Where the unprivileged ports begin, and those that Linux gives to clients."""

Kind = Literal["text", "number", "list"]


class Field(NamedTuple):
    """An ECS field. `name` is that of the event's field, unless the compiler works that out."""

    name: str = ""
    kind: Kind = "text"
    tidy: Callable[[Any], Any] | None = None
    """Gets a value that is not empty. A text has been cut to `max_length`."""
    max_length: int = MAX_NAME_LENGTH
    choices: tuple[str, ...] = ()


@lru_cache(maxsize=2**14)
def _host(given: str) -> str | None:
    """Some logs leave the port on an address or a name, or write `-` for none."""
    if given.startswith("["):
        given = given[1:].partition("]")[0]
    given = given.removeprefix("::ffff:") if "." in given else given
    host = given.partition(":")[0] if given.count(":") == 1 else given
    return None if host in ("", "-", "?", "UNKNOWN") else host


def _hosts(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, (_host(one[:MAX_NAME_LENGTH]) for one in given)))


def _dns_names(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one[:MAX_NAME_LENGTH].lower().removesuffix(".") for one in given))


def _names(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one[:MAX_NAME_LENGTH] for one in given))


def _techniques(labels: tuple[str, ...]) -> tuple[str, ...]:
    spelt = (one[:40].removeprefix("attack.").replace("_", ".") for one in labels)
    return tuple(dict.fromkeys(filter(None, map(technique_id, spelt))))


def _remembered(tidy: Callable[[tuple[str, ...]], tuple[str, ...]]) -> Callable[[tuple[str, ...]], Any]:
    """Cache the work on short lists, of which a file has few that differ."""
    known: dict[tuple[str, ...], tuple[str, ...]] = {}

    def recall(given: tuple[str, ...]) -> tuple[str, ...]:
        if (result := known.get(given)) is None:
            result = tidy(given)
            if len(known) < 4096 and sum(map(len, given)) < 1000:
                known[given] = result
        return result

    return recall


FIELDS = {
    "@timestamp": Field(),
    "event.start": Field(),
    "event.end": Field(),
    "event.id": Field(),
    "event.kind": Field(choices=("alert", "event", "metric")),
    "event.type": Field(choices=("allowed", "denied")),
    "event.category": Field(choices=get_args(Category)[1:]),
    "event.action": Field(choices=get_args(Action)[1:]),
    "packet.direction": Field(choices=("to_server", "to_client", "unknown")),
    "source.port": Field(kind="number"),
    "server.port": Field(kind="number"),
    "observer.name": Field(),
    "rule.id": Field(),
    "rule.name": Field(),
    "message": Field("message", max_length=MAX_TEXT_LENGTH),
    "source.ip": Field("source_ip", tidy=_host),
    "network.forwarded_ip": Field("forwarded_ips", "list", _hosts),
    "destination.ip": Field("destination_ip", tidy=_host),
    "destination.port": Field("destination_port", "number"),
    "network.protocol": Field("network_protocol", tidy=str.lower),
    "host.name": Field("host_names", "list", _remembered(_names)),
    "url.domain": Field("url_domain", tidy=_host),
    "url.original": Field("url", tidy=decode_url, max_length=MAX_TEXT_LENGTH),
    "dns.question.name": Field("dns_names", "list", _dns_names),
    "process.name": Field("process_name"),
    "process.pid": Field("process_pid", "number"),
    "process.command_line": Field("process_command_line", tidy=str.strip, max_length=MAX_TEXT_LENGTH),
    "process.working_directory": Field("process_working_directory", max_length=MAX_TEXT_LENGTH),
    "process.parent.command_line": Field("process_parent_command_line", max_length=MAX_TEXT_LENGTH),
    "user.name": Field("user_name"),
    "user.id": Field("user_id"),
    "user.target.name": Field("user_target_name"),
    "group.name": Field("group_name"),
    "file.path": Field("file_path", max_length=MAX_TEXT_LENGTH),
    "registry.path": Field("registry_path", max_length=MAX_TEXT_LENGTH),
    "threat.technique.id": Field("techniques", "list", _remembered(_techniques)),
}
"""The fields from which an event is made."""

OTHER_FIELDS = dict.fromkeys(
    [
        "event.code",
        "event.provider",
        "http.request.method",
        "http.request.referrer",
        "http.response.status_code",
        "network.transport",
        "process.executable",
        "process.parent.executable",
        "process.parent.name",
        "user_agent.original",
    ],
    Field(),
)
"""A map may set these too. They cost nothing unless it reads them again."""

MAIN_FIELDS = {
    "process": ("process.command_line",),
    "web": ("url.original",),
    "dns": ("dns.question.name",),
    "registry": ("registry.path",),
    "file": ("file.path",),
    "network": ("source.ip", "destination.ip"),
    "authentication": ("user.name", "user.target.name", "source.ip"),
    "iam": ("user.target.name", "group.name"),
}
"""An event is understood if it has one of the fields of its category."""

IMPLIED_CATEGORIES = {
    "process.command_line": "process",
    "url.original": "web",
    "dns.question.name": "dns",
    "registry.path": "registry",
    "file.path": "file",
    "destination.ip": "network",
}
"""If its map gives none, an event has the category of the first of these fields that it has."""


def is_response(source_port: int, destination_port: int, server_port: int) -> bool:
    """Return whether a packet of unknown direction came from the server, as far as its ports show that."""
    if server_port and server_port in (source_port, destination_port):
        return server_port != destination_port
    return any(0 < source_port < first <= destination_port for first in _FIRST_CLIENT_PORTS)


def absolute_path(path: str, folder: str) -> str:
    """Return the path of a file that a process named from its working folder."""
    paths = posixpath if folder.startswith("/") else ntpath
    return str(paths.normpath(paths.join(folder, path)))


def other_text(document: Document, ignored: Mapping[str, Any], event: Event) -> str:
    """Return the values of a document that neither its event's message holds nor its map ignores."""
    found: dict[str, None] = {}
    room = MAX_TEXT_LENGTH
    for key, value in document.items():
        if not value or (below := ignored.get(key, {})) is None:
            continue
        for one in leaves({key: value}, ignored) if "." in key else leaves(value, below):
            if one not in found and one != event.message:
                # One long value, such as a packet, must not crowd out the others.
                found[one[: MAX_TEXT_LENGTH // 4]] = None
                if (room := room - min(len(one), MAX_TEXT_LENGTH // 4) - 1) <= 0:
                    return " ".join(found)[:MAX_TEXT_LENGTH]
    return " ".join(found)
