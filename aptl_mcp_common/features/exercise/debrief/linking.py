"""Finds the actions that an event may belong to, and the evidence for each.

An action is first ruled out by a source that is not red's, or by a host, port or URL that its command
contradicts. Time only narrows the search, and is never evidence by itself.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, Literal, NamedTuple, TypeVar

from ..sensors.events import Event
from ..spellings import WILDCARD
from .actions import UNKNOWN_HOST, Action, Activity
from .commands import Invocation, parse_command, words_in
from .endpoints import Endpoint
from .evidence import SLACK_SECONDS, Evidence, Link
from .hosts import Hosts

MIN_CONTENT_SECONDS = 60.0
"""How long after an action an event that holds part of its command is still surely its own."""

_BACKGROUND_SURE_SECONDS = 60.0
_BACKGROUND_SECONDS = 300.0
_MAX_URL_DEPTH = 8
_ANY_HOST = None
_SSH_PORT = 22
_SYSTEM_FOLDERS = ("/etc/", "/usr/", "/var/log/")
_PROGRAM_WORD = re.compile(r"[\w.+-]+")

Key = tuple[Literal["url", "folder", "command", "program", "word"], Hashable]
"""A part of a command that an event can hold."""
KeyedEvent = tuple[Event, list[Key]]
"""An event, and the parts of red's commands that it holds."""


K = TypeVar("K", bound=Hashable)

_MAX_CANDIDATES = 64
"""Bounds the work for one event. Of more actions than this at once, the latest are considered."""


class Route(NamedTuple):
    """Where an event came from and what it is about, in the exercise's names."""

    source: str | None
    hosts: frozenset[str]
    is_from_red: bool
    is_foreign: bool
    """Whether the source is known, and is not red's."""
    is_callback: bool
    """Whether another machine connected to red's, as a victim does that red controls."""
    is_unrelated: bool
    """Whether the source rules out every action."""
    is_host_certain: bool
    """Whether the event is about no machine that has another name than those in `hosts`."""


