"""Compares an event about a connection, a login or a lookup with one action."""

import re
from enum import Enum, auto

from ...sensors.events import Event
from ...spellings import WILDCARD, bare_user, parse_address
from .. import programs
from ..actions import UNKNOWN_HOST, Action
from ..endpoints import Endpoint
from ..evidence import Evidence, Mismatch, Weight, strongest
from ..hosts import Hosts
from .keys import MAX_URL_LENGTH, fits, program_of
from .routes import Route, Router

SSH_PORT = 22
_FTP_PORT, _QUIC_PORT = 21, 443
_SSH_SERVERS = ("sshd", "dropbear")
_CONNECT_FOR_OTHERS = programs.SHELLS | {"kernel", "system", "busybox", "powershell", "pwsh"}
_OTHER_PORTS = {port for ports in programs.DEFAULT_PORTS.values() for port in ports}
_FOLLOW_FLAG = re.compile(r"-[a-zA-Z]*L[a-zA-Z]*|--location(?:-trusted)?")


class _Source(Enum):
    """How an event's source compares with the machine from which a command connects."""

    SAME = auto()
    SHARED = auto()
    """It is the same, but is one of the lab's machines, which others use too."""
    UNKNOWN = auto()
    RELAY = auto()
    """It is a machine that may have passed the command's traffic on."""
    OTHER = auto()


def is_about_ssh(event: Event) -> bool:
    return event.network_protocol == "ssh" or event.process_name in _SSH_SERVERS


def port_of(event: Event) -> int | None:
    """An SSH server's own log does not name its port."""
    return event.destination_port or (SSH_PORT if event.process_name in _SSH_SERVERS else None)


