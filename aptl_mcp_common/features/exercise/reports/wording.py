"""The words and numbers that the summary and the page share."""

import math

from aptl_mcp_common.text.wording import counted as counted  # the templates use these too
from aptl_mcp_common.text.wording import duration as duration
from aptl_mcp_common.text.wording import label as label

from ..debrief.report import Report, Sensor, Technique, Total
from ..debrief.techniques import describe


def coverage(bounds: tuple[float, float] | None) -> str:
    if bounds is None:
        return "none observable"
    low, high = map(_percent, bounds)
    return f"{low}%" if low == high else f"{low}\N{EN DASH}{high}%"


def verdict_counts(total: Total) -> str:
    return ", ".join(f"{count:,} {label(verdict)}" for verdict, count in total.verdicts.items() if count)


def period(report: Report) -> str:
    end_format = "%H:%M" if report.start.date() == report.end.date() else "%Y-%m-%d %H:%M"
    return f"{report.start:%Y-%m-%d %H:%M} to {report.end:{end_format}} UTC"


def technique(labelled: Technique | None) -> str:
    if labelled is None:
        return ""
    return labelled.id + (" (guess)" if labelled.source == "guess" else "")


def technique_name(technique_id: str) -> str:
    return describe(technique_id)[1]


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