class Linker:
    """Links events to the actions of one exercise."""

    def __init__(self, activity: Activity, hosts: Hosts, settle_seconds: float) -> None:
        self._hosts = hosts
        self._logins = activity.logins
        self._content_seconds = max(settle_seconds, MIN_CONTENT_SECONDS)
        self._pivots = {host for action in activity.actions for host in action.ran_on}
        self._by_content, self._by_host = ActionIndex[Key](), ActionIndex[str | None]()
        self._route = lru_cache(maxsize=2**14)(self._find_route)
        self._invocations = lru_cache(maxsize=2**12)(lambda line: parse_command(line, hosts).invocations)
        for action in activity.actions:
            self._add(action)
        keys = self._by_content.known_keys
        self._has_folders = any(kind == "folder" for kind, _ in keys)
        self._words = {str(word) for kind, word in keys if kind == "word"}
        self._programs = {one.program for action in activity.actions for one in action.command.invocations}

    def route(self, event: Event) -> Route:
        return self._route(
            event.source_ip, event.destination_ip, (*event.host_names, *filter(None, [event.url_domain]))
        )

    def is_own_login(self, event: Event, route: Route) -> bool:
        """Tell whether an event looks like this program logging in to run a command."""
        if event.action != "login":
            return False
        return not route.hosts.isdisjoint(self._hosts.red) or any(
            (host in route.hosts or (self._hosts.is_loopback(host) and not route.is_from_red))
            and event.user_name in (None, user)
            for user, host in self._logins
        )

    def keys(self, event: Event) -> list[Key]:
        """Return the parts of red's commands that an event holds."""
        keys: list[Key] = []
        if self.route(event).is_unrelated:
            return keys
        if event.url:
            path = event.url.partition("?")[0]
            keys.append(("url", path))
            if self._has_folders:
                folders = path.split("/", _MAX_URL_DEPTH)
                keys += [("folder", "/".join(folders[:depth])) for depth in range(2, len(folders))]
        elif event.process_command_line or event.message or _names(event):
            if event.process_command_line and self._names_a_program(event.process_command_line):
                for one in self._invocations(event.process_command_line):
                    keys += [("command", (one.program, one.operands)), ("program", one.program)]
            text = _names(event) if event.process_command_line else f"{_names(event)} {event.message}"
            keys += [("word", word) for word in sorted(self._words.intersection(words_in(text)))]
        return [key for key in keys if key in self._by_content.known_keys]

    def _names_a_program(self, command: str) -> bool:
        """Tell quickly whether a reported command line is worth parsing."""
        return not self._programs.isdisjoint(_PROGRAM_WORD.findall(command.lower().replace(".exe", "")))

    def actions_with(self, key: Key, most: int) -> list[Action]:
        """Return all the actions that have a key, or none if there are more than `most`."""
        is_rare = self._by_content.count(key) <= most
        return self._by_content.overlapping(key, -math.inf, math.inf) if is_rare else []

    def by_content(self, event: Event, route: Route, keys: Sequence[Key], time: float) -> list[Link]:
        """Link an event to the actions of which it holds a part, and which began before it."""
        # Most events come while their action runs, and that search is much narrower.
        if links := self._content_links(event, route, keys, time - SLACK_SECONDS, time + SLACK_SECONDS):
            return links
        links = self._content_links(event, route, keys, time - self._content_seconds, time)
        # Without red's addresses, anyone might have made the same request a little later.
        is_unsure = route.source and not self._hosts.red
        return [
            Link(Evidence.UNSURE_SOURCE if is_unsure else evidence, action)
            for evidence, action in links
            if evidence.is_content
        ]

    def by_untimely_content(
        self, event: Event, route: Route, keys: Sequence[Key], time: float, is_clock_known: bool
    ) -> list[Link]:
        """Link an event to an action of which it holds a part, although its time does not fit."""
        periods = {Evidence.LATE: (-math.inf, time)}
        if not is_clock_known:
            periods[Evidence.EARLY] = (time, time + MIN_CONTENT_SECONDS)
        return [
            Link(evidence, link.action)
            for evidence, (since, until) in periods.items()
            for link in self._content_links(event, route, keys, since, until)
            if link.evidence in (Evidence.URL, Evidence.COMMAND, Evidence.WORD)
        ]

    def by_address(self, event: Event, route: Route, time: float, seconds_early: float) -> list[Link]:
        """Link an event to the actions that were then aimed at its host, or at a host that is not shown."""
        links = []
        for key in (*route.hosts, _ANY_HOST):
            for action in self._by_host.overlapping(key, time - SLACK_SECONDS, time + seconds_early):
                if evidence := self._address_evidence(action, event, route, time):
                    links.append(Link(evidence, action))
        return links

    def content_evidence(self, action: Action, key: Key, event: Event, route: Route) -> Evidence | None:
        """Weigh a part that an action and an event share, whatever their times."""
        if not self._may_be_source(action, route):
            return None
        if key[0] in ("url", "folder"):
            return self._url_evidence(action, event, route)
        if event.process_command_line and key[0] != "word":
            return self._command_evidence(action, self._invocations(event.process_command_line), route)
        endpoints = action.command.endpoints
        is_elsewhere = endpoints and all(self._reaches(one, route) is False for one in endpoints)
        if is_elsewhere and route.hosts.isdisjoint(action.ran_on | self._hosts.red):
            return None
        if key[1] in action.command.distinctive_words:
            is_on_own_machine = action.command.is_local and not action.ran_on
            is_system_file = str(key[1]).startswith(_SYSTEM_FOLDERS)
            if is_on_own_machine and is_system_file and route.hosts.isdisjoint(self._hosts.red):
                return None
            return Evidence.WORD
        is_quoted = any(one.operands and one.text in event.message for one in action.command.invocations)
        return Evidence.COMMAND if is_quoted else None

    def _add(self, action: Action) -> None:
        command = action.command
        for key in set(_keys_of(action)):
            self._by_content.add(key, action, action.may_run_until)
        hosts: set[str | None] = {_ANY_HOST if one.network else one.host for one in command.endpoints}
        hosts |= action.ran_on
        if command.hides_target or not all(map(self._is_comparable, command.endpoints)):
            hosts.add(_ANY_HOST)
        end = math.inf if action.is_running else min(action.may_run_until, action.end + _BACKGROUND_SECONDS)
        for host in hosts:
            self._by_host.add(host, action, end)

    def _find_route(self, source: str | None, destination: str | None, names: tuple[str, ...]) -> Route:
        hosts = frozenset(map(self._hosts.name, (destination, *names) if destination else names))
        name = self._hosts.name(source) if source else None
        is_from_red = name in self._hosts.red
        is_foreign = bool(name and self._hosts.red and not is_from_red)
        is_callback = is_foreign and not hosts.isdisjoint(self._hosts.red)
        is_unrelated = is_foreign and not is_callback and name not in self._pivots
        return Route(name, hosts, is_from_red, is_foreign, is_callback, is_unrelated, bool(destination))

    def _content_links(
        self, event: Event, route: Route, keys: Sequence[Key], since: float, until: float
    ) -> list[Link]:
        return [
            Link(evidence, action)
            for key in keys
            for action in self._by_content.overlapping(key, since, until)
            if (evidence := self.content_evidence(action, key, event, route))
        ]

    def _may_be_source(self, action: Action, route: Route) -> bool:
        return not route.is_foreign or route.is_callback or route.source in action.ran_on

    def _url_evidence(self, action: Action, event: Event, route: Route) -> Evidence | None:
        best = None
        for endpoint in action.command.endpoints:
            if not (endpoint.url and event.url and self._allows(endpoint, event, route)):
                continue
            if endpoint.url == event.url:
                return Evidence.URL
            # A scanner varies the query, and adds to the path that it is given.
            is_below = not endpoint.requests_only_url and event.url.startswith(endpoint.url.partition("?")[0])
            if is_below or _fits(endpoint.url, event.url):
                best = Evidence.URL_PATTERN
        return best

    def _command_evidence(self, action: Action, seen: Sequence[Invocation], route: Route) -> Evidence | None:
        found = []
        for typed in action.command.invocations:
            for one in seen:
                if one.program != typed.program or not _has_arguments(one, typed):
                    continue
                if any(operand.strip(WILDCARD) for operand in typed.operands):
                    is_same = len(one.arguments) == len(typed.arguments)
                    found.append(Evidence.COMMAND if is_same else Evidence.SIMILAR_COMMAND)
                elif not route.hosts.isdisjoint(action.ran_on or self._hosts.red):
                    found.append(Evidence.PROGRAM)  # anyone may run `id`, so the host must agree too
                elif UNKNOWN_HOST in action.ran_on:
                    found.append(Evidence.UNSURE_SOURCE)
        return min(found, default=None)

    def _address_evidence(self, action: Action, event: Event, route: Route, time: float) -> Evidence | None:
        if not self._may_be_source(action, route):
            return None
        found = None
        for endpoint in action.command.endpoints:
            if event.url and endpoint.requests_only_url and not _fits(endpoint.url or "", event.url):
                continue
            if not self._allows(endpoint, event, route):
                continue
            if not self._reaches(endpoint, route):
                evidence = Evidence.HIDDEN_TARGET
            else:
                names_port = endpoint.ports is not None and _port_of(event) is not None
                evidence = Evidence.PORT if names_port else Evidence.HOST
            found = min(evidence, found or evidence)
        if found is None and action.command.hides_target and event.action != "login":
            found = Evidence.HIDDEN_TARGET
        if route.source is None:
            is_its_host = (found and found.is_sure) or not route.hosts.isdisjoint(action.ran_on)
            # An event that holds some other command is about that one.
            return Evidence.NO_SOURCE if is_its_host and not event.process_command_line else None
        if not (found and found.is_sure):
            return found if route.is_from_red or route.source in action.ran_on else None
        if not (route.is_from_red or route.is_callback):
            return Evidence.UNSURE_SOURCE
        is_overdue = not action.is_running and time > action.end + _BACKGROUND_SURE_SECONDS
        return Evidence.BACKGROUND if is_overdue else found

    def _allows(self, endpoint: Endpoint, event: Event, route: Route) -> bool:
        """Tell whether nothing about an event's host, port and protocol contradicts an endpoint."""
        if event.destination_port is not None and not endpoint.allows_port(event.destination_port):
            return False
        if (event.url and not endpoint.may_speak_http) or (endpoint.url and _port_of(event) == _SSH_PORT):
            return False
        return self._reaches(endpoint, route) is not False

    def _reaches(self, endpoint: Endpoint, route: Route) -> bool | None:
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
        if not (endpoint.host and self._is_comparable(endpoint)):
            return None
        # A machine's own log may name it by an address on another network than the one that red used.
        are_both_listed = self._hosts.is_listed(endpoint.host) and any(
            map(self._hosts.is_listed, route.hosts)
        )
        return False if route.is_host_certain or are_both_listed else None

    def _is_comparable(self, endpoint: Endpoint) -> bool:
        return bool(endpoint.host and self._hosts.addresses(endpoint.host))


