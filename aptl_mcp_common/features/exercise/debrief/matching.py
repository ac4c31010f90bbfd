"""Gives each event to at most one action."""

from array import array
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from ..sensors.events import Event
from .actions import Action
from .clocks import Clock
from .evidence import SLACK_SECONDS, Evidence, Link
from .linking import Key, KeyedEvent, Linker, Route

MAX_SAMPLES = 10
"""How many events are kept for each action and verdict. The earliest are kept, and all are counted."""

_TIE_SECONDS = 0.05

Origin = Literal["action", "red", "baseline", "login", "other"]
"""What explains an event: an action, red without a known action, routine noise, our own login, or nothing."""

_MIN_RUNS = 3
_MAX_CHANCE = 0.001
_MAX_DRIFT_OF_A_SCHEDULE = 0.25


class Hit(NamedTuple):
    """An event that was given to an action."""

    time: float
    """The event's time, with any error of its sensor's clock taken off."""
    evidence: Evidence | None
    event: Event


@dataclass(slots=True)
class Tally:
    """A count of events by rule, with the earliest few."""

    counts: dict[str, int] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    samples: list[Hit] = field(default_factory=list)
    is_blocked: bool = False

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def add(self, hit: Hit, count: int = 1) -> None:
        event = hit.event
        self.counts[event.rule_id] = self.counts.get(event.rule_id, 0) + count
        self.titles.setdefault(event.rule_id, event.rule_name)
        self.is_blocked |= event.is_blocked
        if len(self.samples) < MAX_SAMPLES or hit.time < self.samples[-1].time:
            insort(self.samples, hit, key=lambda one: one.time)
            del self.samples[MAX_SAMPLES:]


class Citation(NamedTuple):
    """What became of an alert that a finding of blue cites."""

    origin: Origin
    time: float
    hosts: frozenset[str]
    action: Action | None
    alert: str
    """The same for each id that the alert has."""
    techniques: tuple[str, ...]


class Share(NamedTuple):
    """What some of the exercise's alerts have in common."""

    origin: Origin
    action: Action | None
    is_from_red: bool
    """Whether they name an address of red as their source."""


@dataclass
class Matches:
    """Where all the events went."""

    sure: defaultdict[Action, Tally] = field(default_factory=lambda: defaultdict(Tally))
    possible: defaultdict[Action, Tally] = field(default_factory=lambda: defaultdict(Tally))
    logged: defaultdict[Action, Tally] = field(default_factory=lambda: defaultdict(Tally))
    unexplained: defaultdict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    """The alerts from red's addresses that found no action, by rule and host."""
    unidentified: Counter[str] = field(default_factory=Counter)
    """How many alerts of each rule came from red, were not routine, and held no part of any command."""
    census: Counter[Share] = field(default_factory=Counter)
    """It counts each alert of the exercise once."""
    noise: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    """How many alerts are not red's, by the reason, the rule's id and name, and the host."""
    other_times: "array[float]" = field(default_factory=lambda: array("d"))
    """When each alert came that was given to no action."""
    citations: dict[str, Citation] = field(default_factory=dict)


class _Contest(NamedTuple):
    """Several actions that fit the events of one rule."""

    rivals: tuple[Action, ...]
    """The nearest in time comes first."""
    tied: tuple[Action, ...]
    """The rivals that time does not tell apart."""
    evidence: Evidence
    rule: str


