"""Finds the host behind a name that the exercise does not list, such as an ssh alias or an agent."""

from collections import defaultdict

from ...sensors.events import Event
from ..actions import UNKNOWN_HOST, Action
from ..evidence import SLACK_SECONDS
from ..hosts import Hosts
from .clocks import Clocks
from .routes import Router

_MIN_AGREEING = 2
_MAX_EVENTS_PER_ACTION = 8


class AliasFinder:
    """A name stands for a host if several commands that use it were seen there, and none anywhere else."""

    def __init__(self, hosts: Hosts, router: Router) -> None:
        self._hosts = hosts
        self._router = router
        self._events: defaultdict[tuple[str, str, Action], list[Event]] = defaultdict(list)

    def observe(self, event: Event, action: Action) -> None:
        """Note that an event holds a rare part of an action's command."""
        names = {*action.ran_on, *(one.host for one in action.command.endpoints)}
        if len(names) != 1 or not (name := names.pop()) or name == UNKNOWN_HOST or event.dns_names:
            return
        route = self._router.route(event)
        if route.is_host_listed and self._router.is_unplaced(name):
            events = self._events[name, route.host, action]
        elif route.is_of_unlisted_agent and self._hosts.is_listed(name):
            events = self._events[route.host, name, action]
        else:
            return
        if len(events) < _MAX_EVENTS_PER_ACTION:
            events.append(event)

    def found(self, clocks: Clocks) -> dict[str, str]:
        """Return the listed host for each name."""
        seen: defaultdict[str, defaultdict[str, set[Action]]] = defaultdict(lambda: defaultdict(set))
        for (name, host, action), events in self._events.items():
            since, until = action.start - SLACK_SECONDS, action.end + SLACK_SECONDS
            if any(since <= clocks.time_of(event) <= until for event in events):
                seen[name][host].add(action)
        return {
            name: host
            for name, by_host in seen.items()
            for host, actions in by_host.items()
            if len(by_host) == 1 and len(actions) >= _MIN_AGREEING
        }
