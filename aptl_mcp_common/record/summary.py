"""Totals of recorded calls, for `audit --summary`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from ..text.wording import counted
from .calls import Outcome
from .formats import as_word
from .reading import Line

_GROUPS = ("caller", "server", "tool")


def summarise(lines: Iterable[Line]) -> dict[str, Any]:
    """Count the calls by outcome: in all, and for each caller, server and tool. `lines` is oldest first."""
    first = last = None
    outcomes: Counter[str] = Counter()
    groups: dict[str, defaultdict[str, Counter[str]]] = {group: defaultdict(Counter) for group in _GROUPS}
    for line in lines:
        first, last = first or line["time"], line["time"]
        outcome = as_word(line.get("outcome"))
        outcomes[outcome] += 1
        names = (line.get("caller"), line.get("server"), line.get("tool") or line.get("event"))
        for group, name in zip(_GROUPS, names, strict=True):
            groups[group][as_word(name)][outcome] += 1
    return {
        **_totals(outcomes),
        "first": first,
        "last": last,
        **{f"{group}s": _busiest_first(groups[group]) for group in _GROUPS},
    }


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
