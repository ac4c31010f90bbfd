"""Finds the host behind a name that the exercise does not list, such as an alias in ssh's config."""

from collections import defaultdict

from ...sensors.events import Event
from ..actions import UNKNOWN_HOST, Action
from ..evidence import SLACK_SECONDS
from .clocks import Clocks
from .routes import Router

_MIN_AGREEING = 2
_MAX_EVENTS_PER_ACTION = 8


class AliasFinder:
    """A name stands for a host if several commands that use it were seen there, and none anywhere else."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._events: defaultdict[tuple[str, Action], list[Event]] = defaultdict(list)

    def observe(self, event: Event, action: Action) -> None:
        """Note that an event holds a rare part of an action's command."""
        names = {*action.ran_on, *(one.host for one in action.command.endpoints)}
        if (
            len(names) == 1
            and (name := names.pop())
            and name != UNKNOWN_HOST
            and self._router.is_unplaced(name)
        ):
            events = self._events[name, action]
            if len(events) < _MAX_EVENTS_PER_ACTION and not event.dns_names:
                events.append(event)

    def found(self, clocks: Clocks) -> dict[str, str]:
        """Return the listed host for each name."""
        seen: defaultdict[str, defaultdict[str, set[Action]]] = defaultdict(lambda: defaultdict(set))
        for (name, action), events in self._events.items():
            for event in events:
                route, time = self._router.route(event), clocks.time_of(event)
                if (
                    route.is_host_listed
                    and action.start - SLACK_SECONDS <= time <= action.end + SLACK_SECONDS
                ):
                    seen[name][route.host].add(action)
        return {
            name: host
            for name, by_host in seen.items()
            for host, actions in by_host.items()
            if len(by_host) == 1 and len(actions) >= _MIN_AGREEING
        }
