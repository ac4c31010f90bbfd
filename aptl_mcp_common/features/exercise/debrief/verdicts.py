"""Gives each of red's actions its verdict."""

from dataclasses import dataclass

from ..model import Exercise, Verdict
from .actions import Action
from .hosts import Hosts
from .matching import Tally


@dataclass(frozen=True, kw_only=True)
class Horizon:
    """How far the sources can be trusted to show that something did not happen."""

    now: float
    latest_event: float | None
    is_complete: bool
    is_live: bool


@dataclass(frozen=True)
class Verdicts:
    """The verdicts of one exercise, before the instructor overrules any."""

    _exercise: Exercise
    _hosts: Hosts
    _horizon: Horizon

    def of(self, action: Action, alerts: Tally, logged: Tally) -> tuple[Verdict, str]:
        if evidence := min((hit.evidence for hit in alerts.samples if hit.evidence), default=None):
            reason = f"An alert fits. {evidence.explanation}."
            return "detected" if evidence.is_sure else "possible", reason
        if self._stays_on_own_machine(action) and not logged.samples:
            return "not_observable", "It did nothing that a sensor outside red's own machine could see."
        horizon = self._horizon
        if not horizon.is_complete:
            return "unknown", "Not all alerts could be read."
        if action.is_running and horizon.now < self._exercise_end():
            return "pending", "The command is still running."
        if horizon.now < action.end + self._exercise.settle_seconds:
            return "pending", "An alert may still arrive."
        if logged.samples:
            return "logged", "A sensor recorded it, but no rule raised an alert."
        if horizon.latest_event is None:
            return "unknown", "The sources hold no event from the time of the exercise."
        # What a SIEM still lacks once the exercise is over, blue never saw.
        is_final = horizon.is_live and horizon.now >= self._exercise_end()
        if horizon.latest_event < action.end and not is_final:
            return "pending", "The sources hold no later event, so they may not have caught up."
        if action.may_not_have_run:
            return "unknown", "The call failed or was cancelled, so the command may not have run."
        return "missed", "No alert or log record fits it."

    def _exercise_end(self) -> float:
        end = self._exercise.end
        return end.timestamp() + self._exercise.settle_seconds if end else float("inf")

    def _stays_on_own_machine(self, action: Action) -> bool:
        command = action.command
        if action.ran_on and command.invocations:
            return False
        # A lab that runs on loopback lists that address as red's or as a host's.
        own = (
            host
            and self._hosts.is_loopback(host)
            and not (self._hosts.is_listed(host) or host in self._hosts.red)
            for host in (one.host for one in command.endpoints)
        )
        return not command.hides_target and all(own)
