"""A part of the record, which has only some calls' lines, and what it takes to verify them."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel

from ..files.writing import create_private
from .chain import Link, link_of
from .heads import Heads
from .reading import Line, reading_errors
from .survey import Survey
from .verification import Withheld


class Part(BaseModel, extra="forbid", frozen=True):
    """What the lines of a part do not show. Times are seconds since the epoch."""

    withheld: list[Withheld]
    order: list[str]
    """The ids of the calls, in the order in which they began. One with no line, whole or cut, is skipped."""
    inside: list[str]
    """Those of the calls that belong to the exercise."""
    cut: dict[str, Line]
    """What is kept of each call whose lines are withheld, by its id."""
    known_since: float | None
    known_until: float | None
    warnings: list[str]
    problems: list[str]
    """Those of the record from which the part was taken."""


def write_lines(survey: Survey, lines: Iterable[bytes], heads: Heads | None, folder: Path) -> list[Withheld]:
    """Write lines of a record to a folder, and return what lies between them and up to the heads."""
    chains: defaultdict[str, list[tuple[int, bytes]]] = defaultdict(list)
    for line in dict.fromkeys(line.rstrip() for line in lines):
        link = link_of(line) or Link.start_of("unchained")
        chains[link.chain].append((link.seq, line))
    for chain, numbered in chains.items():
        numbered.sort(key=lambda one: one[0])
        with os.fdopen(create_private(folder / f"{chain}.jsonl"), "wb") as file:
            file.writelines(line + b"\n" for _, line in numbered)

    gaps: dict[str, dict[int, int]] = {}  # the first number of each run that is left out, by its last
    for chain, numbered in chains.items():
        seqs = [0, *(seq for seq, _ in numbered)]
        gaps[chain] = {seq - 1: kept + 1 for kept, seq in pairwise(seqs) if seq > kept + 1}
    withheld = {link[:2]: Withheld(gaps[link.chain][link.seq], link) for link in _links(survey, gaps)}
    for chain, head in (heads.links() if heads else {}).items():
        if (last := chains[chain][-1][0] if chain in chains else 0) < head.seq:
            withheld[head[:2]] = Withheld(last + 1, head)
    return [withheld[key] for key in sorted(withheld)]


def _links(survey: Survey, wanted: Mapping[str, Mapping[int, object]]) -> Iterator[Link]:
    """Yield the links of the lines that have these numbers in their chains."""
    in_order = {chain: sorted(seqs) for chain, seqs in wanted.items()}
    for block in survey.blocks:
        seqs, (first, last) = in_order.get(block.series, []), block.seqs
        if not block.is_sampled or bisect_left(seqs, first) < bisect_left(seqs, last + 1):
            with reading_errors(block.path):
                links = filter(None, map(link_of, block.read().split(b"\n")))
                yield from (link for link in links if link.seq in wanted.get(link.chain, ()))