class Connections:
    """Weighs what an event says about the network."""

    def __init__(self, hosts: Hosts, router: Router) -> None:
        self._hosts = hosts
        self._is_at = router.is_at

    def weigh(self, action: Action, event: Event, route: Route) -> Weight:
        command = action.command
        if event.dns_names and (weight := self._lookup(action, event, route)):
            return weight
        weights = [self._endpoint(action, one, event, route) for one in command.endpoints]
        if command.hides_target and self._is_behind_hidden_target(action, route):
            weights.append(Evidence.HIDDEN_TARGET)
        return strongest(weights, Mismatch.SOURCE if command.hides_target else Mismatch.KIND)

    def is_comparable(self, endpoint: Endpoint) -> bool:
        """Tell whether the endpoint's address is known, so that an event about another is not its own."""
        return bool(endpoint.host and self._hosts.addresses(endpoint.host))

    def _is_behind_hidden_target(self, action: Action, route: Route) -> bool:
        if route.is_callback or (route.source and not route.is_source_known):  # it may be a listener
            return bool(self._hosts.red)
        origins = action.command.opaque_on or {action.shell_host}
        return any(self._source(one, route) in (_Source.SAME, _Source.SHARED) for one in origins)

    def _source(self, origin: str | None, route: Route) -> _Source:
        if origin and origin == route.source:
            return _Source.SHARED
        if not route.is_source_known:
            return _Source.UNKNOWN
        if route.red_address:
            return _Source.SAME if origin in (None, UNKNOWN_HOST) else _Source.RELAY
        is_pivot = origin == UNKNOWN_HOST and self._hosts.is_listed(route.source or "")
        return _Source.SHARED if is_pivot else _Source.OTHER

    def _lookup(self, action: Action, event: Event, route: Route) -> Weight | None:
        """Weigh the names in a DNS query. `None` leaves it to the addresses."""
        command = action.command
        is_listing = any(
            one.program not in programs.LOOKUPS | programs.FETCHERS | programs.LOCAL
            and one.program not in programs.DEFAULT_PORTS
            for one in command.invocations
        )
        if any(_asks_for(one, name, is_listing) for one in command.dns_names for name in event.dns_names):
            is_forwarded = bool(route.source) and any(one.host == route.source for one in command.endpoints)
            is_its_own = any(self._is_asked_by(action, one.host, route) for one in command.invocations)
            return Evidence.NAME if is_forwarded or is_its_own else Mismatch.SOURCE
        targets = {one.host for one in command.endpoints if self.is_comparable(one)}
        asks = any(self._hosts.name(one) not in targets for one in command.dns_names)
        is_lookup = any(one.program in programs.LOOKUPS for one in command.invocations)
        return Mismatch.NAME if (asks or (is_lookup and command.dns_names)) and not is_listing else None

    def _is_asked_by(self, action: Action, host: str | None, route: Route) -> bool:
        if route.source:
            return self._source(host, route) not in (_Source.RELAY, _Source.OTHER)
        return self._is_at(host, route) is not False or (host is None and action.may_be_forwarded)

    def _endpoint(self, action: Action, endpoint: Endpoint, event: Event, route: Route) -> Weight:
        source, reaches = self._source(endpoint.origin, route), self.reaches(endpoint, route)
        if source is _Source.OTHER and route.is_callback and reaches and endpoint.origin is None:
            source = _Source.SAME  # the command tells another machine to connect to red's
        if source is _Source.OTHER:
            return _passed_on(endpoint, event, route)
        is_to_proxy = endpoint.proxy in route.hosts
        if not is_to_proxy and (mismatch := _contradiction(action, endpoint, event, reaches)):
            return mismatch
        if self._is_another_site(action, endpoint, event):
            return Mismatch.NAME
        if evidence := _url_evidence(endpoint, event):
            return max(evidence, Evidence.URL_PATTERN) if source is _Source.RELAY else evidence
        is_tunnel = is_to_proxy and event.http_request_method == "CONNECT"
        if (
            event.url
            and endpoint.requests_only_url
            and not (is_tunnel or fits(endpoint.url or "", event.url))
        ):
            may_be_sent_there = source is _Source.SAME and _follows_redirects(action)
            return Evidence.HIDDEN_TARGET if may_be_sent_there else Mismatch.URL
        if source is _Source.RELAY:
            return Mismatch.SOURCE
        is_login = event.category == "authentication"
        if is_login and event.user_name and (weight := _login(action, endpoint, event)):
            is_placed = reaches or source is _Source.SAME
            return weight if is_placed or isinstance(weight, Mismatch) else Evidence.UNSURE_SOURCE
        if not (reaches or is_to_proxy):
            return Mismatch.HOST if source is _Source.UNKNOWN else Evidence.HIDDEN_TARGET
        has_port = endpoint.ports is not None and port_of(event)
        if source is _Source.UNKNOWN or (
            source is _Source.SHARED and not (has_port and endpoint.origin == route.source)
        ):
            return Evidence.UNSURE_SOURCE if route.source else Evidence.NO_SOURCE
        if self._is_by_another_program(action, endpoint, event):
            return Evidence.UNSURE_SOURCE
        if is_login and any(one.host == endpoint.host for one in action.command.logins):
            return Evidence.ANY_LOGIN
        return Evidence.PORT if has_port else Evidence.HOST

    def _is_by_another_program(self, action: Action, endpoint: Endpoint, event: Event) -> bool:
        """Tell whether the machine that connected names a program which the command does not show."""
        command, program = action.command, program_of(event)
        if not program or program in _CONNECT_FOR_OTHERS or command.opaque_on or command.logins:
            return False
        is_its_own_log = any(self._hosts.name(one) == endpoint.origin for one in event.host_names)
        is_shown = any(program.startswith(one.program) for one in command.invocations)  # as nc.openbsd is
        return is_its_own_log and event.category == "network" and not is_shown

    def _is_another_site(self, action: Action, endpoint: Endpoint, event: Event) -> bool:
        """Tell whether a client asked for another name than the one site that a command names."""
        domain, text = (event.url_domain or "").lower(), action.text.lower()
        if not (domain and endpoint.host and endpoint.ports) or parse_address(domain) or domain in text:
            return False
        if "-servername" in text:
            return True
        is_same = fits(endpoint.name or WILDCARD, domain) or self._hosts.name(domain) == endpoint.host
        return (
            not is_same and (endpoint.requests_only_url or not event.url) and not _follows_redirects(action)
        )

    def reaches(self, endpoint: Endpoint, route: Route) -> bool | None:
        """Tell whether an endpoint is the event's host. `None` means that the names do not settle it."""
        if endpoint.host in route.hosts:
            return True
        if endpoint.network:
            first, last = endpoint.network
            addresses = [one for host in route.hosts for one in self._hosts.addresses(host)]
            inside = (
                one.version == first.version and int(first) <= int(one) <= int(last) for one in addresses
            )
            return any(inside) or (False if route.is_host_certain else None)
        if not endpoint.host:
            return None
        if self._hosts.is_loopback(endpoint.host):  # on red's own machine, as any other has its name
            return None if not route.hosts else not route.hosts.isdisjoint(self._hosts.red)
        # A machine's own log may name it by an address on another network than the one that red used.
        are_both_listed = self._hosts.is_listed(endpoint.host) and route.is_host_listed
        return False if self.is_comparable(endpoint) and (route.is_host_certain or are_both_listed) else None