def _keys_of(action: Action) -> Iterator[Key]:
    for endpoint in action.command.endpoints:
        path, wildcard, _ = (endpoint.url or "/").partition("?")[0].partition(WILDCARD)
        if path != "/" or "?" in (endpoint.url or ""):
            yield "url", path
        folder = path.rpartition("/")[0] if wildcard else path.rstrip("/")
        if folder and (wildcard or not endpoint.requests_only_url):
            yield "folder", folder
    for one in action.command.invocations:
        has_wildcard = any(WILDCARD in argument for argument in one.arguments)
        yield ("program", one.program) if has_wildcard else ("command", (one.program, one.operands))
        if one.operands:
            yield "word", max(words_in(one.text), key=len, default="")  # to find a log line that quotes it
    for word in action.command.distinctive_words:
        yield "word", word


def _names(event: Event) -> str:
    return " ".join(filter(None, [event.user_name, event.file_path]))


def _port_of(event: Event) -> int | None:
    """An SSH server's own log does not name its port."""
    return event.destination_port or (_SSH_PORT if "sshd" in event.message[:100] and not event.url else None)


def _has_arguments(seen: Invocation, typed: Invocation) -> bool:
    """Tell whether a reported command has every typed argument, and besides them only flags."""
    if len(seen.operands) != len(typed.operands):
        return False
    return all(any(_fits(pattern, argument) for argument in seen.arguments) for pattern in typed.arguments)


