"""Counts recorded calls by outcome, in the same memory however many there are."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from ..text.wording import counted
from .calls import Outcome
from .formats import as_word
from .reading import Filter, ParsedLine, RecordReader, stage_of
from .scratch import key_of, scratch_table
from .survey import Survey, period_of

_GROUPS = ("caller", "server", "tool")
_RANKS_PER_STAGE = 2**48
# With max(), SQLite takes the other columns from the row that has the maximum.
_LAST_LINES = """
    SELECT kind, began, time FROM (SELECT max(rank), kind, began, time FROM scratch GROUP BY call_id)
    WHERE kind NOT NULL
"""


def summarise(folder: Path, call_filter: Filter) -> dict[str, Any]:
    """Count the calls whose last line matches: in all, and for each caller, server and tool."""
    kinds: dict[tuple[str, ...], int] = {}
    """A number for each combination of an outcome and the groups' names."""

    def rows() -> Iterator[tuple[object, ...]]:
        for number, (call_id, began, _, line) in enumerate(_lines(folder, call_filter)):
            row = key_of(call_id), stage_of(line) * _RANKS_PER_STAGE + number
            if call_filter.matches(line, began):
                names = line.get("outcome"), line.get("caller"), line.get("server")
                kind = tuple(map(as_word, (*names, line.get("tool") or line.get("event"))))
                yield *row, kinds.setdefault(kind, len(kinds)), began.timestamp(), key_of(line["time"])
            else:
                yield *row, None, None, None

    counts: Counter[int] = Counter()
    ends: list[tuple[float, bytes]] = []
    with scratch_table("call_id, rank, kind, began, time", rows()) as table:
        for kind, began, time in table.execute(_LAST_LINES):
            counts[kind] += 1
            ends.append((began, time))
            ends = [min(ends), max(ends)]

    outcomes: Counter[str] = Counter()
    groups: dict[str, defaultdict[str, Counter[str]]] = {group: defaultdict(Counter) for group in _GROUPS}
    for (outcome, *names), kind in kinds.items():
        if counts[kind]:
            outcomes[outcome] += counts[kind]
            for group, name in zip(_GROUPS, names, strict=True):
                groups[group][name][outcome] += counts[kind]
    first, last = [time.decode() for _, time in ends] or (None, None)
    return {
        **_totals(outcomes),
        "first": first,
        "last": last,
        **{f"{group}s": _busiest_first(groups[group]) for group in _GROUPS},
    }


def _lines(folder: Path, call_filter: Filter) -> Iterator[ParsedLine]:
    if call_filter.since or call_filter.until:
        return (parsed for parsed, _ in Survey(folder).lines(*period_of(call_filter), warns=True))
    return (parsed for parsed, _ in RecordReader(folder, call_filter).new_lines())


def summary_as_text(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of a summary, with one table each for callers, servers and tools."""
    yield f"{counted(summary['calls'], 'call')} from {summary['first'][:19]}Z to {summary['last'][:19]}Z"
    outcomes = [outcome for outcome in get_args(Outcome) if outcome in summary["outcomes"]]
    width = max(len(name) for group in _GROUPS for name in (group, *summary[f"{group}s"]))

    def row(name: str, *cells: object) -> str:
        return f"{name:{width}}" + "".join(f"{cell:>11}" for cell in cells)

    for group in _GROUPS:
        yield ""
        yield row(group, "calls", *outcomes)
        for name, totals in summary[f"{group}s"].items():
            yield row(name, totals["calls"], *(totals["outcomes"].get(outcome, 0) for outcome in outcomes))


def _totals(outcomes: Counter[str]) -> dict[str, Any]:
    return {"calls": outcomes.total(), "outcomes": dict(outcomes)}


def _busiest_first(group: dict[str, Counter[str]]) -> dict[str, dict[str, Any]]:
    return {
        name: _totals(group[name]) for name in sorted(group, key=lambda name: (-group[name].total(), name))
    }
