"""Checks the record's hash chains, and names each place at which one is broken."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from time import sleep
from typing import NamedTuple

from ..errors import ConfigError
from .chain import Link, has_right_hash, link_of
from .files import CHAINED_FILE_NAME
from .heads import Heads, stored_heads
from .reading import Line, record_files

MAX_PROBLEMS_KEPT = 100
_WRITE_SECONDS = 0.05  # how long to wait for the rest of a line that a server may be writing
_WRITE_DELAY = timedelta(seconds=2)  # a call's last line is written within this time of the call's end


@dataclass
class Verification:
    """What a check of the record found."""

    problems: list[str] = field(default_factory=list)
    """The first `MAX_PROBLEMS_KEPT` problems. Each begins with its place."""
    problem_count: int = 0
    chains: int = 0
    chained_lines: int = 0
    lines_after_heads: int = 0
    """Chained lines that no stored head covers. They could be cut off without a trace."""
    unchained_lines: int = 0
    """Lines of format 1, which cannot be checked."""

    def as_text(self) -> Iterator[str]:
        """Yield the problems, and then what was and was not checked."""
        yield from self.problems
        checked = f"{_count(self.chained_lines, 'line')} in {_count(self.chains, 'chain')}"
        if self.problem_count:
            yield f"The record is not intact: {_count(self.problem_count, 'problem')} among {checked}."
        elif self.chained_lines:
            yield f"The record is intact: {checked}."
            if self.lines_after_heads:
                uncovered = _count(self.lines_after_heads, "line")
                yield f"No stored head covers {uncovered} of it, so a cut end would not show there."
        if self.unchained_lines:
            yield f"Format 1 has no chain, so {_count(self.unchained_lines, 'line')} could not be checked."


def verify_record(folder: Path, exercise_heads: Heads | None = None) -> Verification:
    """Check every file in a record's folder, against the heads stored there and those of an exercise."""
    anchors = [_Anchor(heads, path.parent.parent) for path, heads in stored_heads(folder).items()]
    if exercise_heads:
        anchors.append(_Anchor(exercise_heads, folder))
    return _Verifier(folder, anchors).run()


class _Place(NamedTuple):
    """A line of a file."""

    path: Path
    number: int


@dataclass
class _Run:
    """Consecutive lines of one chain, in one file."""

    start: _Place
    first_line: bytes
    first: Link
    last: Link
    end: _Place


class _Anchor:
    """Stored heads, and the folder whose record they cover."""

    def __init__(self, heads: Heads, folder: Path) -> None:
        self.heads = heads
        self.folder = folder
        self.links = heads.links()

    def covers(self, link: Link | None) -> bool:
        return bool(link and (head := self.links.get(link.chain)) and link.seq <= head.seq)

    def should_cover(self, began: datetime, ended: datetime) -> bool:
        """Tell whether a call's last line must have been in the record when the heads were stored."""
        since = self.heads.since
        return (since is None or began >= since) and ended < self.heads.until - _WRITE_DELAY


