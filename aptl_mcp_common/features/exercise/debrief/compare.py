"""Compares a debrief with an earlier one, to show which gaps were closed."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, FailFast

from aptl_mcp_common.config.files import read_text
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.payloads.sizes import count_separators

from ..model import Verdict
from .commands import parse_command
from .hosts import Hosts
from .report import FORMAT_VERSION, GAP_VERDICTS, Change, Comparison, GapStatus, GradedAction, Report, Rule

MAX_FILE_BYTES = 256 * 2**20
MAX_FILE_VALUES = 5_000_000


class _EarlierAction(BaseModel):
    call_id: str
    time: AwareDatetime
    caller: str
    command: str
    verdict: Verdict
    rules: Annotated[list[Rule], FailFast()]


class _EarlierTotal(BaseModel):
    name: str
    coverage: tuple[float, float] | None


class _EarlierTotals(BaseModel):
    all: _EarlierTotal
    by_caller: list[_EarlierTotal]


class EarlierReport(BaseModel):
    """The parts of a saved debrief that a comparison needs."""

    version: int
    exercise: str
    totals: _EarlierTotals
    actions: Annotated[list[_EarlierAction], FailFast()]

    @classmethod
    def of(cls, report: Report) -> Self:
        """Return those parts of a report that was never saved."""
        return cls.model_validate(report, from_attributes=True)


def load_earlier_report(path: Path) -> EarlierReport:
    """Read the output of `aptl-mcp debrief --json`, or raise `ConfigError`."""
    document = read_text(path, MAX_FILE_BYTES).encode()
    if count_separators(document) > MAX_FILE_VALUES:
        raise ConfigError(f"{path} holds more than the limit of {MAX_FILE_VALUES:,} values.")
    try:
        report = EarlierReport.model_validate(json.loads(document))  # in half the memory of pydantic's parser
    except (ValueError, RecursionError):
        raise ConfigError(f"{path} is not a debrief. Save one with: aptl-mcp debrief ... --json") from None
    if report.version > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {report.version}, which needs a later aptl-mcp.")
    return report


class Comparer:
    """Judges each earlier gap and detection by the latest repeat of its command.

    One that was not repeated is judged by its own verdict now, which a replay of the traffic can change.
    """

    def __init__(self, earlier: EarlierReport, actions: Sequence[GradedAction], hosts: Hosts) -> None:
        self._earlier = earlier
        self._decided = [one for one in actions if one.verdict in ("detected", *GAP_VERDICTS)]
        self._old_rules = {
            rule.id for one in earlier.actions if one.verdict == "detected" for rule in one.rules
        }

        @cache
        def signature(command: str) -> Hashable:
            return parse_command(command, hosts).signature or command

        self._signature = signature

    def of_all(self) -> Comparison:
        return self._comparison(self._earlier.totals.all, self._earlier.actions, self._decided)

    def of_each_caller(self) -> dict[str, Comparison]:
        before, now = defaultdict(list), defaultdict(list)
        for earlier_action in self._earlier.actions:
            before[earlier_action.caller].append(earlier_action)
        for action in self._decided:
            now[action.caller].append(action)
        totals = self._earlier.totals.by_caller
        return {one.name: self._comparison(one, before[one.name], now[one.name]) for one in totals}

    def _comparison(
        self, total: _EarlierTotal, earlier: Sequence[_EarlierAction], actions: Sequence[GradedAction]
    ) -> Comparison:
        changes = list(self._changes(earlier, actions))
        return Comparison(earlier=self._earlier.exercise, earlier_coverage=total.coverage, changes=changes)

    def _changes(
        self, earlier: Sequence[_EarlierAction], actions: Sequence[GradedAction]
    ) -> Iterator[Change]:
        by_id = {one.call_id: one for one in actions}
        known_ids = {one.call_id for one in earlier}
        repeats = {self._signature(one.command): one for one in actions if one.call_id not in known_ids}
        for before in earlier:
            repeat = _later(repeats.get(self._signature(before.command)), before.time)
            now = repeat or by_id.get(before.call_id)
            if status := _status(before, now):
                rules = now.rules if now and status == "closed" else []
                yield Change(
                    status=status,
                    command=before.command,
                    earlier_call_id=before.call_id,
                    earlier_verdict=before.verdict,
                    call_id=now.call_id if now else None,
                    verdict=now.verdict if now else None,
                    rules=rules,
                    new_rules=[rule.id for rule in rules if rule.id not in self._old_rules],
                )


def _later(action: GradedAction | None, time: datetime) -> GradedAction | None:
    return action if action and action.time >= time else None


def _status(before: _EarlierAction, now: GradedAction | None) -> GapStatus | None:
    if before.verdict in GAP_VERDICTS:
        if now is None:
            return "not_repeated"
        return "closed" if now.verdict == "detected" else "open"
    return "regressed" if before.verdict == "detected" and now and now.verdict in GAP_VERDICTS else None
