"""Checks the record's hash chains, and names each place at which one is broken."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..text.wording import counted
from .chain import Link, has_right_hash, is_cut_short, link_of
from .files import CHAINED_FILE_NAME
from .heads import Heads, stored_heads
from .reading import LineParser, ParsedLine, lines_from_start, reading_errors, record_files, was_written_after
from .stops import stop_name

MAX_PROBLEMS_KEPT = 100
_WRITE_DELAY = timedelta(seconds=2)  # a call's last line is written within this time of the call's end
_ADDED = "it was not in the record when the heads were stored"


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
    lines_after_stop: int = 0
    """Lines that are dated within an exercise, and say that they were written after its stop."""
    unfinished_count: int = 0
    """Files that are empty or end in part of a line, as a crash can leave them."""
    unfinished: list[str] = field(default_factory=list)
    """A sentence on each of the first `MAX_PROBLEMS_KEPT` of those."""

    def as_text(self) -> Iterator[str]:
        """Yield the problems, and then what was and was not checked."""
        yield from self.problems
        yield from self.unfinished
        checked = f"{counted(self.chained_lines, 'line')} in {counted(self.chains, 'chain')}"
        if self.problem_count:
            yield f"The record is not intact: {counted(self.problem_count, 'problem')} among {checked}."
        elif self.chained_lines:
            yield f"The record is intact: {checked}."
            if self.lines_after_heads:
                uncovered = counted(self.lines_after_heads, "line")
                yield f"No stored head covers {uncovered} of it, so a cut end would not show there."
        elif not self.unchained_lines:
            yield "The record has no whole line, so there was nothing to check."
        if self.lines_after_stop:
            yield (
                f"After an exercise's stop came {counted(self.lines_after_stop, 'line')} with a date inside "
                "it, as when the clock is set back. Its debrief leaves such lines out."
            )
        if self.unchained_lines:
            yield f"Format 1 has no chain, so {counted(self.unchained_lines, 'line')} could not be checked."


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

    def should_cover(self, line: ParsedLine) -> bool:
        """Tell whether, by its date, a line must have been in the record when the heads were stored."""
        since, written = self.heads.since, line.ended or line.began
        return (not since or line.began >= since) and self.heads.until - written > _WRITE_DELAY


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
            with reading_errors(path):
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
        parser = LineParser(path)
        if must_be_chained and not path.stat().st_size:
            self._note_unfinished(f"{path.relative_to(self._folder)}: it is empty")
        for place, line in _numbered_lines(path):
            if is_cut_short(line):
                self._note_unfinished(f"{self._name(place)}: it is unfinished and was left out")
                break
            if link := link_of(line):
                run = self._add_to_run(run, place, line, link)
                if not any(anchor.covers(link) for anchor in anchors):
                    self._result.lines_after_heads += 1
                    self._check_date(place, parser.parse(line) if anchors else None, anchors, _ADDED)
                continue
            unchained.append(place)
            if call := parser.parse(line):
                must_be_chained |= call.fields["version"] != 1
                self._unchained_calls.setdefault(call.call_id, place)
            if not must_be_chained:
                self._check_date(place, call, anchors, "it is not chained")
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

    def _check_date(self, place: _Place, line: ParsedLine | None, anchors: list[_Anchor], fault: str) -> None:
        """Report a line that claims to be older than stored heads which do not cover it."""
        if not line or not (later := [anchor for anchor in anchors if anchor.should_cover(line)]):
            return
        if all(was_written_after(stop_name(anchor.heads.until), line.fields) for anchor in later):
            self._result.lines_after_stop += 1
        else:
            self._report(place, f"it is dated within an exercise, but {fault}")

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
            parser = LineParser(path)
            with reading_errors(path):
                calls = (parser.parse(line) for _, line in _numbered_lines(path) if link_of(line))
                for call in filter(None, calls):
                    place = self._unchained_calls.get(call.call_id)
                    if place and place.path != path:  # one in the same file has been reported
                        del self._unchained_calls[call.call_id]
                        self._report(place, "it is not chained, but other lines of its call are")

    def _note_unfinished(self, finding: str) -> None:
        self._result.unfinished_count += 1
        if len(self._result.unfinished) < MAX_PROBLEMS_KEPT:
            self._result.unfinished.append(f"{finding}. Its process died, or has yet to write it.")

    def _report(self, place: _Place | None, problem: str) -> None:
        self._result.problem_count += 1
        if len(self._result.problems) < MAX_PROBLEMS_KEPT:
            self._result.problems.append(f"{self._name(place) if place else self._folder}: {problem}.")

    def _name(self, place: _Place) -> str:
        return f"{place.path.relative_to(self._folder)}, line {place.number}"


def _numbered_lines(path: Path) -> Iterator[tuple[_Place, bytes]]:
    with path.open("rb") as file:
        for number, line in lines_from_start(file):
            yield _Place(path, number), line


def _is_stored_before(place: _Place, other: _Place) -> bool:
    """Tell whether a line comes before another. Files that were renamed are in no known order."""
    if place.path == other.path:
        return place.number < other.number
    name, other_name = (CHAINED_FILE_NAME.fullmatch(one.path.name) for one in (place, other))
    return bool(name and other_name and int(name["number"]) < int(other_name["number"]))


def _line_range(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first} to {last}"
