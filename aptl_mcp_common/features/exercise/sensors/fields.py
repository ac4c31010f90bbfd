"""The ECS fields that a map can set, and how each becomes a field of an event."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from ..entries import technique_id
from ..spellings import decode_url
from .events import Action, Category
from .values import Remembered

Kind = Literal["text", "number", "list"]

_TRANSPORTS = {"1": "icmp", "6": "tcp", "17": "udp", "58": "icmp"}


class Field(NamedTuple):
    """An ECS field. `name` is that of the event's field, unless the compiler works that out."""

    name: str = ""
    kind: Kind = "text"
    tidy: Callable[[Any], Any] | None = None
    """Gets a value that is not empty."""
    choices: tuple[str, ...] = ()


def _host(given: str) -> str | None:
    """Some logs leave the port on an address or a name, or write `-` for none."""
    if ":" not in given:
        return None if given in ("-", "?", "UNKNOWN") else given
    if given.startswith("["):
        given = given[1:].partition("]")[0]
    given = given.removeprefix("::ffff:") if "." in given else given
    return (given.partition(":")[0] if given.count(":") == 1 else given) or None


def _hosts(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(None, map(_host, given)))


def _transport(given: str) -> str:
    return "icmp" if "icmp" in (name := given.lower()) else _TRANSPORTS.get(name, name)


def _dns_names(given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.lower().removesuffix(".") for one in given))


def _registry_path(given: str) -> str:
    return given.removeprefix("[x64] ").removeprefix("[x32] ")  # Wazuh's mark for the view of the registry


def _techniques(labels: tuple[str, ...]) -> tuple[str, ...]:
    spelt = (one[:40].removeprefix("attack.").replace("_", ".") for one in labels)
    return tuple(dict.fromkeys(filter(None, map(technique_id, spelt))))


known_host = Remembered(_host).__getitem__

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
    "source.port": Field("source_port", "number"),
    "server.port": Field(kind="number"),
    "observer.name": Field(),
    "rule.id": Field(),
    "rule.name": Field(),
    "rule.interval": Field("rule_interval", "number"),
    "message": Field("message"),
    "source.ip": Field("source_ip", tidy=known_host),
    "network.forwarded_ip": Field("forwarded_ips", "list", _hosts),
    "destination.ip": Field("destination_ip", tidy=known_host),
    "destination.port": Field("destination_port", "number"),
    "network.transport": Field("network_transport", tidy=Remembered(_transport).__getitem__),
    "network.protocol": Field("network_protocol", tidy=str.lower),
    "host.name": Field("host_names", "list"),
    "url.domain": Field("url_domain", tidy=known_host),
    "url.original": Field("url", tidy=decode_url),
    "http.request.method": Field("http_request_method", tidy=Remembered(str.upper).__getitem__),
    "dns.question.name": Field("dns_names", "list", _dns_names),
    "process.name": Field("process_name"),
    "process.pid": Field("process_pid", "number"),
    "process.command_line": Field("process_command_line", tidy=str.strip),
    "process.working_directory": Field("process_working_directory"),
    "process.parent.command_line": Field("process_parent_command_line"),
    "user.name": Field("user_name"),
    "user.id": Field("user_id"),
    "user.target.name": Field("user_target_name"),
    "group.name": Field("group_name"),
    "file.path": Field("file_path"),
    "registry.path": Field("registry_path", tidy=_registry_path),
    "threat.technique.id": Field("techniques", "list", Remembered(_techniques).__getitem__),
}
"""The fields from which an event is made."""

OTHER_FIELDS = dict.fromkeys(
    [
        "event.code",
        "event.provider",
        "http.request.referrer",
        "http.response.status_code",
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
