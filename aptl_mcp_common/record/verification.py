"""Checks the record's hash chains, and names each place at which one is broken."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ..text.wording import counted
from .chain import Link, has_right_hash, is_cut_short, link_after, link_of
from .files import CHAINED_FILE_NAME
from .heads import Heads, stored_heads
from .reading import LineParser, ParsedLine, lines_from_start, reading_errors, record_files, was_written_after
from .scratch import key_of, scratch_table
from .stops import stop_name

MAX_PROBLEMS_KEPT = 100
WRITE_DELAY = timedelta(seconds=2)  # a call's last line is written within this time of the call's end
_ADDED = "it was not in the record when the heads were stored"
_WHOLE_FILE = (range(sys.maxsize),)
# One in the same file as a chained line has been reported already.
_UNCHAINED_LINES_OF_CHAINED_CALLS = """
    SELECT file, start, number FROM (
        SELECT min(unchained.rowid) AS first, unchained.* FROM scratch AS unchained JOIN scratch AS chained
        ON chained.call_id = unchained.call_id AND chained.is_chained AND chained.file != unchained.file
        WHERE NOT unchained.is_chained GROUP BY unchained.call_id
    ) ORDER BY first
"""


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
    withheld_lines: int = 0
    """Lines that a part of a record leaves out on purpose."""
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
        if self.withheld_lines:
            yield (
                f"This is a part of a record, without {counted(self.withheld_lines, 'line')} of its chains. "
                "A stored head vouches only for the lines that follow the last of those."
            )
        if self.lines_after_stop:
            yield (
                f"After an exercise's stop came {counted(self.lines_after_stop, 'line')} with a date inside "
                "it, as when the clock is set back. Its debrief leaves such lines out."
            )
        if self.unchained_lines:
            yield f"Format 1 has no chain, so {counted(self.unchained_lines, 'line')} could not be checked."


class Withheld(NamedTuple):
    """Consecutive lines of a chain that were left out on purpose."""

    first_seq: int
    last: Link


Spans = Mapping[Path, Sequence[range]]
"""Whole lines of some files, as ranges of offsets."""


def verify_record(folder: Path, *heads: Heads | None, withheld: Iterable[Withheld] = ()) -> Verification:
    """Check every file in a record's folder, against the heads stored there and those that are given."""
    anchors = [_Anchor(stored, path.parent.parent) for path, stored in stored_heads(folder).items()]
    anchors += [_Anchor(one, folder) for one in heads if one]
    return _Verifier(folder, anchors, dict.fromkeys(record_files(folder), _WHOLE_FILE)).run(withheld)


def verify_spans(
    folder: Path, spans: Spans, heads: Heads | None, is_expected: Callable[[str, int, int], bool]
) -> Verification:
    """Check some of the record. `is_expected` tells whether any of a chain's lines, by number, are in it."""
    return _Verifier(folder, [_Anchor(heads, folder)] if heads else [], spans, is_expected).run()


class _Place(NamedTuple):
    """A line of a file, by its number in a span. The lines before that are counted only for a problem."""

    path: Path
    offset: int
    number: int


@dataclass
class _Run:
    """Consecutive lines of one chain, in one file. If they are withheld, they have no place or first line."""

    start: _Place | None
    first_line: bytes
    first: Link
    last: Link
    end: _Place | None


class _Anchor:
    """Stored heads, and the folder whose record they cover."""

    def __init__(self, heads: Heads, folder: Path) -> None:
        self.heads = heads
        self.folder = folder
        self.links = heads.links()

    def covered(self, chain: str) -> int:
        """Return how many lines of a chain these heads cover."""
        return self.links[chain].seq if chain in self.links else 0

    def should_cover(self, line: ParsedLine) -> bool:
        """Tell whether, by its date, a line must have been in the record when the heads were stored."""
        since, written = self.heads.since, line.ended or line.began
        return (not since or line.began >= since) and self.heads.until - written > WRITE_DELAY


