"""Compares a debrief with an earlier one, to show which gaps were closed."""

import json
from collections.abc import Hashable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, FailFast

from aptl_mcp_common.config.files import read_text
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.payloads.sizes import count_separators

from ..model import Verdict
from .commands import parse_command
from .hosts import Hosts
from .report import FORMAT_VERSION, Change, Comparison, GapStatus, GradedAction, Rule

MAX_FILE_BYTES = 256 * 2**20
MAX_FILE_VALUES = 5_000_000
_GAPS = ("missed", "logged")


class _EarlierAction(BaseModel):
    call_id: str
    time: AwareDatetime
    command: str
    verdict: Verdict
    rules: Annotated[list[Rule], FailFast()]


class _EarlierTotal(BaseModel):
    coverage: tuple[float, float] | None


class _EarlierTotals(BaseModel):
    all: _EarlierTotal


class EarlierReport(BaseModel):
    """The parts of a saved debrief that a comparison needs."""

    version: int
    exercise: str
    totals: _EarlierTotals
    actions: Annotated[list[_EarlierAction], FailFast()]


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


def compare(earlier: EarlierReport, actions: Sequence[GradedAction], hosts: Hosts) -> Comparison:
    """Judge each earlier gap and detection by the latest repeat of its command.

    One that was not repeated is judged by its own verdict now, which a replay of the traffic can change.
    """

    def signature(command: str) -> Hashable:
        return parse_command(command, hosts).signature or command

    decided = [one for one in actions if one.verdict in ("detected", *_GAPS)]
    by_id = {one.call_id: one for one in decided}
    known_ids = {one.call_id for one in earlier.actions}
    repeats = {signature(one.command): one for one in decided if one.call_id not in known_ids}
    old_rules = {rule.id for one in earlier.actions if one.verdict == "detected" for rule in one.rules}
    changes = []
    for before in earlier.actions:
        now = _later(repeats.get(signature(before.command)), before.time) or by_id.get(before.call_id)
        if status := _status(before, now):
            rules = now.rules if now and status == "closed" else []
            changes.append(
                Change(
                    status=status,
                    command=before.command,
                    earlier_call_id=before.call_id,
                    earlier_verdict=before.verdict,
                    call_id=now.call_id if now else None,
                    verdict=now.verdict if now else None,
                    rules=rules,
                    new_rules=[rule.id for rule in rules if rule.id not in old_rules],
                )
            )
    return Comparison(earlier=earlier.exercise, earlier_coverage=earlier.totals.all.coverage, changes=changes)


def _later(action: GradedAction | None, time: datetime) -> GradedAction | None:
    return action if action and action.time >= time else None


def _status(before: _EarlierAction, now: GradedAction | None) -> GapStatus | None:
    if before.verdict in _GAPS:
        if now is None:
            return "not_repeated"
        return "closed" if now.verdict == "detected" else "open"
    return "regressed" if before.verdict == "detected" and now and now.verdict in _GAPS else None
