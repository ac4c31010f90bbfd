"""Compares an event about a connection, a login or a lookup with one action."""

import re
from enum import Enum, auto

from ...sensors.events import Event
from ...spellings import WILDCARD, parse_address
from .. import programs
from ..actions import UNKNOWN_HOST, Action
from ..endpoints import Endpoint
from ..evidence import Evidence, Mismatch, Weight, strongest
from ..hosts import Hosts
from .keys import fits
from .routes import Route

SSH_PORT = 22
_SSH_SERVERS = ("sshd", "dropbear")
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

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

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
        if route.source and not route.is_source_known:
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
            origins = {one.host for one in command.invocations}
            sources = {self._source(one, route) for one in origins}
            is_forwarded = any(one.host == route.source for one in command.endpoints)
            return Evidence.NAME if is_forwarded or sources - {_Source.OTHER} else Mismatch.SOURCE
        targets = {one.host for one in command.endpoints if self.is_comparable(one)}
        asks = any(self._hosts.name(one) not in targets for one in command.dns_names)
        is_lookup = any(one.program in programs.LOOKUPS for one in command.invocations)
        return Mismatch.NAME if (asks or (is_lookup and command.dns_names)) and not is_listing else None

    def _endpoint(self, action: Action, endpoint: Endpoint, event: Event, route: Route) -> Weight:
        source, reaches = self._source(endpoint.origin, route), self.reaches(endpoint, route)
        is_passed_on = bool(route.source) and route.source in (endpoint.host, endpoint.proxy)
        if source is _Source.OTHER and is_passed_on:
            source = _Source.RELAY
        elif route.is_callback and reaches:
            source = _Source.SAME
        if source is _Source.OTHER:
            return Mismatch.SOURCE
        if source is _Source.RELAY and is_passed_on:  # so the host and the port are another's
            if event.url and endpoint.url and _url_evidence(endpoint, event.url):
                return Evidence.URL_PATTERN
            return Evidence.UNSURE_SOURCE if route.is_callback else Mismatch.SOURCE
        is_to_proxy = endpoint.proxy in route.hosts
        if not is_to_proxy and (mismatch := _contradiction(action, endpoint, event, reaches)):
            return mismatch
        if event.url and endpoint.url and (evidence := _url_evidence(endpoint, event.url)):
            return Evidence.URL_PATTERN if source is _Source.RELAY else evidence
        if event.url and endpoint.requests_only_url and not fits(endpoint.url or "", event.url):
            may_be_sent_there = source is _Source.SAME and _follows_redirects(action)
            return Evidence.HIDDEN_TARGET if may_be_sent_there else Mismatch.URL
        if source is _Source.RELAY:
            return Mismatch.SOURCE
        if is_about_ssh(event) and event.user_name and (weight := _login(action, endpoint, event)):
            is_placed = reaches or source is _Source.SAME
            return weight if is_placed or isinstance(weight, Mismatch) else Evidence.UNSURE_SOURCE
        if not (reaches or is_to_proxy):
            return Mismatch.HOST if source is _Source.UNKNOWN else Evidence.HIDDEN_TARGET
        if source is not _Source.SAME:
            return Evidence.UNSURE_SOURCE if route.source else Evidence.NO_SOURCE
        if event.category == "authentication" and any(
            one.host == endpoint.host for one in action.command.logins
        ):
            return Evidence.ANY_LOGIN
        return Evidence.PORT if endpoint.ports is not None and port_of(event) else Evidence.HOST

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


def _contradiction(action: Action, endpoint: Endpoint, event: Event, reaches: bool | None) -> Mismatch | None:
    if reaches is False:
        return Mismatch.HOST
    if event.destination_port and not endpoint.allows_port(event.destination_port):
        return Mismatch.PORT
    if event.url and not (endpoint.may_speak_http and (event.destination_port or _may_be_http(endpoint))):
        return Mismatch.PORT
    if event.process_name in _SSH_SERVERS and not event.destination_port:
        # Its log does not name the port, which need not be 22, so only a known protocol rules it out.
        logs_in = any(one.host == endpoint.host for one in action.command.logins)
        is_other_protocol = endpoint.url or not (endpoint.may_speak_http or logs_in)
        if is_other_protocol and not (endpoint.ports and endpoint.allows_port(SSH_PORT)):
            return Mismatch.PORT
    domain, names = event.url_domain, action.command.dns_names
    if not (domain and names and endpoint.host and not event.url) or parse_address(domain):
        return None
    is_another_site = endpoint.requests_only_url and not any(fits(one, domain.lower()) for one in names)
    return Mismatch.NAME if is_another_site else None


def _may_be_http(endpoint: Endpoint) -> bool:
    """A web server's log does not name its port, but that is not the usual one of another protocol."""
    ports = endpoint.ports
    return (
        bool(endpoint.url) or not ports or any(len(one) > 1 or one.start not in _OTHER_PORTS for one in ports)
    )


def _follows_redirects(action: Action) -> bool:
    curls = (one for one in action.command.invocations if one.program == "curl")
    return any(_FOLLOW_FLAG.fullmatch(argument) for one in curls for argument in one.arguments)


def _url_evidence(endpoint: Endpoint, url: str) -> Evidence | None:
    if not endpoint.url or endpoint.url in ("/", f"/{WILDCARD}"):  # anyone's request may fit these
        return None
    if endpoint.url == url:
        return Evidence.URL
    # A scanner varies the query, and adds to the path that it is given.
    is_below = not endpoint.requests_only_url and url.startswith(endpoint.url.partition("?")[0])
    return Evidence.URL_PATTERN if is_below or fits(endpoint.url, url) else None


def _login(action: Action, endpoint: Endpoint, event: Event) -> Weight | None:
    """Weigh the user of a login. `None` means that the command does not show as whom it logs in."""
    users = [one.user for one in action.command.logins if one.host == endpoint.host]
    if event.user_name in users:
        is_rare = event.action == "login_failed" and event.user_name in action.command.distinctive_words
        return Evidence.NAME if is_rare else Evidence.LOGIN
    return Mismatch.USER if users and all(one and WILDCARD not in one for one in users) else None


def _asks_for(typed: str, name: str, is_listing: bool) -> bool:
    """A resolver may add a search domain to a short name, and a scanner tries names below the one given."""
    name = name.rstrip(".")
    if "." not in typed:
        return typed != WILDCARD and fits(typed, name.partition(".")[0])
    return fits(typed, name) or (is_listing and name.endswith(f".{typed}"))