class _Verifier:
    """One check of a record. It splits each file into runs, and then joins the runs of each chain."""

    def __init__(
        self,
        folder: Path,
        anchors: Sequence[_Anchor],
        spans: Spans,
        is_expected: Callable[[str, int, int], bool] = lambda chain, first, last: True,
    ) -> None:
        self._folder = folder
        self._anchors = anchors
        self._spans = spans
        self._is_expected = is_expected
        self._result = Verification()
        self._runs: defaultdict[str, list[_Run]] = defaultdict(list)
        self._heads: defaultdict[tuple[str, int], set[Link]] = defaultdict(set)
        for anchor in anchors:
            for head in anchor.links.values():
                self._heads[head[:2]].add(head)
        self._has_unchained_calls = False
        self._lines_before = cache(_count_lines)

    def run(self, withheld: Iterable[Withheld] = ()) -> Verification:
        for path in self._spans:
            with reading_errors(path):
                self._check_file(path)
        for first_seq, last in withheld:
            self._result.withheld_lines += last.seq - first_seq + 1
            self._check_head(None, last)
            self._runs[last.chain].append(_Run(None, b"", Link(last.chain, first_seq, ""), last, None))
        for runs in self._runs.values():
            self._check_chain(runs)
        self._check_ends()
        if self._has_unchained_calls and self._runs:
            self._check_unchained_calls()
        self._result.chains = len(self._runs)
        return self._result

    def _check_file(self, path: Path) -> None:
        anchors = [anchor for anchor in self._anchors if path.is_relative_to(anchor.folder)]
        must_be_chained = bool(CHAINED_FILE_NAME.fullmatch(path.name))
        unchained, first_unchained = 0, list[_Place]()
        run: _Run | None = None
        covered = 0
        parser = LineParser(path)
        if must_be_chained and not path.stat().st_size:
            self._note_unfinished(f"{path.relative_to(self._folder)}: it is empty")
        for place, line in self._lines(path):
            if run and (link := link_after(run.last, line)):
                run.last, run.end = link, place
            elif is_cut_short(line):
                self._note_unfinished(f"{self._name(place)}: it is unfinished and was left out")
                break
            elif link := link_of(line):
                if not run or link.chain != run.last.chain:
                    covered = max((anchor.covered(link.chain) for anchor in anchors), default=0)
                run = self._add_to_run(run, place, line, link)
            if link:
                self._result.chained_lines += 1
                self._check_head(place, link)
                if link.seq > covered:
                    self._result.lines_after_heads += 1
                    if anchors:
                        self._check_date(place, parser.parse(line), anchors, _ADDED)
                continue
            unchained += 1
            if unchained <= MAX_PROBLEMS_KEPT:
                first_unchained.append(place)
            if call := parser.parse(line):
                must_be_chained |= call.fields["version"] != 1
                self._has_unchained_calls = True
            if not must_be_chained:
                self._check_date(place, call, anchors, "it is not chained")
        if run or must_be_chained:
            for place in first_unchained:
                self._report(place, "it is not chained, so it was added, damaged, or stripped of its hash")
            self._result.problem_count += unchained - len(first_unchained)
        else:
            self._result.unchained_lines += unchained

    def _lines(self, path: Path) -> Iterator[tuple[_Place, bytes]]:
        with path.open("rb") as file:
            for span in self._spans[path]:
                left = span.stop - file.seek(span.start)
                for number, line in lines_from_start(file):
                    yield _Place(path, span.start, number), line
                    if (left := left - len(line)) <= 0:
                        break

    def _add_to_run(self, run: _Run | None, place: _Place, line: bytes, link: Link) -> _Run:
        if run and link.seq == run.last.seq + 1 and link.chain == run.last.chain:
            self._check_hash(place, line, link, run.last)
            run.last, run.end = link, place
            return run
        run = _Run(place, line, link, link, place)
        self._runs[link.chain].append(run)
        return run

    def _check_head(self, place: _Place | None, link: Link) -> None:
        if (heads := self._heads.get(link[:2])) and heads != {link}:
            self._report(place, "its hash is not the stored head, so its chain was rewritten up to here")

    def _check_hash(self, place: _Place | None, line: bytes, link: Link, previous: Link) -> None:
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
            original = distinct.setdefault((run.first, run.last, run.start.number if run.start else 0), run)
            if run.first_line.rstrip() != original.first_line.rstrip():
                self._report(run.start, f"it differs from its copy at {self._name(original.start)}")
        in_order = sorted(distinct.values(), key=lambda run: run.first.seq)
        previous = Link.start_of(in_order[0].first.chain)
        for run in in_order:
            if run.first.seq <= previous.seq:
                self._report(run.start, f"line {run.first.seq} of its chain is in the record twice")
            elif run.first.seq > previous.seq + 1:
                if self._is_expected(previous.chain, previous.seq + 1, run.first.seq - 1):
                    lost = _line_range(previous.seq + 1, run.first.seq - 1)
                    self._report(run.start, f"{lost} of its chain should come before it, and cannot be found")
            elif run.start:
                self._check_hash(run.start, run.first_line, run.first, previous)
            previous = max(previous, run.last)
        for earlier, later in pairwise(in_order):
            if later.start and earlier.start and _is_stored_before(later.start, earlier.start):
                self._report(later.start, f"it was moved, and belongs after {self._name(earlier.end)}")

    def _check_ends(self) -> None:
        for chain, seq in dict(sorted(self._heads)).items():
            if not (runs := self._runs.get(chain)):
                self._report(None, f"chain {chain} is missing, with its {_line_range(1, seq)}")
            elif (last := max(runs, key=lambda run: run.last.seq)).last.seq < seq:
                missing = _line_range(last.last.seq + 1, seq)
                self._report(last.end, f"its chain was cut after it, and has lost {missing}")

    def _check_unchained_calls(self) -> None:
        """Report unchained lines about chained calls, since such a line could replace the call's outcome."""
        paths = list(self._spans)
        with scratch_table("call_id, is_chained, file, start, number", self._call_ids()) as table:
            for file, offset, number in table.execute(_UNCHAINED_LINES_OF_CHAINED_CALLS):
                place = _Place(paths[file], offset, number)
                self._report(place, "it is not chained, but other lines of its call are")

    def _call_ids(self) -> Iterator[tuple[bytes, bool, int, int, int]]:
        for file, path in enumerate(self._spans):
            parser = LineParser(path)
            with reading_errors(path):
                for place, line in self._lines(path):
                    if call := parser.parse(line):
                        yield key_of(call.call_id), bool(link_of(line)), file, place.offset, place.number

    def _note_unfinished(self, finding: str) -> None:
        self._result.unfinished_count += 1
        if len(self._result.unfinished) < MAX_PROBLEMS_KEPT:
            self._result.unfinished.append(f"{finding}. Its process died, or has yet to write it.")

    def _report(self, place: _Place | None, problem: str) -> None:
        self._result.problem_count += 1
        if len(self._result.problems) < MAX_PROBLEMS_KEPT:
            self._result.problems.append(f"{self._name(place)}: {problem}.")

    def _name(self, place: _Place | None) -> str:
        if not place:
            return str(self._folder)
        return f"{place.path.relative_to(self._folder)}, line {self._lines_before(*place[:2]) + place.number}"


def _count_lines(path: Path, size: int) -> int:
    with reading_errors(path), path.open("rb") as file:
        return sum(file.read(min(2**20, size - at)).count(b"\n") for at in range(0, size, 2**20))
    return 0


def _is_stored_before(place: _Place, other: _Place) -> bool:
    """Tell whether a line comes before another. Files that were renamed are in no known order."""
    if place.path == other.path:
        return place < other
    name, other_name = (CHAINED_FILE_NAME.fullmatch(one.path.name) for one in (place, other))
    return bool(name and other_name and int(name["number"]) < int(other_name["number"]))


def _line_range(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first} to {last}"
