"""The result of a debrief. Its fields are the keys of `aptl-mcp debrief --json`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

from ..model import Verdict

FORMAT_VERSION = 1

FindingVerdict = Literal["right", "partly_right", "wrong", "unknown"]
GapStatus = Literal["closed", "open", "not_repeated", "regressed"]
Deed = Literal["request", "login", "connection", "lookup", "elevation", "file_change", "secret", "command"]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
GAP_VERDICTS: tuple[Verdict, ...] = ("missed", "logged")
NO_GROUP = "(none)"


# Alerts, rules and actions are many, and a frozen dataclass takes three times as long to make.
@dataclass(slots=True, kw_only=True)
class Alert:
    """An alert or a log record, and why it was given to an action."""

    id: str
    time: datetime
    sensor: str
    rule: str
    title: str
    summary: str
    evidence: str | None


@dataclass(slots=True)
class Rule:
    """A rule, and how many of an action's alerts it raised."""

    id: str
    title: str
    count: int


@dataclass(frozen=True, slots=True)
class Technique:
    """An ATT&CK technique, and who says so."""

    id: str
    source: Literal["red", "alert", "similar", "guess"]
    """`similar` means that it is from the alerts of other actions of the same kind."""


@dataclass(frozen=True, slots=True)
class Kind:
    """What an action does, without the details in which its repeats differ."""

    deed: Deed
    subject: str
    """A URL's first folder, the ports, the user, the domain or a file's folder. It may be empty."""
    program: str


@dataclass(frozen=True, slots=True)
class Overruled:
    """What the debrief had found before the instructor overruled it."""

    verdict: Verdict
    note: str
    by: str | None


@dataclass(slots=True, kw_only=True)
class GradedAction:
    """An action of red, with its verdict."""

    call_id: str
    time: datetime
    seconds: float
    caller: str
    tool: str
    executor: str
    """The kind of shell that read it."""
    command: str
    kind: Kind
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
    found: bool | None = None
    """Whether one of the report's findings found it. It is `None` if blue could not be expected to."""


@dataclass(frozen=True, kw_only=True)
class Total:
    """The verdicts of a group of actions."""

    name: str
    actions: int
    verdicts: dict[Verdict, int]
    coverage: tuple[float, float] | None
    """The share of observable actions that was detected: at least, and at most, if that is known."""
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
class Gap:
    """The actions of one kind that were not detected."""

    title: str
    hosts: list[str]
    logged: int
    missed: int
    actions: list[str]
    """The `call_id` of each."""


@dataclass(frozen=True, kw_only=True)
class Noise:
    """The alerts of one rule and host that are not red's, for one reason."""

    reason: str
    rule: str
    title: str
    host: str
    count: int


@dataclass(frozen=True, kw_only=True)
class UnmatchedAlerts:
    """The alerts of one rule and host that no action explains, and that are not known to be noise."""

    rule: str
    title: str
    host: str
    count: int
    alerts: list[Alert]


@dataclass(frozen=True, kw_only=True)
class GradedFinding:
    """A finding of blue, or its mark of alerts as benign, and whether it was right."""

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
    """The `call_id` of each action whose alerts it cites."""
    unknown_alerts: list[str]
    """Those of its alerts that no source holds."""
    seconds_to_respond: float | None
    """From the first alert of red's that it cites."""


@dataclass(frozen=True, kw_only=True)
class Score:
    """How well a set of cited alerts matches what red did."""

    score: float | None
    """The F1 of `precision` and `recall`, or `None` if it cannot be known."""
    precision: float | None
    recall: float | None
    found: int
    findable: int
    cited: int
    cited_of_red: int
    median_seconds_to_find: float | None


@dataclass(frozen=True, kw_only=True)
class BlueStudent(Score):
    """The result of a caller of the blue team."""

    caller: str
    team: Literal["blue"] = "blue"
    findings: int
    unknown_findings: int
    marked_benign: int
    marked_benign_of_red: int


@dataclass(frozen=True, kw_only=True)
class RedStudent:
    """What a caller of the red team did, and how much of it was detected. Attacks get no score."""

    caller: str
    team: Literal["red"] = "red"
    score: None = None
    actions: int
    detected: int
    coverage: tuple[float, float] | None
    steps: int
    steps_detected: int
    techniques: int
    techniques_detected: int


Student = BlueStudent | RedStudent


@dataclass(frozen=True, kw_only=True)
class Baselines:
    """What blue would score without any thought. A high one shows that the exercise is too easy."""

    every_alert: Score
    from_red_address: Score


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
    caller: str | None = None
    """The student whose own report this is."""
    start: datetime
    end: datetime
    generated: datetime
    complete: bool
    """Whether every source was read to its end."""
    warnings: list[str]
    sources: list[SourceSummary]
    sensors: list[Sensor]
    gaps: list[Gap]
    """The largest comes first."""
    totals: Totals
    students: list[Student]
    blue: Score | None
    """The score of all findings together. It is `None` if the report has no student of blue."""
    baselines: Baselines | None
    alert_origins: dict[str, int]
    actions: list[GradedAction]
    unmatched_alerts: list[UnmatchedAlerts]
    noise: list[Noise]
    findings: list[GradedFinding]
    benign_marks: list[GradedFinding]
    comparison: Comparison | None = None
    own_comparisons: dict[str, Comparison] = field(default_factory=dict, metadata={"in_json": False})
    """For each red caller of the earlier debrief, the comparison of its own actions alone."""
