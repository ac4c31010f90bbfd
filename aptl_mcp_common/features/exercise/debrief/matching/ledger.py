"""Books each event with its action or its kind of noise, and settles those that several actions fit."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ...sensors.events import Event
from ..actions import Action
from ..evidence import SLACK_SECONDS, Evidence
from .clocks import Clocks
from .matches import MAX_LIKE_SAMPLES, MAX_SAMPLES, Fate, Hit, Matches, Origin, Share, Tally
from .routes import Route
from .store import Series, Store

_REFUSAL_SECONDS = 5.0
"""How long a wrong password may take to be refused."""
_MAX_GROUPS = 1000
_COUNT_AS_LOGGED = (Evidence.AMBIGUOUS, Evidence.HIDDEN_TARGET, Evidence.UNSURE_HOST, Evidence.UNSURE_CLOCK)
_OUTSIDE = "raised by a command that is not red's in this exercise"


class Entry(NamedTuple):
    """Some events that follow one another in a series, and share a fate."""

    series: Series
    first: int
    stop: int
    route: Route
    offset: float
    """The seconds to take off the series' times."""
    fate: Fate
    is_follower: bool = False
    """Whether it has its fate from the beginning of its session."""


class Ledger:
    """Fills `Matches`. The fates of the events at the `watched` places are kept too."""

    def __init__(
        self,
        store: Store,
        clocks: Clocks,
        period: tuple[float, float],
        watched: set[int],
        actions: Sequence[Action],
    ) -> None:
        self.matches = Matches()
        self.fates: dict[int, Fate] = {}
        self._store = store
        self._clocks = clocks
        self._start, self._end = period
        self._watched = watched
        self._exits = {one.leaves: one for one in actions if one.leaves}
        self._answers: defaultdict[Action, list[Action]] = defaultdict(list)
        for one in actions:
            if one.answers:
                self._answers[one.answers].append(one)
        self._contested: list[Entry] = []

    def book(self, entry: Entry, event: Event | None = None) -> None:
        """Book an entry. `event` is its only one, if that is at hand."""
        fate = entry.fate
        if not fate.rivals:
            self._post(entry, event)
        elif entry.is_follower or entry.stop - entry.first == 1:
            self._contested.append(entry)
        else:  # each rival may get one of the first events, and the rest go together
            cuts = [*range(entry.first, min(entry.stop, entry.first + len(fate.rivals) + 1)), entry.stop]
            for first, stop in pairwise(cuts):
                copy = Fate("action", "", fate.action, fate.evidence, fate.rivals, fate.tied)
                self._contested.append(entry._replace(first=first, stop=stop, fate=copy))

    def settle(self) -> None:
        """Share out the events that several actions fit.

        If two agents do the same thing at once and the rule fires twice, each gets one alert. If it fires
        once, or their commands differ, nothing tells whose it is.
        """
        tallies = (*self.matches.sure.items(), *self.matches.logged.items())
        served = {(action, rule) for action, tally in tallies for rule in tally.counts}
        explained_jobs = {one for one in self.matches.sure if one.command.is_background}
        leads = [
            (one.fate, one.series.event.rule_id)
            for one in sorted(self._contested, key=_time_of)
            if not one.is_follower
        ]
        # An event that few can take goes first, so that another does not take the last of them.
        for fate, rule in sorted(
            leads, key=lambda lead: sum((one, lead[1]) not in served for one in lead[0].rivals)
        ):
            alike = (one for one in fate.rivals if _are_alike(one, fate.rivals[0], fate.evidence))
            fate.action = next((one for one in alike if (one, rule) not in served), fate.rivals[0])
            served.add((fate.action, rule))
        for fate, rule in leads:
            assert fate.action
            assert fate.evidence
            tied = [one for one in fate.tied if one is fate.action or one not in explained_jobs]
            if all(_are_alike(one, fate.action, fate.evidence) and (one, rule) in served for one in tied):
                fate.tied = ()
            else:
                fate.tied = tuple(tied)
                fate.evidence = Evidence.AMBIGUOUS if fate.evidence.is_sure else fate.evidence
        for entry in self._contested:
            self._post(entry)

    def _post(self, entry: Entry, event: Event | None = None) -> None:
        fate, sample = self._final(entry), entry.series.event
        if self._watched:
            self.fates |= dict.fromkeys(
                self._watched.intersection(entry.series.places[entry.first : entry.stop]), fate
            )
        if fate.action and fate.evidence:
            for action in dict.fromkeys((fate.action, *fate.tied)):
                if (tally := self._tally(action, fate.evidence, entry)) is not None:
                    self._count(tally, entry, fate.evidence, event)
            if sample.is_alert and (answer := self._answer_before(entry, fate.action)):
                self._count(self.matches.possible[answer], entry, Evidence.ANSWER, event)
        if sample.is_alert:
            self._account(entry, fate, event)

    def _answer_before(self, entry: Entry, asker: Action) -> Action | None:
        """Return the password that was typed just before an event. It is no gap if its command was seen."""
        time = _time_of(entry)
        answers = reversed(self._answers.get(asker, ()))
        return next((one for one in answers if one.start - 1 <= time <= one.end + _REFUSAL_SECONDS), None)

    def _final(self, entry: Entry) -> Fate:
        """Return the fate of a session's later event: the end of a nested shell goes to its `exit`."""
        fate = entry.fate
        if not (entry.is_follower and fate.action and fate.evidence and fate.evidence.is_sure):
            return fate
        leaving = self._exits.get(fate.action)
        is_left = (
            leaving
            and entry.series.event.action != "session_opened"
            and _time_of(entry) >= leaving.start - SLACK_SECONDS
        )
        return Fate("action", "", leaving if is_left else fate.action, Evidence.SESSION)

    def _tally(self, action: Action, evidence: Evidence, entry: Entry) -> Tally | None:
        if entry.series.event.is_alert:
            return (self.matches.sure if evidence.is_sure else self.matches.possible)[action]
        return self.matches.logged[action] if evidence.is_sure or evidence in _COUNT_AS_LOGGED else None

    def _count(self, tally: Tally, entry: Entry, evidence: Evidence | None, only: Event | None) -> None:
        series = entry.series
        error = self._clocks.of_sensor[series.event.sensor].error
        among = (
            MAX_SAMPLES if evidence and series.event.is_alert and not series.is_uniform else MAX_LIKE_SAMPLES
        )
        for position in range(entry.first, entry.stop):
            event = only or self._store[series.places[position]]
            if position == entry.first:
                tally.count(event, entry.stop - entry.first)
            if not tally.keep(Hit(event.time - error, evidence, event), among):
                break

    def _account(self, entry: Entry, fate: Fate, only: Event | None) -> None:
        """Count the alerts of the exercise: those of its actions, and any others that came while it ran."""
        matches, series, action = self.matches, entry.series, fate.action
        origin, reason = origin_of(fate)
        if origin != "action":
            first = bisect_left(
                series.times, self._start - SLACK_SECONDS + entry.offset, entry.first, entry.stop
            )
            stop = bisect_right(series.times, self._end + entry.offset, first, entry.stop)
            entry, action = entry._replace(first=first, stop=stop), None
        if not (count := entry.stop - entry.first):
            return
        event, is_from_red = only or series.event, bool(entry.route.red_address)
        matches.census[Share(origin, action, is_from_red)] += count
        if is_from_red and origin in ("action", "red") and not (fate.evidence and fate.evidence.holds_a_part):
            matches.unidentified[event.rule_id] += count
        if action:
            return
        times = series.times[entry.first : entry.stop]
        matches.other_times.extend((time - entry.offset for time in times) if entry.offset else times)
        # Strangers may go anywhere, and a sweep reaches many addresses, so not every one gets a row.
        route, has_room = entry.route, len(matches.noise) + len(matches.unexplained) < _MAX_GROUPS
        host = route.host if route.is_host_listed or (has_room and not route.is_unrelated) else ""
        if reason:
            matches.noise[reason, event.rule_id, event.rule_name, host] += count
        else:
            self._count(matches.unexplained[event.rule_id, host], entry, None, only)


def origin_of(fate: Fate) -> tuple[Origin, str]:
    """Return what explains an event as far as the exercise goes, and the reason if it is noise."""
    if fate.action and not fate.action.is_in_exercise:
        return "other", _OUTSIDE
    if fate.evidence is Evidence.ROUTINE:
        return "baseline", "seen before the start"
    return fate.origin, fate.reason


def _time_of(entry: Entry) -> float:
    return entry.series.times[entry.first] - entry.offset


def _are_alike(one: Action, other: Action, evidence: Evidence | None) -> bool:
    """Tell whether a rule that fires for one action would fire for the other too."""
    return (
        one is other
        or bool(evidence and evidence.holds_a_part)
        or one.command.signature == other.command.signature
    )
