"""The short summary of a debrief, for a terminal."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from aptl_mcp_common.text.cleaning import printable

from ..debrief.report import NO_GROUP, BlueStudent, Comparison, RedStudent, Report, Total
from ..debrief.techniques import guessed_techniques
from ..debrief.totals import median_seconds
from . import wording

_MAX_ROWS = 8
_MAX_COMMAND_LENGTH = 70
_MAX_NAME_LENGTH = 44
_MAX_TITLE_LENGTH = 140


def as_summary(report: Report) -> str:
    """Return a few lines with the largest gaps, the headline figures, the students and the totals."""
    totals = report.totals
    reader = f", for {_short(report.caller)}" if report.caller else ""
    sections = [
        [f"{_short(report.exercise)}{reader}: {wording.period(report)}"],
        list(_gaps(report)),
        list(_headline(report)),
        list(_blue([one for one in report.students if isinstance(one, BlueStudent)])),
        list(_found_and_missed(report)) if report.caller and report.blue else [],
        list(_red([one for one in report.students if isinstance(one, RedStudent)])),
        list(_table("Step", totals.by_step)),
        list(_table("Technique", totals.by_technique, guessed=guessed_techniques(report.actions))),
        list(_table("Host", totals.by_host)),
        list(_overrules(report)),
        list(_comparison(report.comparison)) if report.comparison else [],
    ]
    return printable("\n\n".join("\n".join(lines) for lines in sections if lines))


def _gaps(report: Report) -> Iterator[str]:
    if report.gaps:
        yield "Not detected"
    actions = {one.call_id: one for one in report.actions}
    for rank, gap in enumerate(report.gaps[:_MAX_ROWS], 1):
        first = actions[gap.actions[0]]
        yield f"{rank}. {_short(gap.title, _MAX_TITLE_LENGTH)}"
        yield f"     {first.time:%H:%M:%S}  {first.verdict}  {_short(first.caller)}  {_short(first.command)}"
    if rest := report.gaps[_MAX_ROWS:]:
        count = wording.counted(sum(len(gap.actions) for gap in rest), "action")
        yield f"... and {count} in {wording.counted(len(rest), 'smaller gap')}"


def _headline(report: Report) -> Iterator[str]:
    total = report.totals.all
    yield f"Actions   {total.actions:,}" + (f": {wording.verdict_counts(total)}" if total.actions else "")
    yield f"Coverage  {wording.coverage(total.coverage)}"
    if total.median_seconds_to_detect is not None:
        yield f"Detected  after a median of {wording.duration(total.median_seconds_to_detect)}"
    if report.alert_origins:
        counts = ", ".join(f"{count:,} {words}" for words, count in wording.alert_accounts(report).items())
        yield f"Alerts    {sum(report.alert_origins.values()):,}: {counts}"
    if report.findings:
        verdicts = Counter(wording.label(one.verdict) for one in report.findings)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        seconds = median_seconds(one.seconds_to_respond for one in report.findings)
        speed = "" if seconds is None else f"; a median of {wording.duration(seconds)} to respond"
        yield f"Findings  {len(report.findings)}: {counts}{speed}"
    if report.blue:
        yield f"Score     {wording.score(report.blue.score)}: blue {wording.score_counts(report.blue)}"
    if report.blue and report.baselines:
        yield f"Guessing  {wording.baselines(report.baselines)}"
    for sensor in [one for one in report.sensors if abs(one.offset_seconds or 0) >= 1][:_MAX_ROWS]:
        yield f"Sensor    {_short(sensor.name)}: {wording.clock(sensor)}"


def _blue(students: Sequence[BlueStudent]) -> Iterator[str]:
    rows = [
        [
            _short(one.caller, _MAX_NAME_LENGTH),
            wording.score(one.score),
            f"{one.found:,} of {one.findable:,}",
            f"{one.cited:,}",
            f"{one.cited_of_red:,}",
            wording.duration(one.median_seconds_to_find),
        ]
        for one in students
    ]
    return _columns(["Blue", "Score", "Found", "Cited", "Red's", "Time to find"], rows)


def _red(students: Sequence[RedStudent]) -> Iterator[str]:
    rows = [
        [
            _short(one.caller, _MAX_NAME_LENGTH),
            f"{one.actions:,}",
            f"{one.detected:,}",
            wording.coverage(one.coverage),
        ]
        for one in students
    ]
    return _columns(["Red", "Actions", "Detected", "Coverage"], rows)


def _found_and_missed(report: Report) -> Iterator[str]:
    for heading, found in (("You found", True), ("You missed", False)):
        if actions := [one for one in report.actions if one.found is found]:
            yield heading
        yield from (f"{one.time:%H:%M:%S}  {_short(one.command)}" for one in actions[:_MAX_ROWS])
        yield from _more(len(actions))


def _table(heading: str, totals: Sequence[Total], guessed: Collection[str] = ()) -> Iterator[str]:
    """Yield a table whose rows add up to all of the actions."""
    shown, rest = (totals[:_MAX_ROWS], totals[_MAX_ROWS:]) if len(totals) > _MAX_ROWS + 1 else (totals, [])
    rows = [
        [
            _short(one.name, _MAX_NAME_LENGTH) + " (guess)" * (one.name in guessed),
            *_counts([one]),
            wording.coverage_of(one),
        ]
        for one in shown
    ]
    if rest:
        rows.append([f"({len(rest):,} more)", *_counts(rest), ""])
    is_telling = any(one.name != NO_GROUP for one in totals)
    return _columns([heading, "Actions", "Detected", "Coverage"], rows if is_telling else [])


def _counts(totals: Sequence[Total]) -> list[str]:
    return [f"{sum(one.actions for one in totals):,}", f"{sum(one.verdicts['detected'] for one in totals):,}"]


def _columns(headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for name, *cells in [headings, *rows] if rows else []:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def _overrules(report: Report) -> Iterator[str]:
    overruled = [(one, one.overruled) for one in report.actions if one.overruled]
    for action, before in overruled[:_MAX_ROWS]:
        change = f"from {wording.label(before.verdict)} to {wording.label(action.verdict)}"
        yield f"Overruled {change} by {_short(before.by or 'the instructor')}: {_short(action.command)}"
    yield from _more(len(overruled))


def _comparison(comparison: Comparison) -> Iterator[str]:
    closed, regressed = comparison.with_status("closed"), comparison.with_status("regressed")
    yield (
        f"Since {_short(comparison.earlier)} (coverage {wording.coverage(comparison.earlier_coverage)}): "
        f"{wording.counted(len(closed), 'gap')} closed, {len(comparison.with_status('open'))} still open, "
        f"{len(comparison.with_status('not_repeated'))} not repeated, {len(regressed)} no longer detected"
    )
    for change in closed[:_MAX_ROWS]:
        rules = ", ".join(f"{rule.id} {rule.title}" for rule in change.rules) or "the instructor"
        yield f"closed  {_short(change.command)}  by {'new rule ' * bool(change.new_rules)}{_short(rules)}"
    yield from _more(len(closed))
    for change in regressed[:_MAX_ROWS]:
        yield f"no longer detected  {_short(change.command)}"
    yield from _more(len(regressed))


def _more(rows: int) -> Iterator[str]:
    if rows > _MAX_ROWS:
        yield f"... and {rows - _MAX_ROWS:,} more"


def _short(text: str, length: int = _MAX_COMMAND_LENGTH) -> str:
    """Return the start of a text on one line, so that it cannot pass for a row of its own."""
    line = " ".join(text[: 10 * length].split())
    return line if len(line) <= length else f"{line[: length - 3]}..."
