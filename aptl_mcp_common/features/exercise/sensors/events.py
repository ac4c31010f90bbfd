"""The one model of an event, in the vocabulary of the Elastic Common Schema (ECS)."""

from typing import Literal

from msgspec import Struct

from ..spellings import WILDCARD

WAZUH_SENSOR = "Wazuh agent "
SURICATA_SENSOR = "Suricata "

Category = Literal["", "authentication", "iam", "process", "file", "registry", "web", "dns", "network"]
"""What an event is about. It is empty if its map knows the format, but not this kind of record."""

Action = Literal[
    "",
    "login",  # a login from another machine was accepted
    "login_failed",
    "logout",
    "session_opened",  # by PAM, for whichever service `process_name` is
    "session_closed",
    "elevation",  # by sudo, su or the like
    "elevation_failed",
    "created",
    "changed",
    "deleted",
    "read",
]


class Event(Struct, array_like=True, gc=False):
    """An alert, or a record that a sensor only logged. A field is named as in ECS, with `_` for the dot.

    The source is always the side that opened the connection, also in an event about a response.
    """

    id: str
    time: float
    """When the sensor reported it, in seconds since the epoch on the sensor's clock."""
    sensor: str
    is_alert: bool
    rule_id: str
    """For a record that is no alert, its kind."""
    rule_name: str
    category: Category = ""
    action: Action = ""
    message: str = ""
    """The line of the log."""
    occurred: float | None = None
    """The time that the log line itself gives, on the clock of the host that wrote it."""
    occurred_within: float = 0.0
    """How much later than `occurred` it may have been: 1 for a log that has whole seconds."""
    source_ip: str | None = None
    """An address, or a name if the sensor looked it up."""
    source_port: int | None = None
    forwarded_ips: tuple[str, ...] = ()
    """The clients for which a proxy at `source_ip` says that it acts."""
    destination_ip: str | None = None
    destination_port: int | None = None
    is_direction_guessed: bool = False
    """Whether only the ports of a packet, or nothing, showed which side is the client."""
    network_transport: str | None = None
    """Such as `tcp`, `udp` or `icmp`, which stands for ICMPv6 too."""
    network_protocol: str | None = None
    """The application's protocol in lower case, such as `http`, `ssh`, `tls` or `dns`."""
    host_names: tuple[str, ...] = ()
    """The names and addresses of the machine whose log it is. The name that the line gives is the first."""
    url_domain: str | None = None
    """The name that the client asked for, in HTTP's Host header or in TLS."""
    url: str | None = None
    """The path and query, decoded."""
    http_request_method: str | None = None
    """In upper case."""
    dns_names: tuple[str, ...] = ()
    """The names that were looked up, in lower case."""
    process_name: str | None = None
    """The program that the event is about, or else the one that wrote the line, such as `sshd`."""
    process_pid: int | None = None
    process_command_line: str | None = None
    """A word that is `WILDCARD` stands for arguments that the sensor may have left out."""
    process_working_directory: str | None = None
    process_parent_command_line: str | None = None
    user_name: str | None = None
    """Who acted, or logged in."""
    user_id: str | None = None
    user_target_name: str | None = None
    """The account that was acted on, or that `user_name` became."""
    group_name: str | None = None
    file_path: str | None = None
    registry_path: str | None = None
    """The key, and after it the value's name if the event is about a value."""
    techniques: tuple[str, ...] = ()
    is_blocked: bool = False
    other_id: str | None = None
    """Wazuh's own id, if `id` is that of the indexer."""
    other_text: str = ""
    """The values that no field above holds. It is filled only for a kind of record that is not understood."""
    rule_interval: int = 0
    """The seconds between two runs of its sensor's rules, if those run on a schedule."""

    @property
    def summary(self) -> str:
        """What the sensor saw, in one line."""
        port = self.destination_port
        target = f"{self.destination_ip}:{port}" if port else self.destination_ip
        route = f"{self.source_ip} → {target}" if self.source_ip and self.destination_ip else None
        subject = self.url or self.file_path or self.registry_path or " ".join(self.dns_names)
        command = (self.process_command_line or "").replace(WILDCARD, "…")
        return command or self.message or " ".join(filter(None, [route, subject]))
