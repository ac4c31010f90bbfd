"""Gives each of red's actions its verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ..model import Exercise, Verdict
from ..sensors.damage import Damage
from .actions import Action
from .evidence import SLACK_SECONDS
from .hosts import Hosts
from .matching import Matches


@dataclass(frozen=True, kw_only=True)
class Horizon:
    """How far the sources can be trusted to show that something did not happen."""

    now: float
    settle_seconds: float
    latest_event: float | None
    has_failed: bool
    """Whether any event at all may be missing."""
    damage: list[Damage]
    """The times, on the record's clock, from which events may be missing."""
    is_live: bool


class Verdicts:
    """The verdicts of one exercise, before the instructor overrules any."""

    def __init__(self, exercise: Exercise, hosts: Hosts, matches: Matches, horizon: Horizon) -> None:
        self._hosts = hosts
        self._matches = matches
        self._horizon = horizon
        self._settled = exercise.end.timestamp() + horizon.settle_seconds if exercise.end else math.inf

    def of(self, action: Action) -> tuple[Verdict, str]:
        """Return an action's verdict, and the reason for it."""
        matches, horizon = self._matches, self._horizon
        if alerts := matches.sure.get(action) or matches.possible.get(action):
            evidence = min(hit.evidence for hit in alerts.samples if hit.evidence)
            return "detected" if evidence.is_sure else "possible", f"An alert fits. {evidence.explanation}."
        is_logged = action in matches.logged
        if self._stays_on_own_machine(action) and not is_logged:
            return "not_observable", "It did nothing that a sensor outside red's own machine could see."
        if horizon.has_failed:
            return "unknown", "Not all alerts could be read."
        if self._is_near(action, horizon.damage):
            return "unknown", "Not all alerts from its time could be read."
        if action.is_running and horizon.now < self._settled:
            return "pending", "The command is still running."
        if horizon.now < action.end + horizon.settle_seconds:
            return "pending", "An alert may still arrive."
        if is_logged:
            return "logged", "A sensor recorded it, but no rule raised an alert."
        if horizon.latest_event is None:
            return "unknown", "The sources hold no event from the time of the exercise."
        # What a SIEM still lacks once the exercise is over, blue never saw.
        is_final = horizon.is_live and horizon.now >= self._settled
        if horizon.latest_event < action.end and not is_final:
            return "pending", "The sources hold no later event, so they may not have caught up."
        if action.may_not_have_run:
            return "unknown", "The call failed or was cancelled, so the command may not have run."
        return "missed", "No alert or log record fits it."

    def _is_near(self, action: Action, damage: Iterable[Damage]) -> bool:
        end = action.may_run_until if action.command.is_background or action.is_running else action.end
        since, until = action.start - SLACK_SECONDS, end + max(self._horizon.settle_seconds, SLACK_SECONDS)
        return any(one.since <= until and since <= one.until for one in damage)

    def _stays_on_own_machine(self, action: Action) -> bool:
        command = action.command
        if command.hides_target or any(command.opaque_on):
            return False
        if any(
            one.host for parts in (command.invocations, command.files, command.elevations) for one in parts
        ):
            return False
        return all(map(self._is_own, [*(one.host for one in command.endpoints), *command.dns_names]))

    def _is_own(self, host: str | None) -> bool:
        """A lab that runs on loopback lists that address as red's or as a host's."""
        hosts = self._hosts
        return bool(host and hosts.is_loopback(host) and not (hosts.is_listed(host) or host in hosts.red))
