"""The words and numbers that the summary and the page share."""

import math

from aptl_mcp_common.text.wording import counted as counted  # the templates use these too
from aptl_mcp_common.text.wording import duration as duration
from aptl_mcp_common.text.wording import label as label

from ..debrief.attack import name_of
from ..debrief.report import Baselines, Report, Score, Sensor, Technique, Total

_SOURCES = {"guess": " (guess)", "similar": " (as similar actions)"}
_ACCOUNTS = {
    "tied to an action": ("action",),
    "from our own logins": ("login",),
    "noise": ("baseline", "other"),
    "unexplained": ("red", "unexplained"),
}
_EASY_SCORE = 0.8


def coverage(bounds: tuple[float, float] | None) -> str:
    if bounds is None:
        return "none observable"
    low, high = map(_percent, bounds)
    return f"{low}%" if low == high else f"{low}\N{EN DASH}{high}%"


def coverage_of(total: Total) -> str:
    is_withheld = total.coverage is None and total.actions > total.verdicts["not_observable"]
    return "no figure" if is_withheld else coverage(total.coverage)


def score(value: float | None) -> str:
    return "\N{EN DASH}" if value is None else f"{_percent(value) / 100:.2f}"


def score_counts(scored: Score) -> str:
    found = f"found {scored.found:,} of {counted(scored.findable, 'action')}"
    cited = f"{scored.cited_of_red:,} of {counted(scored.cited, 'cited alert')} from red"
    return f"{found}, with {cited}" if scored.cited else f"{found}, and cited no alert"


def baselines(scores: Baselines) -> str:
    every, from_red = scores.every_alert.score, scores.from_red_address.score
    verdict = " That makes this exercise easy to guess." * (max(every or 0, from_red or 0) >= _EASY_SCORE)
    return f"Citing every alert scores {score(every)}, and all from red's address {score(from_red)}.{verdict}"


def alert_accounts(report: Report) -> dict[str, int]:
    """Return what became of the exercise's alerts. Each is counted once."""
    counts = report.alert_origins
    return {words: sum(counts.get(one, 0) for one in origins) for words, origins in _ACCOUNTS.items()}


def verdict_counts(total: Total) -> str:
    return ", ".join(f"{count:,} {label(verdict)}" for verdict, count in total.verdicts.items() if count)


def period(report: Report) -> str:
    end_format = "%H:%M" if report.start.date() == report.end.date() else "%Y-%m-%d %H:%M"
    return f"{report.start:%Y-%m-%d %H:%M} to {report.end:{end_format}} UTC"


def technique(labelled: Technique | None) -> str:
    if labelled is None:
        return ""
    return labelled.id + _SOURCES.get(labelled.source, "")


def technique_name(technique_id: str) -> str:
    return name_of(technique_id)


def clock(sensor: Sensor) -> str:
    """Say how a sensor's times relate to the record's."""
    offset = sensor.offset_seconds
    if offset is None:
        return "not measured"
    if sensor.clock_is_wrong:
        return (
            f"its clock is {duration(abs(offset))} {'ahead' if offset > 0 else 'behind'}, which is corrected"
        )
    return f"its events come {duration(offset)} after their actions" if offset else "in step with the record"


def _percent(share: float) -> int:
    """Round a share, but never up to 100 or down to 0."""
    return min(99, max(1, math.floor(share * 100 + 0.5))) if 0 < share < 1 else round(share * 100)