def _passed_on(endpoint: Endpoint, event: Event, route: Route) -> Weight:
    """Weigh an event from another source, which may be a proxy or a server that the command names."""
    if endpoint.proxy != UNKNOWN_HOST and route.source not in (endpoint.host, endpoint.proxy):
        return Mismatch.SOURCE
    if _url_evidence(endpoint, event):
        return Evidence.URL_PATTERN
    is_possible = route.is_callback or (endpoint.proxy and endpoint.host in route.hosts and not event.url)
    return Evidence.UNSURE_SOURCE if is_possible else Mismatch.SOURCE


def _contradiction(action: Action, endpoint: Endpoint, event: Event, reaches: bool | None) -> Mismatch | None:
    if reaches is False:
        return Mismatch.HOST
    port = _FTP_PORT if event.network_protocol == "ftp-data" else event.destination_port  # it may be any
    if port and not endpoint.allows_port(port):
        return Mismatch.PORT
    if event.url and not (endpoint.may_speak_http and (event.destination_port or _may_be_http(endpoint))):
        return Mismatch.PORT
    is_one_protocol = endpoint.url or (endpoint.ports and not endpoint.may_speak_http)
    if event.network_transport == "icmp" and is_one_protocol:
        return Mismatch.PORT
    if event.network_transport == "udp" and endpoint.url and port != _QUIC_PORT:
        return Mismatch.PORT
    protocol = "ssh" if is_about_ssh(event) else event.network_protocol
    if event.destination_port or protocol in (None, "http", "tls"):
        return None
    # A server's log does not name its port, which need not be the usual one. So only a client of another
    # protocol is ruled out.
    if any(one.host == endpoint.host for one in action.command.logins) and not endpoint.url:
        return None if protocol == "ssh" else Mismatch.PORT
    usual = programs.SCHEME_PORTS.get(protocol or "")
    is_known_other = not endpoint.may_speak_http and usual and not endpoint.allows_port(usual)
    return Mismatch.PORT if endpoint.url or is_known_other else None


def _may_be_http(endpoint: Endpoint) -> bool:
    """A web server's log does not name its port, but that is not the usual one of another protocol."""
    ports = endpoint.ports
    return (
        bool(endpoint.url) or not ports or any(len(one) > 1 or one.start not in _OTHER_PORTS for one in ports)
    )


def _follows_redirects(action: Action) -> bool:
    curls = (one for one in action.command.invocations if one.program == "curl")
    return any(_FOLLOW_FLAG.fullmatch(argument) for one in curls for argument in one.arguments)


def _url_evidence(endpoint: Endpoint, event: Event) -> Evidence | None:
    typed, url = (endpoint.url or "")[:MAX_URL_LENGTH], (event.url or "")[:MAX_URL_LENGTH]
    if not url or typed in ("", "/", f"/{WILDCARD}"):  # anyone's request may fit these
        return None
    if typed == url:
        # A request with another method is the better fit for a command that has that one.
        is_same = (
            None in (endpoint.method, event.http_request_method)
            or endpoint.method == event.http_request_method
        )
        return Evidence.URL if is_same else Evidence.URL_PATTERN
    path = typed.partition("?")[0]
    # A scanner varies the query, and adds to the path that it is given.
    is_below = not endpoint.requests_only_url and url.startswith(path)
    # A log that does not quote the whole request, such as a firewall's, may leave out the query.
    is_path_only = url == path != "/" and not event.http_request_method
    return Evidence.URL_PATTERN if is_below or is_path_only or fits(typed, url) else None


def _login(action: Action, endpoint: Endpoint, event: Event) -> Weight | None:
    """Weigh the user of a login. `None` means that the command does not show as whom it logs in."""
    if endpoint.users:
        return None if bare_user(event.user_name) in endpoint.users else Mismatch.USER
    users = [one.user for one in action.command.logins if one.host == endpoint.host]
    if event.user_name in users:
        is_rare = event.action == "login_failed" and event.user_name in action.command.distinctive_words
        return Evidence.NAME if is_rare else Evidence.LOGIN
    return Mismatch.USER if users and all(one and WILDCARD not in one for one in users) else None


def _asks_for(typed: str, name: str, is_listing: bool) -> bool:
    """A resolver may add a search domain to a short name, and a scanner tries names below the one given."""
    name = name.rstrip(".")
    is_completed = WILDCARD not in typed and name.startswith(f"{typed}.")
    return (
        (typed != WILDCARD and fits(typed, name))
        or is_completed
        or (is_listing and name.endswith(f".{typed}"))
    )
