"""Decides what explains one event: an action, one of several, or something other than red."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence

from ...sensors.events import Event
from ..actions import Action, Activity
from ..evidence import SLACK_SECONDS, Evidence, Link
from ..hosts import Hosts
from .connections import is_about_ssh
from .linking import Linker, Sighting
from .matches import Fate
from .runs import is_elevation
from .sessions import CLOSERS
from .users import account

_LOGINS = (Evidence.LOGIN, Evidence.ANY_LOGIN)
_TIE_SECONDS = 0.05
_CONNECT_SECONDS = 10.0

OWN_LOGIN = Fate("login", "raised by the lab's own login")
ROUTINE = Fate("baseline", "seen before the start")
STRANGER = Fate("other", "from another source than red")
OTHER_USER = Fate("other", "by a user that red did not use")
FROM_RED = Fate("red")
UNEXPLAINED = Fate("unexplained")


class Chooser:
    """Gives an event to the action with the best evidence, and then the nearest in time."""

    def __init__(self, linker: Linker, activity: Activity, hosts: Hosts, start: float) -> None:
        self._start = start
        self._linker = linker
        self._hosts = hosts
        self._logins = {login: sorted(times) for login, times in activity.logins.items()}
        self._users = {account(user) for action in activity.actions for user in _users_of(action)}
        self._answered: set[tuple[Action, Hashable]] = set()
        """Each action, with each key for which an event came in time. A later one is then not its own."""

    def fate(self, seen: Sighting, time: float) -> Fate:
        links = [] if seen.route.is_unrelated else self._linker.timely(seen, time)
        if self._is_own_login(seen, time):  # unless red itself was logging in there
            links = [
                one
                for one in links
                if one.evidence in _LOGINS and seen.distance(one.action, time) <= seen.clock.margin
            ]
            return _best(links, seen, time) if links else OWN_LOGIN
        if seen.keys and seen.routine != "itself" and not any(one.evidence.holds_a_part for one in links):
            links += self._unanswered(self._linker.late(seen, time), seen)
            if not links and seen.event.is_alert and seen.routine == "no":
                links = self._unanswered(self._linker.untimely(seen, time), seen)
        elif seen.keys and not links and seen.route.red_address:
            links = [
                Link(Evidence.ROUTINE, one.action)
                for one in self._unanswered(self._linker.late(seen, time), seen)
            ]
        if seen.clock.doubt and not (links or seen.route.is_unrelated):
            shifted = self._linker.timely(seen, time + seen.clock.doubt)
            links = [Link(Evidence.UNSURE_CLOCK, one.action) for one in shifted if one.evidence.is_sure]
        if seen.route.is_of_unlisted_agent:
            links = [self._on_unlisted_agent(one, seen) for one in links]
        # What blue or an instructor does meanwhile explains an alert only if it surely caused it.
        links = [
            one
            for one in links
            if one.evidence.is_sure or one.action.is_in_exercise or one.action.start < self._start
        ]
        return _best(links, seen, time) if links else self._noise(seen)

    def note(self, seen: Sighting, fate: Fate) -> None:
        if fate.action and fate.evidence and fate.evidence.is_content and not fate.rivals:
            self._answered.update((fate.action, answer) for answer in _answers(seen))

    def _on_unlisted_agent(self, link: Link, seen: Sighting) -> Link:
        """The agent may be the action's host on another network, or a machine on which others work."""
        hosts = link.action.ran_on
        is_elsewhere = hosts and hosts.isdisjoint(seen.route.hosts) and all(map(self._hosts.is_listed, hosts))
        return Link(Evidence.UNSURE_HOST, link.action) if is_elsewhere and link.evidence.is_sure else link

    def _unanswered(self, links: Sequence[Link], seen: Sighting) -> list[Link]:
        answers = _answers(seen)
        return [link for link in links if not any((link.action, one) in self._answered for one in answers)]

    def _is_own_login(self, seen: Sighting, time: float) -> bool:
        """Tell whether an event looks like this program logging in to run a command."""
        event, route = seen.event, seen.route
        if not _is_accepted_login(event):
            return False
        if not route.hosts.isdisjoint(self._hosts.red):
            return True
        for (user, host), times in self._logins.items():
            is_forwarded = self._hosts.is_loopback(host) and not route.red_address
            if (host in route.hosts or is_forwarded) and event.user_name in (None, user):
                # The server need not be at red's address, but a stranger may use the same account.
                latest = times[bisect_left(times, time - _CONNECT_SECONDS) :][:1]
                if not route.is_unrelated or (latest and latest[0] <= time + seen.within + SLACK_SECONDS):
                    return True
        return False

    def _noise(self, seen: Sighting) -> Fate:
        route, user = seen.route, account(seen.event.user_name)
        if route.is_unrelated:
            return STRANGER
        if seen.routine != "no":
            return ROUTINE
        if route.red_address:
            return FROM_RED
        return OTHER_USER if user and user != "root" and user not in self._users else UNEXPLAINED


def _best(links: Sequence[Link], seen: Sighting, time: float) -> Fate:
    if len(links) == 1:
        return Fate("action", "", links[0].action, links[0].evidence)
    distances = {action: seen.distance(action, time) for _, action in links}
    margin = seen.clock.margin
    # A clearly nearer action beats better evidence, but an address never beats a part of a command.
    links = [link for link in links if link.evidence.holds_a_part] or links
    limit = min(distances[link.action] for link in links) + margin
    links = [one for one in links if distances[one.action] <= limit or one.action.command.is_background]
    evidence = min(link.evidence for link in links)
    equals = _LOGINS if evidence in _LOGINS else (evidence,)
    ranks = {one: (distances[one], found, one.start, one.call_id) for found, one in links if found in equals}
    rivals = sorted(ranks, key=ranks.__getitem__)
    nearest = distances[rivals[0]]
    rivals = [one for one in rivals if distances[one] <= nearest + margin or one.command.is_background]
    if len(rivals) == 1:
        return Fate("action", "", rivals[0], evidence)
    # Nothing shows when a background job made its connection, so it is as near as any other.
    tied = (
        one
        for one in rivals
        if distances[one] <= nearest + _TIE_SECONDS or (one.command.is_background and not evidence.is_content)
    )
    return Fate("action", "", rivals[0], evidence, tuple(rivals), tuple(tied))


def _answers(seen: Sighting) -> list[Hashable]:
    """A command changes a file once, but its request may raise a second rule's alert some time later."""
    event = seen.event
    if event.file_path:
        return [(event.sensor, event.is_alert, event.file_path)]
    return [(event.sensor, event.rule_id, key) for key in seen.keys if key[0] != "folder"]


def _is_accepted_login(event: Event) -> bool:
    if (event.process_command_line or "").startswith(("sshd", "dropbear")):
        return True
    is_session = event.action in ("login", "session_opened", *CLOSERS) and not is_elevation(event)
    return is_session and (is_about_ssh(event) or (event.process_name or "").startswith("systemd"))


def _users_of(action: Action) -> list[str | None]:
    command = action.command
    return [
        action.user,
        *(one.user for one in command.logins),
        *(one.target for one in command.elevations),
        *(name for _, name in command.accounts),
    ]
