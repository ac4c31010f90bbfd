"""Verifies only the stretches of the chains that a period's lines lie in, and on to the stored heads."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path

from .blocks import Block
from .chain import link_of
from .heads import Heads
from .survey import RawLine, Survey
from .verification import Spans, verify_spans

MAX_IDLE_HEADS = 200
"""How many heads are checked of chains that show no line of the period, in case their dates were changed."""


def stretch_problems(
    survey: Survey,
    period: tuple[float, float],
    blocks: Collection[Block],
    strays: Collection[RawLine],
    heads: Heads | None,
) -> list[str]:
    """Return the problems of a period, whose lines are in `blocks`, apart from the `strays`."""
    stretches = _Stretches()
    for block in blocks:
        stretches.add(block.series, *block.seqs)
    for link in filter(None, (link_of(line.data) for line in strays)):
        stretches.add(link.chain, link.seq, link.seq)
    series = survey.series()
    _add_gaps(stretches, series, *period)
    if heads:
        heads = _add_heads(stretches, series, heads)
    offsets = defaultdict(list)
    for line in strays:
        offsets[line.block.path].append(line.offset)

    def has_stray(block: Block) -> bool:
        return any(block.first.offset <= one < block.last.offset for one in offsets.get(block.path, ()))

    def is_touched(block: Block) -> bool:
        return has_stray(block) or bool(block.first.chain and stretches.touch(block.series, *block.seqs))

    survey.split(lambda block: is_touched(block) and not stretches.hold(block.series, *block.seqs))
    # A file that is not one process's own may hold any chain's lines.
    unchained = {block for block in blocks if not block.first.chain}
    read = [one for one in survey.blocks if not one.is_sampled or is_touched(one) or one in unchained]
    sampled = {block.series for block in survey.blocks if block.is_sampled}

    def is_expected(chain: str, first: int, last: int) -> bool:
        return chain not in sampled or stretches.touch(chain, first, last)

    return verify_spans(survey.folder, _spans(read), heads, is_expected).problems


class _Stretches:
    """Ranges of lines in each chain. Each takes in the line on either side, which it is linked to."""

    def __init__(self) -> None:
        self.ranges: dict[str, list[tuple[int, int]]] = {}

    def add(self, chain: str, first: int, last: int) -> None:
        first, last = min(first, last) - 1, max(first, last) + 1
        apart = []
        for one in self.ranges.get(chain, ()):
            if one[0] <= last and first <= one[1]:
                first, last = min(first, one[0]), max(last, one[1])
            else:
                apart.append(one)
        self.ranges[chain] = [*apart, (first, last)]

    def touch(self, chain: str, first: int, last: int) -> bool:
        first, last = min(first, last), max(first, last)
        return any(low <= last and first <= high for low, high in self.ranges.get(chain, ()))

    def hold(self, chain: str, first: int, last: int) -> bool:
        return any(low <= first and last <= high for low, high in self.ranges.get(chain, ()))


def _add_gaps(stretches: _Stretches, series: dict[str, list[Block]], since: float, until: float) -> None:
    """Add the lines that are missing between two files, or before the first, if the period may lie there."""
    for chain, blocks in series.items():
        if blocks[0].seqs[0] > 1 and blocks[0].latest >= since:
            stretches.add(chain, 1, blocks[0].seqs[0])
        for before, after in pairwise(blocks):
            if after.seqs[0] > before.seqs[1] + 1 and before.earliest <= until and after.latest >= since:
                stretches.add(chain, before.seqs[1], after.seqs[0])


def _add_heads(stretches: _Stretches, series: dict[str, list[Block]], heads: Heads) -> Heads:
    """Extend the stretches to their chains' heads, and return the heads that are then to be checked."""
    links = heads.links()
    idle = [
        chain
        for chain, head in links.items()
        if chain not in stretches.ranges and chain in series and series[chain][-1].last.link == head
    ]
    idle.sort(key=lambda chain: series[chain][-1].latest, reverse=True)
    checked = links.keys() - idle[MAX_IDLE_HEADS:]
    for chain in checked:
        present = max((block.seqs[1] for block in series.get(chain, ())), default=1)
        starts = [low + 1 for low, _ in stretches.ranges.get(chain, ())]
        stretches.add(chain, min(links[chain].seq, present, *starts), links[chain].seq)
    return heads.model_copy(update={"chains": {chain: heads.chains[chain] for chain in checked}})


def _spans(blocks: Iterable[Block]) -> Spans:
    """Join the blocks that follow each other."""
    spans: defaultdict[str, list[range]] = defaultdict(list)
    for block in blocks:
        own = spans[block.path]
        start = own.pop().start if own and own[-1].stop == block.first.offset else block.first.offset
        own.append(range(start, block.last.offset))
    return {Path(path): own for path, own in spans.items()}