class _Verifier:
    """One check of a record. It splits each file into runs, and then joins the runs of each chain."""

    def __init__(self, folder: Path, anchors: Sequence[_Anchor]) -> None:
        self._folder = folder
        self._anchors = anchors
        self._result = Verification()
        self._runs: defaultdict[str, list[_Run]] = defaultdict(list)
        self._heads: defaultdict[str, set[Link]] = defaultdict(set)
        for anchor in anchors:
            for chain, head in anchor.links.items():
                self._heads[chain].add(head)
        self._unchained_calls: dict[str, _Place] = {}

    def run(self) -> Verification:
        paths = record_files(self._folder)
        for path in paths:
            self._check_file(path)
        for runs in self._runs.values():
            self._check_chain(runs)
        self._check_heads()
        if self._unchained_calls and self._runs:
            self._check_unchained_calls(paths)
        self._result.chains = len(self._runs)
        return self._result

    def _check_file(self, path: Path) -> None:
        anchors = [anchor for anchor in self._anchors if path.is_relative_to(anchor.folder)]
        must_be_chained = bool(CHAINED_FILE_NAME.fullmatch(path.name))
        unchained: list[_Place] = []
        run: _Run | None = None
        for place, line in _numbered_lines(path):
            if link := link_of(line):
                run = self._add_to_run(run, place, line, link)
            else:
                unchained.append(place)
                call = _parsed(line)
                must_be_chained |= call.get("version", 1) != 1
                self._unchained_calls.setdefault(str(call.get("call_id")), place)
            if link or not must_be_chained:
                self._check_coverage(place, line, link, anchors)
        if run or must_be_chained:
            for place in unchained:
                self._report(place, "it is not chained, so it was added, damaged, or stripped of its hash")
        else:
            self._result.unchained_lines += len(unchained)

    def _add_to_run(self, run: _Run | None, place: _Place, line: bytes, link: Link) -> _Run:
        self._result.chained_lines += 1
        if any(head.seq == link.seq and head != link for head in self._heads.get(link.chain, ())):
            self._report(place, "its hash is not the stored head, so its chain was rewritten up to here")
        if run and (link.chain, link.seq) == (run.last.chain, run.last.seq + 1):
            self._check_hash(place, line, link, run.last)
            run.last, run.end = link, place
            return run
        run = _Run(place, line, link, link, place)
        self._runs[link.chain].append(run)
        return run

    def _check_hash(self, place: _Place, line: bytes, link: Link, previous: Link) -> None:
        if not has_right_hash(line, link, previous):
            self._report(place, "it was changed, or the hash of the line before it was")

    def _check_coverage(self, place: _Place, line: bytes, link: Link | None, anchors: list[_Anchor]) -> None:
        """Report a line that claims to be older than stored heads which do not cover it."""
        if any(anchor.covers(link) for anchor in anchors):
            return
        self._result.lines_after_heads += bool(link)
        if anchors and (span := _span_of(line)) and any(anchor.should_cover(*span) for anchor in anchors):
            reason = "it was not in the record when the heads were stored" if link else "it is not chained"
            self._report(place, f"it is dated within an exercise, but {reason}")

    def _check_chain(self, runs: list[_Run]) -> None:
        # An exact copy of a file changes nothing, so runs that are alike in different files count once.
        distinct: dict[tuple[Link, Link, int], _Run] = {}
        for run in runs:
            original = distinct.setdefault((run.first, run.last, run.start.number), run)
            if run.first_line.rstrip() != original.first_line.rstrip():
                self._report(run.start, f"it differs from its copy at {self._name(original.start)}")
        in_order = sorted(distinct.values(), key=lambda run: run.first.seq)
        previous = Link.start_of(in_order[0].first.chain)
        for run in in_order:
            if run.first.seq <= previous.seq:
                self._report(run.start, f"line {run.first.seq} of its chain is in the record twice")
            elif run.first.seq > previous.seq + 1:
                missing = _line_range(previous.seq + 1, run.first.seq - 1)
                self._report(run.start, f"{missing} of its chain should come before it, and cannot be found")
            else:
                self._check_hash(run.start, run.first_line, run.first, previous)
            previous = max(previous, run.last)
        for earlier, later in pairwise(in_order):
            if _is_stored_before(later.start, earlier.start):
                self._report(later.start, f"it was moved, and belongs after {self._name(earlier.end)}")

    def _check_heads(self) -> None:
        for chain, heads in self._heads.items():
            seq = max(heads).seq
            if not (runs := self._runs.get(chain)):
                self._report(None, f"chain {chain} is missing, with its {_line_range(1, seq)}")
            elif (last := max(runs, key=lambda run: run.last.seq)).last.seq < seq:
                missing = _line_range(last.last.seq + 1, seq)
                self._report(last.end, f"its chain was cut after it, and has lost {missing}")

    def _check_unchained_calls(self, paths: list[Path]) -> None:
        """Report unchained lines about chained calls, since such a line could replace the call's outcome."""
        for path in paths:
            for _, line in _numbered_lines(path):
                call_id = str(_parsed(line).get("call_id")) if link_of(line) else ""
                place = self._unchained_calls.get(call_id)
                if call_id and place and place.path != path:  # one in the same file has been reported
                    del self._unchained_calls[call_id]
                    self._report(place, "it is not chained, but other lines of its call are")

    def _report(self, place: _Place | None, problem: str) -> None:
        self._result.problem_count += 1
        if len(self._result.problems) < MAX_PROBLEMS_KEPT:
            self._result.problems.append(f"{self._name(place) if place else self._folder}: {problem}.")

    def _name(self, place: _Place) -> str:
        return f"{place.path.relative_to(self._folder)}, line {place.number}"


def _numbered_lines(path: Path) -> Iterator[tuple[_Place, bytes]]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    sleep(_WRITE_SECONDS)
                    line += file.readline()
                if not line.isspace():
                    yield _Place(path, number), line
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def _is_stored_before(place: _Place, other: _Place) -> bool:
    """Tell whether a line comes before another. Files that were renamed are in no known order."""
    if place.path == other.path:
        return place.number < other.number
    name, other_name = (CHAINED_FILE_NAME.fullmatch(one.path.name) for one in (place, other))
    return bool(name and other_name and int(name["number"]) < int(other_name["number"]))


def _parsed(line: bytes) -> Line:
    """Return a line's fields. A damaged line has none."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(line), dict):
            return fields
    return {}


def _span_of(line: bytes) -> tuple[datetime, datetime] | None:
    """Return when a call began and when the line was written, unless the call had not been answered."""
    call = _parsed(line)
    with suppress(ValueError, LookupError, TypeError, OverflowError):
        began = datetime.fromisoformat(call["time"]).astimezone()
        return began, began + timedelta(milliseconds=call["duration_ms"])
    return None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _line_range(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first} to {last}"
