"""The short summary of a debrief, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from aptl_mcp_common.text.cleaning import printable

from ..debrief.report import NO_GROUP, Comparison, Report, Total
from . import wording

_MAX_ROWS = 8
_MAX_COMMAND_LENGTH = 70
_MAX_NAME_LENGTH = 44


def as_summary(report: Report) -> str:
    """Return a few lines with the headline figures, the totals and the first gaps."""
    totals = report.totals
    sections = [
        [f"{_short(report.exercise)}: {wording.period(report)}"],
        list(_headline(report)),
        list(_table("Caller", totals.by_caller if len(totals.by_caller) > 1 else [])),
        list(_table("Step", totals.by_step)),
        list(_table("Technique", totals.by_technique, guessed=guessed_techniques(report))),
        list(_table("Host", totals.by_host)),
        list(_gaps(report)),
        list(_comparison(report.comparison)) if report.comparison else [],
    ]
    return printable("\n\n".join("\n".join(lines) for lines in sections if lines))


def guessed_techniques(report: Report) -> set[str]:
    """Return the techniques that nothing but a guess labels any action with."""
    labels = {action.technique for action in report.actions if action.technique}
    return {one.id for one in labels} - {one.id for one in labels if one.source != "guess"}


def median_response(report: Report) -> float | None:
    seconds = [one.seconds_to_respond for one in report.findings if one.seconds_to_respond is not None]
    return median(seconds) if seconds else None


def _headline(report: Report) -> Iterator[str]:
    total = report.totals.all
    yield f"Actions   {total.actions:,}" + (f": {wording.verdict_counts(total)}" if total.actions else "")
    yield f"Coverage  {wording.coverage(total.coverage)}"
    if total.median_seconds_to_detect is not None:
        yield f"Detected  after a median of {wording.duration(total.median_seconds_to_detect)}"
    if report.findings:
        verdicts = Counter(wording.label(one.verdict) for one in report.findings)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        seconds = median_response(report)
        speed = "" if seconds is None else f"; a median of {wording.duration(seconds)} to respond"
        yield f"Findings  {len(report.findings)}: {counts}{speed}"
    if unmatched := sum(one.count for one in report.unmatched_alerts):
        yield f"Also      {wording.counted(unmatched, 'alert')} from red's addresses found no action"
    for sensor in [one for one in report.sensors if abs(one.offset_seconds or 0) >= 1][:_MAX_ROWS]:
        yield f"Sensor    {_short(sensor.name)}: {wording.clock(sensor)}"


def _table(heading: str, totals: Sequence[Total], guessed: Sequence[str] | set[str] = ()) -> Iterator[str]:
    rows = [one for one in totals if one.name != NO_GROUP]
    if not rows:
        return
    names = [
        _short(one.name, _MAX_NAME_LENGTH) + " (guess)" * (one.name in guessed) for one in rows[:_MAX_ROWS]
    ]
    width = max(map(len, [heading, *names]))
    yield f"{heading:{width}}  Actions  Detected  Coverage"
    for name, one in zip(names, rows, strict=False):
        detected = one.verdicts["detected"]
        yield f"{name:{width}}  {one.actions:7,}  {detected:8,}  {wording.coverage(one.coverage)}"
    yield from _more(len(rows))


def _gaps(report: Report) -> Iterator[str]:
    gaps = [action for action in report.actions if action.verdict in ("missed", "logged")]
    if gaps:
        yield "Not detected"
    for one in gaps[:_MAX_ROWS]:
        yield f"{one.time:%H:%M:%S}  {one.verdict}  {_short(one.caller)}  {_short(one.command)}"
    yield from _more(len(gaps))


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