class Matcher:
    """Matches the events of one exercise. Call `learn_baseline` first, and then `match`."""

    def __init__(self, linker: Linker, clocks: Mapping[str, Clock], start: float, end: float) -> None:
        self._linker = linker
        self._clocks = defaultdict(Clock, clocks)
        self._start, self._end = start, end
        self._noise: set[Hashable] = set()
        self._routine_keys: set[Key] = set()
        self._contests: defaultdict[_Contest, Tally] = defaultdict(Tally)
        self._matches = Matches()

    def learn_baseline(self, events: Iterable[KeyedEvent]) -> None:
        """Note the kinds of event that came before the start, and that no recorded action explains."""
        noise: set[Hashable] = set()
        routine_keys: set[Key] = set()
        for event, keys in events:
            clock, route = self._clocks[event.sensor], self._linker.route(event)
            if route.is_unrelated or event.time - clock.offset >= self._start - SLACK_SECONDS:
                continue
            links = self._links(event, keys, route, clock)
            if not any(evidence.is_sure for evidence, _ in links):
                noise.add(_kind_of(event, route))
                routine_keys.update(() if route.is_foreign else keys)
        self._noise, self._routine_keys = noise, routine_keys

    def match(self, events: Iterable[KeyedEvent], cited_ids: Collection[str]) -> Matches:
        matches = self._matches
        for event, keys in events:
            clock, route = self._clocks[event.sensor], self._linker.route(event)
            time = event.time - clock.offset
            links = self._links(event, keys, route, clock)
            action = self._give(event, links, time, clock) if links else None
            if not event.is_alert and not cited_ids:
                continue
            origin = "action" if action else self._origin_of(event, route)
            is_during = self._start - SLACK_SECONDS <= time <= self._end
            if event.is_alert and (action.is_in_exercise if action else is_during):
                matches.census[Share(origin, action, route.is_from_red)] += 1
                holds_a_part = any(link.evidence.is_content for link in links)
                if route.is_from_red and origin in ("action", "red") and not holds_a_part:
                    matches.unidentified[event.rule_id] += 1
                if not action:
                    matches.other_times.append(time)
                if origin == "red":
                    hit = Hit(event.time - clock.error, None, event)
                    matches.unexplained[event.rule_id, min(route.hosts, default="")].add(hit)
            for cited in (event.id, event.other_id):
                # Wazuh can give two alerts one id, and blue gets the benefit of the doubt.
                if cited and cited in cited_ids and (action or cited not in matches.citations):
                    is_ours = action.is_in_exercise if action else is_during or origin != "red"
                    matches.citations[cited] = Citation(
                        origin if is_ours else "baseline",
                        event.time - clock.error,
                        route.hosts,
                        action,
                        event.id,
                        event.techniques,
                    )
        self._settle_contests()
        return matches

    def _links(self, event: Event, keys: list[Key], route: Route, clock: Clock) -> list[Link]:
        linker, time = self._linker, event.time - clock.offset
        if route.is_unrelated:
            return []
        if linker.is_own_login(event, route):  # unless red itself was logging in there
            links = linker.by_address(event, route, time, clock.uncertainty) if route.is_from_red else []
            return [link for link in links if link.evidence is Evidence.PORT]
        is_noise = _kind_of(event, route) in self._noise
        if is_noise and not route.is_from_red:
            keys = [key for key in keys if key not in self._routine_keys]
        links = linker.by_content(event, route, keys, time) if keys else []
        if is_noise:
            links = [link for link in links if link.evidence.is_content]
        elif not (links and any(link.evidence.is_content for link in links)):
            links += linker.by_address(event, route, time, clock.uncertainty)
        if keys and not links and event.is_alert:
            links = linker.by_untimely_content(event, route, keys, time, is_clock_known=clock.pairs > 0)
            return [link for link in links if not (is_noise and link.evidence is Evidence.LATE)]
        return links

    def _origin_of(self, event: Event, route: Route) -> Origin:
        if self._linker.is_own_login(event, route):
            return "login"
        if _kind_of(event, route) in self._noise:
            return "baseline"
        return "red" if route.is_from_red else "other"

    def _give(self, event: Event, links: list[Link], time: float, clock: Clock) -> Action:
        """Give an event to the action with the best evidence, and then the nearest in time."""
        if len(links) == 1:
            evidence, action = links[0]
            self._credit(action, Hit(event.time - clock.error, evidence, event))
            return action
        evidence = min(link.evidence for link in links)
        hit = Hit(event.time - clock.error, evidence, event)
        distances = {action: _distance(action, time) for found, action in links if found is evidence}
        nearest = min(distances.values())
        rivals = sorted(distances, key=lambda one: (distances[one], one.start))
        rivals = [
            one for one in rivals if distances[one] <= nearest + SLACK_SECONDS or one.command.is_background
        ]
        if len(rivals) == 1:
            self._credit(rivals[0], hit)
        else:
            # Nothing shows when a background job made its connection, so it is as near as any other.
            tied = tuple(
                one
                for one in rivals
                if distances[one] <= nearest + _TIE_SECONDS
                or (one.command.is_background and not evidence.is_content)
            )
            self._contests[_Contest(tuple(rivals), tied, evidence, event.rule_id)].add(hit)
        return rivals[0]

    def _credit(self, action: Action, hit: Hit, count: int = 1) -> None:
        is_sure = hit.evidence is not None and hit.evidence.is_sure
        if hit.event.is_alert:
            (self._matches.sure if is_sure else self._matches.possible)[action].add(hit, count)
        elif is_sure or hit.evidence is Evidence.AMBIGUOUS:
            self._matches.logged[action].add(hit, count)

    def _settle_contests(self) -> None:
        """Share out the events that several actions fit.

        If two agents do the same thing at once and the rule fires twice, each gets one alert. If it fires
        once, or their commands differ, nothing tells whose it is.
        """
        tallies = (*self._matches.sure.items(), *self._matches.logged.items())
        served = {(action, rule) for action, tally in tallies for rule in tally.counts}
        explained_jobs = {one for one in self._matches.sure if one.command.is_background}
        awards = []
        hits = [(hit, contest) for contest, tally in self._contests.items() for hit in tally.samples]
        for hit, contest in sorted(hits, key=lambda pair: pair[0].time):
            best = contest.rivals[0]
            alike = [one for one in contest.rivals if _are_alike(one, best, contest.evidence)]
            winner = next((one for one in alike if (one, contest.rule) not in served), best)
            served.add((winner, contest.rule))
            awards.append((hit, contest, winner))
        for hit, contest, winner in awards:
            tally = self._contests[contest]
            tied = [one for one in contest.tied if one is winner or one not in explained_jobs]
            # The last sample also stands for the events that were only counted.
            count = 1 + (tally.total - len(tally.samples) if hit is tally.samples[-1] else 0)
            if all(
                _are_alike(one, winner, contest.evidence) and (one, contest.rule) in served for one in tied
            ):
                self._credit(winner, hit, count)
                continue
            for one in {winner, *tied}:
                evidence = Evidence.AMBIGUOUS if contest.evidence.is_sure else contest.evidence
                self._credit(one, hit._replace(evidence=evidence), count)


