"""Keeps a round of an exercise when the next one starts, and picks one out for a debrief."""

from pathlib import Path
from typing import Any

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.record.reading import Filter
from aptl_mcp_common.text.wording import counted

from .debrief.calls import calls_inside
from .model import Exercise, RedTeam, Round, Team, Teams


def teams_document(teams: Round | Teams) -> dict[str, Any]:
    """Return the teams' callers and addresses as an exercise file has them."""
    members = {"callers", "addresses"}
    return teams.model_dump(mode="json", include={"red": members, "blue": members}, exclude_none=True)


def keep_round(document: dict[str, Any], exercise: Exercise) -> None:
    """Add the latest round of an exercise file's JSON object to its `rounds`, with its overrules."""
    kept = {key: document[key] for key in Round.model_fields if key in document}
    # To add to a team corrects the round that was run. To take from one prepares the next.
    then = exercise.teams_at_stop
    if then and (
        _lost_callers(then.red, exercise.red)
        or _lost_callers(then.blue, exercise.blue)
        or _changed_machines(then.red, exercise.red)
    ):
        kept.pop("blue", None)
        kept |= teams_document(then)
    document.pop("overrules", None)
    document["rounds"] = [*document.get("rounds", ()), kept]


def _lost_callers(then: Team | None, now: Team | None) -> bool:
    return bool(then and not (now and all(one in now.callers or now.has(one) for one in then.callers)))


def _changed_machines(then: RedTeam, now: RedTeam) -> bool:
    before, after = (one.addresses if isinstance(one.addresses, dict) else {} for one in (then, now))
    return any(set(own) - set(after.get(caller, now.all_addresses)) for caller, own in before.items())


def round_of(exercise: Exercise, number: int | None, record: Path) -> Exercise:
    """Return one round as an exercise of its own. They count from 1, and `None` means the latest.

    An overrule goes to the round that the record shows its action in, wherever in the file it is written.
    """
    rounds = exercise.all_rounds
    if number is not None and not 1 <= number <= len(rounds):
        raise ConfigError(
            f"{exercise.name} has {counted(len(rounds), 'round')}, so there is no round {number}."
        )
    chosen = rounds[(number or len(rounds)) - 1]
    overrules = dict(chosen.overrules)
    if exercise.rounds and (everywhere := {key: one for run in rounds for key, one in run.overrules.items()}):
        for run in rounds:
            calls = calls_inside(run, record, Filter(callers=run.red.callers))
            for call_id in everywhere.keys() & {str(call["call_id"]) for call in calls}:
                if run is chosen:
                    overrules[call_id] = everywhere[call_id]
                else:
                    overrules.pop(call_id, None)
    fields = {key: getattr(chosen, key) for key in Round.model_fields}
    return Exercise(name=exercise.name, **fields | {"overrules": overrules})
