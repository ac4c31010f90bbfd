"""Where an event came from and what it is about, in the exercise's names."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ...sensors.events import Event
from ...spellings import parse_address
from ..actions import UNKNOWN_HOST, Action
from ..hosts import Hosts


class Route(NamedTuple):
    """The two ends of an event."""

    source: str | None
    hosts: frozenset[str]
    host: str
    """The one of them that reports show."""
    red_address: str | None
    """The address of red's that it came from, directly or through a proxy."""
    is_source_known: bool
    """Whether the source is given in a form that tells whether it is red's. A name may not."""
    is_callback: bool
    """Whether another machine connected to red's, as a victim does that red controls."""
    is_unrelated: bool
    """Whether the source rules out every action."""
    is_host_certain: bool
    """Whether the event is about no machine that has another name than those in `hosts`."""
    is_host_listed: bool

    @property
    def is_of_unlisted_agent(self) -> bool:
        """Whether all that places it is the address of the machine whose log it is, which is not listed."""
        return not (self.is_host_listed or self.source or self.is_host_certain) and bool(
            parse_address(self.host)
        )


class Router:
    """Finds the route of each event."""

    def __init__(self, hosts: Hosts, actions: Iterable[Action]) -> None:
        self._hosts = hosts
        self._relays: set[str | None] = set()
        """The machines on which commands ran, or which may have passed their traffic on."""
        for action in actions:
            self._relays |= action.ran_on
            for endpoint in action.command.endpoints:
                self._relays.update((endpoint.host, endpoint.proxy, endpoint.origin))
        self._watched: set[str | None] = set()
        self._aliases: dict[str, str] = {}
        self._is_itself = lru_cache(maxsize=2**14)(self._stands_for_itself)
        self.is_stranger = lru_cache(maxsize=2**14)(self._is_stranger)
        self._cached = lru_cache(maxsize=2**14)(self._find)

    def route(self, event: Event) -> Route:
        return self._cached(
            event.source_ip, event.forwarded_ips, event.destination_ip, event.host_names, event.url_domain
        )

    def add_aliases(self, aliases: Mapping[str, str]) -> None:
        """Take each of these names, which the exercise does not list, to stand for a listed host."""
        self._aliases |= aliases
        self._cached.cache_clear()

    def _is_stranger(self, sender: str | None) -> bool:
        """Tell whether a sender is none of red's, whatever it connects to outside red's own machine."""
        return self._find(sender, (), None, (), None).is_unrelated

    def is_unplaced(self, host: str) -> bool:
        """Tell whether a name may stand for any host, as an alias in ssh's config does."""
        known = self._hosts
        return not (
            known.is_listed(host) or parse_address(host) or known.is_loopback(host) or host in self._aliases
        )

    def add_watched(self, events: Iterable[Event]) -> None:
        """Note the hosts whose own logs these events are, so that an unlisted name is none of them."""
        self._watched.update(
            self.route(one).host for one in events if one.host_names and not one.destination_ip
        )

    def may_be_at(self, hosts: Iterable[str | None], route: Route) -> bool:
        """Tell whether an event is about one of these hosts, or one of them may be any."""
        return any(self.is_at(host, route) or (host and self.is_unplaced(host)) for host in hosts)

    def is_at(self, host: str | None, route: Route) -> bool | None:
        """Tell whether an event is about the host on which something ran. `None` leaves it open."""
        if host in route.hosts or (host is None and not route.hosts.isdisjoint(self._hosts.red)):
            return True
        if host in self._watched and route.hosts and not route.is_host_certain:
            return False
        return False if route.is_host_listed and not (host and self.is_unplaced(host)) else None

    def _find(
        self,
        sender: str | None,
        clients: tuple[str, ...],
        destination: str | None,
        names: tuple[str, ...],
        domain: str | None,
    ) -> Route:
        known = self._hosts
        is_certain = bool(destination) and not self._is_itself(destination)
        named = (one for one in (destination, *names, domain) if one and not self._is_itself(one))
        hosts = frozenset(map(known.name, named))
        # A gateway's log, and a client's own, are about the machine that they name as the destination. A
        # line that one machine collects from another is about the one that wrote it.
        listed = [one for one in map(known.name, (destination or "", *names)) if known.is_listed(one)]
        hosts -= set(listed).difference(listed[:1])
        host = min(hosts, key=lambda one: (not known.is_listed(one), not parse_address(one), one), default="")
        source = known.name(sender) if sender else None
        red = next((one for one in (sender, *clients) if one and known.name(one) in known.red), None)
        if clients and source and source not in known.red:
            hosts |= {source}  # a command may name the proxy, and not the machine behind it
            source = known.name(red or clients[0])
        elif self._is_itself(sender):
            source = host or None
            red = source if source in known.red else None
            sender = None
        is_known = bool(source and known.red and (known.is_listed(source) or parse_address(source)))
        is_callback = is_known and not red and not hosts.isdisjoint(known.red)
        may_be_a_pivot = UNKNOWN_HOST in self._relays and known.is_listed(source or "")
        is_related = red or is_callback or may_be_a_pivot or source in self._relays or not sender
        return Route(
            source=source,
            hosts=hosts.union(*(pair for pair in self._aliases.items() if not hosts.isdisjoint(pair))),
            host=host,
            red_address=red,
            is_source_known=is_known,
            is_callback=is_callback,
            is_unrelated=is_known and not is_related,
            is_host_certain=is_certain,
            is_host_listed=any(map(known.is_listed, hosts)),
        )

    def _stands_for_itself(self, address: str | None) -> bool:
        """Tell whether an address stands for the machine that wrote it. A lab may also run on loopback."""
        name = self._hosts.name(address or "")
        return self._hosts.is_loopback(name) and not (self._hosts.is_listed(name) or name in self._hosts.red)