def _kind_of(event: Event, route: Route) -> Hashable:
    return event.rule_id, route.source, route.hosts, event.destination_port


def _distance(action: Action, time: float) -> float:
    """An event cannot come before its cause, so being early counts for more than being late."""
    if time < action.start:
        return 4 * (action.start - time)
    return 0.0 if action.is_running else max(0.0, time - action.end)


def _are_alike(one: Action, other: Action, evidence: Evidence) -> bool:
    """Tell whether a rule that fires for one action would fire for the other too."""
    return one is other or evidence.is_content or one.command.signature == other.command.signature


def confirm_repeats(matches: Matches, actions: Iterable[Action]) -> None:
    """Make a script's `possible` alerts sure, where neither chance nor a schedule can explain them.

    A script hides its target, so one alert from red during a run may be chance or a routine job.
    """
    runs_by_script = defaultdict(list)
    for action in actions:
        if action.command.hides_target and action.may_run_until == action.end:
            runs_by_script[action.command.signature].append(action)
    for runs in runs_by_script.values():
        alerted = {run: matches.possible[run] for run in runs if _has_only_hidden_target_alerts(matches, run)}
        if _are_caused_by(runs, list(alerted.values()), matches.unidentified):
            for run, tally in alerted.items():
                tally.samples = [hit._replace(evidence=Evidence.REPEATED) for hit in tally.samples]
                matches.sure[run] = matches.possible.pop(run)


def _has_only_hidden_target_alerts(matches: Matches, action: Action) -> bool:
    if action in matches.sure or action not in matches.possible:
        return False
    return all(hit.evidence is Evidence.HIDDEN_TARGET for hit in matches.possible[action].samples)


def _are_caused_by(runs: Sequence[Action], tallies: Sequence[Tally], unidentified: Counter[str]) -> bool:
    """Tell whether a script's runs caused these alerts. There is a tally for each run that had any."""
    times = sorted({tally.samples[0].time for tally in tallies})
    if len(times) < _MIN_RUNS or 3 * len(times) < 2 * len(runs):
        return False
    rules = {rule for tally in tallies for rule in tally.counts}
    if any(tally.counts.keys() != rules for tally in tallies):
        return False
    came_at_other_times = any(
        unidentified[rule] > sum(tally.counts[rule] for tally in tallies) for rule in rules
    )
    is_unlikely = _share_of_time(runs, times[0], times[-1]) ** len(times) <= _MAX_CHANCE
    return is_unlikely and not came_at_other_times and not _is_evenly_spaced(times)


def _share_of_time(runs: Sequence[Action], since: float, until: float) -> float:
    """Return the chance that an alert at a random time of the period would be given to one of the runs."""
    return min(1.0, sum(run.end - run.start + 2 * SLACK_SECONDS for run in runs) / (until - since))


def _is_evenly_spaced(times: Sequence[float]) -> bool:
    """A scheduled job meets every run of a script that happens to be repeated at the same interval."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return max(gaps) <= min(gaps) * (1 + _MAX_DRIFT_OF_A_SCHEDULE)
