"""The result of a debrief, and its totals. Its fields are the keys of `aptl-mcp debrief --json`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import Literal, get_args

from ..model import Verdict

FORMAT_VERSION = 1

FindingVerdict = Literal["right", "partly_right", "wrong", "unknown"]
GapStatus = Literal["closed", "open", "not_repeated", "regressed"]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
NO_GROUP = "(none)"


@dataclass(frozen=True, slots=True, kw_only=True)
class Alert:
    """An alert or a log record, and why it was given to an action."""

    id: str
    time: datetime
    sensor: str
    rule: str
    title: str
    summary: str
    evidence: str | None


@dataclass(frozen=True, slots=True)
class Rule:
    """A rule, and how many of an action's alerts it raised."""

    id: str
    title: str
    count: int


@dataclass(frozen=True, slots=True)
class Technique:
    """An ATT&CK technique, and who says so."""

    id: str
    source: Literal["red", "alert", "guess"]


@dataclass(frozen=True, slots=True)
class Overruled:
    """What the debrief had found before the instructor overruled it."""

    verdict: Verdict
    note: str
    by: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class GradedAction:
    """An action of red, with its verdict."""

    call_id: str
    time: datetime
    seconds: float
    caller: str
    tool: str
    command: str
    exit_code: int | None
    hosts: list[str]
    step: str | None
    technique: Technique | None
    verdict: Verdict
    reason: str
    overruled: Overruled | None
    seconds_to_detect: float | None
    blocked: bool
    alert_count: int
    rules: list[Rule]
    alerts: list[Alert]
    """The earliest of its alerts."""
    logged_count: int
    logged: list[Alert]
    """The earliest records of it that are not alerts, with the best evidence first."""
    alerts_at_the_time: int
    """How many alerts came while it ran and were given to no action. They never count."""


@dataclass(frozen=True, kw_only=True)
class Total:
    """The verdicts of a group of actions."""

    name: str
    actions: int
    verdicts: dict[Verdict, int]
    coverage: tuple[float, float] | None
    """The share of observable actions that was detected: at least, and at most."""
    median_seconds_to_detect: float | None


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The verdicts of the whole exercise, and of each group."""

    all: Total
    by_caller: list[Total]
    by_step: list[Total]
    by_technique: list[Total]
    by_host: list[Total]


@dataclass(frozen=True, kw_only=True)
class UnmatchedAlerts:
    """The alerts of one rule and host that came from red's addresses and found no action."""

    rule: str
    title: str
    host: str
    count: int
    alerts: list[Alert]


@dataclass(frozen=True, kw_only=True)
class GradedFinding:
    """A finding of blue, and whether it was right."""

    call_id: str
    time: datetime
    caller: str
    alert_ids: list[str]
    host: str | None
    technique: str | None
    note: str | None
    verdict: FindingVerdict
    reason: str
    actions: list[str]
    """The `call_id` of each action that it found."""
    seconds_to_respond: float | None
    """From the first alert of red's that it cites, or else from the latest action that it fits."""


@dataclass(frozen=True, kw_only=True)
class Sensor:
    """A sensor, and how far its times are from the record's."""

    name: str
    offset_seconds: float | None
    pairs: int
    clock_is_wrong: bool


@dataclass(frozen=True, kw_only=True)
class SourceSummary:
    """A file or SIEM that was read."""

    name: str
    events: int
    complete: bool


@dataclass(frozen=True, kw_only=True)
class Change:
    """What became of an action of an earlier debrief."""

    status: GapStatus
    command: str
    earlier_call_id: str
    earlier_verdict: Verdict
    call_id: str | None
    verdict: Verdict | None
    rules: list[Rule]
    new_rules: list[str]
    """The ids of those rules that detected nothing in the earlier debrief."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How the gaps of an earlier debrief stand now."""

    earlier: str
    earlier_coverage: tuple[float, float] | None
    changes: list[Change]

    def with_status(self, status: GapStatus) -> list[Change]:
        return [one for one in self.changes if one.status == status]


@dataclass(frozen=True, kw_only=True)
class Report:
    """What red did in an exercise, what was detected, and what blue made of it."""

    version: int = FORMAT_VERSION
    exercise: str
    start: datetime
    end: datetime
    generated: datetime
    complete: bool
    """Whether every source was read to its end."""
    warnings: list[str]
    sources: list[SourceSummary]
    sensors: list[Sensor]
    totals: Totals
    alert_origins: dict[str, int]
    actions: list[GradedAction]
    unmatched_alerts: list[UnmatchedAlerts]
    findings: list[GradedFinding]
    comparison: Comparison | None = None


def totals_of(actions: Sequence[GradedAction]) -> Totals:
    return Totals(
        all=_total("all", actions),
        by_caller=_grouped(actions, lambda one: [one.caller]),
        by_step=_grouped(actions, lambda one: [one.step] if one.step else []),
        by_technique=_grouped(actions, lambda one: [one.technique.id] if one.technique else []),
        by_host=_grouped(actions, lambda one: one.hosts),
    )


def _grouped(actions: Iterable[GradedAction], names_of: Callable[[GradedAction], list[str]]) -> list[Total]:
    """Return a total for each name, in the order of first use. An action may have several names."""
    groups = defaultdict(list)
    for action in actions:
        for name in names_of(action) or [NO_GROUP]:
            groups[name].append(action)
    return [_total(name, groups[name]) for name in sorted(groups, key=lambda name: name == NO_GROUP)]


def _total(name: str, actions: Sequence[GradedAction]) -> Total:
    counts = Counter(action.verdict for action in actions)
    observable = len(actions) - counts["not_observable"]
    # An action that is pending or unknown may yet turn out to be detected, so it widens the range.
    at_most = observable - counts["missed"] - counts["logged"]
    delays = [one.seconds_to_detect for one in actions if one.seconds_to_detect is not None]
    return Total(
        name=name,
        actions=len(actions),
        verdicts={verdict: counts[verdict] for verdict in VERDICTS},
        coverage=(counts["detected"] / observable, at_most / observable) if observable else None,
        median_seconds_to_detect=round(median(delays), 3) if delays else None,
    )
