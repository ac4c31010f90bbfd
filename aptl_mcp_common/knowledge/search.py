"""Ranks records for a text. The text is only ever quoted words to FTS5, and never its syntax."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .store import EXAMPLES_PER_KEY, Database

_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a also an and are as at be been by can do does for from has have how i in into is it its of on or "
        "that the their this to was were what which with",
    )
)
_WORD = re.compile(r"[^\W_]+")
_WORD_OR_VERSION = re.compile(r"\d+(?:\.\d+)+[^\W_]*|[^\W_]+")

# Fitted on ATT&CK's procedures, with other seeds than those that benchmarks/knowledge_quality.py reports.
_ENTRY_COLUMNS = "4, 0.5, 0.25"
_NEAREST_EXAMPLES = 200
_FADING = 0.8
_OWN_TEXT, _EXAMPLES, _FREQUENCY = 0.55, 0.45, 0.35
_WITHOUT_EXAMPLES = 0.7
_SAME_NAME = 2.0

MAX_RANKED = 3000
"""Ranking takes time for each match, so of more than these the CVEs with the latest ids are ranked."""
_CVE_COLUMNS = "3, 3, 1"


def phrase(text: str) -> str:
    return f'"{" ".join(_WORD.findall(text.lower()))}"'


def terms_of(text: str, pattern: re.Pattern[str] = _WORD_OR_VERSION) -> list[str]:
    words = dict.fromkeys(pattern.findall(text.lower()))
    return [phrase(word) for word in [word for word in words if word not in _STOP_WORDS] or words]


def rank_entries(db: Database, text: str, cve_ids: Sequence[str], source: str | None) -> dict[str, float]:
    """The score of each record that matches, by its id.

    A technique also scores by its examples that are most like the text, each next one counting less.
    """
    if not (terms := [*terms_of(text, _WORD), *map(phrase, cve_ids)]):
        return {}
    match = " OR ".join(terms)
    likeness: defaultdict[int, float] = defaultdict(float)
    seen: Counter[int] = Counter()
    if source in (None, "attack"):
        for row, score in db.execute(
            "SELECT rowid, -bm25(example_text) AS score FROM example_text(?) ORDER BY score DESC LIMIT ?",
            [match, _NEAREST_EXAMPLES],
        ):
            key = row // EXAMPLES_PER_KEY
            likeness[key] += score * (1 - _FADING) * _FADING ** seen[key]
            seen[key] += 1
    scores, whole = {}, phrase(text)
    for key, record_id, names, examples, own in db.execute(
        f"SELECT key, id, names, examples, -bm25(entry_text, {_ENTRY_COLUMNS}) FROM entry_text(?1) "
        "CROSS JOIN entry_facts ON key = entry_text.rowid WHERE ?2 IS NULL OR source = ?2",
        [match, source],
    ):
        score = _WITHOUT_EXAMPLES * own
        if examples:
            score = _OWN_TEXT * own + _EXAMPLES * likeness[key] + _FREQUENCY * math.log1p(examples)
        scores[record_id] = score * (_SAME_NAME if whole in names else 1)
    return scores


@dataclass(frozen=True)
class CveFilter:
    product: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    kev: bool | None = None

    def conditions(self) -> tuple[str, list[Any]]:
        given = {"score >= ?": self.min_score, "score <= ?": self.max_score, "kev = ?": self.kev}
        used = {condition: value for condition, value in given.items() if value is not None}
        return " AND ".join(used), list(used.values())

    def admits(self, db: Database, number: int) -> bool:
        where, values = self.conditions()
        sql = f"SELECT 1 FROM cve_facts WHERE number = ? AND {where or 1}"
        if not db.execute(sql, [number, *values]).fetchone():
            return False
        sql, match = "SELECT 1 FROM cve_text(?) WHERE rowid = ?", _of_product(self.product or "")
        return not self.product or bool(db.execute(sql, [match, number]).fetchone())


def _of_product(product: str) -> str:
    return f"products: {phrase(product)}"


class Ranking(NamedTuple):
    scores: dict[int, float]
    """By each CVE's number, the best first."""
    left_out_older: bool


def rank_cves(db: Database, terms: Sequence[str], only: CveFilter, wanted: int) -> Ranking:
    """Those that have every word come first."""
    where, values = only.conditions()
    joined = f"CROSS JOIN cve_facts ON number = cve_text.rowid WHERE {where}" if where else ""
    sql = (
        f"SELECT -bm25(cve_text, {_CVE_COLUMNS}), cve_text.rowid FROM cve_text(?) {joined} "
        f"ORDER BY cve_text.rowid DESC LIMIT {MAX_RANKED + 1}"
    )
    ranked: dict[int, float] = {}
    left_out_older = False
    for match in _ever_looser(db, terms):
        match = f"({match}) AND {_of_product(only.product)}" if only.product else match
        latest = db.execute(sql, [match, *values]).fetchall()
        left_out_older |= len(latest) > MAX_RANKED
        new = (row for row in latest[:MAX_RANKED] if row[1] not in ranked)
        best = heapq.nlargest(wanted - len(ranked), new)
        # Scores of different matches do not compare, so each looser one stays below the last.
        scale = min(1.0, 0.9 * min(ranked.values()) / best[0][0]) if ranked and best else 1.0
        ranked |= {number: weight * scale for weight, number in best}
        if len(ranked) == wanted:
            break
    return Ranking(ranked, left_out_older)


def _ever_looser(db: Database, terms: Sequence[str]) -> Iterator[str]:
    """Every word; then any of the rare words, which tell most and match few; then any word."""
    if terms:
        yield " AND ".join(terms)
    if len(terms) < 2:
        return
    counting = f"SELECT count(*) FROM (SELECT 1 FROM cve_text(?) LIMIT {MAX_RANKED + 1})"
    counts = {term: count for term in terms if (count := db.execute(counting, [term]).fetchone()[0])}
    known = sorted(counts, key=counts.__getitem__)
    if 0 < len(known) < len(terms):
        yield " AND ".join(known)
    rare, matches = [], 0
    for term in known:
        if (matches := matches + counts[term]) <= MAX_RANKED:
            rare.append(term)
    if 0 < len(rare) < len(known):
        yield f"({' OR '.join(rare)}) AND ({' OR '.join(known)})"
    if len(known) > 1:
        yield " OR ".join(known)