def _fits(pattern: str, text: str) -> bool:
    """Tell whether a text equals a pattern in which `WILDCARD` stands for anything."""
    if WILDCARD not in pattern:
        return pattern == text
    first, *middle, last = pattern.split(WILDCARD)
    position = len(first)
    for part in middle:
        if (position := text.find(part, position)) < 0:
            return False
        position += len(part)
    return text.startswith(first) and text.endswith(last) and position <= len(text) - len(last)


class _Group:
    """Actions of similar length, in the order in which they began."""

    def __init__(self) -> None:
        self.longest = 0.0
        self.starts: list[float] = []
        self.spans: list[tuple[float, Action]] = []


class ActionIndex(Generic[K]):
    """Finds the actions that have a key and ran at about a given time.

    They must be added in the order in which they began.
    """

    def __init__(self) -> None:
        # Actions are grouped by length, so that one long job does not widen the search for all short ones.
        self._groups: dict[K, defaultdict[int, _Group]] = {}
        self.known_keys = self._groups.keys()

    def add(self, key: K, action: Action, end: float) -> None:
        length = end - action.start
        magnitude = -1 if math.isinf(length) else int(math.log(max(length, 1), 16))
        group = self._groups.setdefault(key, defaultdict(_Group))[magnitude]
        group.longest = max(group.longest, length)
        group.starts.append(action.start)
        group.spans.append((end, action))

    def overlapping(self, key: K, since: float, until: float) -> list[Action]:
        """Return the actions with this key that ran at some time between `since` and `until`."""
        found: list[Action] = []
        if groups := self._groups.get(key):
            for group in groups.values():
                last = bisect_right(group.starts, until)
                first = max(bisect_left(group.starts, since - group.longest, 0, last), last - _MAX_CANDIDATES)
                if first < last:
                    found += [action for end, action in group.spans[first:last] if end >= since]
        return found

    def count(self, key: K) -> int:
        return sum(len(group.starts) for group in self._groups[key].values())
