"""Ranks records against a text query with SQLite's FTS5.

Every word of a query is quoted before it reaches FTS5, so a query can never use FTS5's syntax.
"""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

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
_NUMBERED_NAME = re.compile(r"([^\W_]{2,}?[^\W\d_])(v?\d{1,4})")  # Log4j2, SMBv1
_NAME_COLUMNS = ("title", "products", "name")
_MAX_SPELLINGS = 16

# These weights were tuned on ATT&CK's procedure examples. benchmarks/knowledge_quality.py reports its
# results on different seeds.
_ENTRY_COLUMN_WEIGHTS = "4, 0.5, 0.25"  # name, description, other text
_MAX_EXAMPLES_SCORED = 200
_EXAMPLE_DECAY = 0.8
_TEXT_WEIGHT, _EXAMPLE_WEIGHT, _EXAMPLE_COUNT_WEIGHT = 0.55, 0.45, 0.35
_TEXT_ONLY_WEIGHT = 0.7
_EXACT_NAME_BOOST = 2.0
_OTHER_SPELLING_WEIGHT = 0.3

MAX_RANKED = 3000
"""Limits the cost of a search. If more CVEs than this match, only those with the latest ids are ranked."""
_CVE_COLUMN_WEIGHTS = "3, 3, 1"  # title, products, description


def phrase(text: str) -> str:
    """Return the text's words as one quoted FTS5 phrase."""
    return f'"{" ".join(_WORD.findall(text.lower()))}"'


def words_of(text: str, pattern: re.Pattern[str] = _WORD_OR_VERSION) -> list[str]:
    """Split a query into words. Stop words are dropped, unless the query has no other words."""
    words = dict.fromkeys(pattern.findall(text.lower()))
    return [word for word in words if word not in _STOP_WORDS] or list(words)


class _Term(NamedTuple):
    """The FTS5 queries for one word. A name may be written with or without a number, as Log4j2 or Log4j."""

    close: str
    """Matches the word, and its numbered spellings that name a product or an entry."""
    others: list[str]
    """The remaining spellings. They rank lower, or a stray `user1` would outweigh the common word `user`."""


def _term(db: Database, index: Literal["cve_text", "entry_text"], word: str) -> _Term:
    spellings = _numbered_spellings(db, index, word)
    close = [word, *(spelling for spelling, is_close in spellings.items() if is_close)]
    others = [spelling for spelling, is_close in spellings.items() if not is_close]
    others += [numbered[1]] if (numbered := _NUMBERED_NAME.fullmatch(word)) else []
    return _Term(" OR ".join(map(phrase, close)), list(map(phrase, others)))


def _numbered_spellings(db: Database, index: Literal["cve_text", "entry_text"], word: str) -> dict[str, bool]:
    """Return the other ways to write a word with a number after it, and whether each is a close spelling."""
    if numbered := _NUMBERED_NAME.fullmatch(word):
        return {" ".join(numbered.groups()): True}
    spellings: dict[str, bool] = {}
    for start in (word, f"{word}v") if _NUMBERED_NAME.fullmatch(f"{word}1") else ():
        sql = f"SELECT term, col FROM {index}_words WHERE term >= ? AND term <= ?"
        for term, column in db.execute(sql, [f"{start}0", f"{start}9999"]):
            if term.removeprefix(start).isdecimal() and _NUMBERED_NAME.fullmatch(term):
                spellings[term] = spellings.get(term, False) or column in _NAME_COLUMNS
    return dict(sorted(spellings.items(), key=lambda item: not item[1])[:_MAX_SPELLINGS])


def rank_entries(db: Database, text: str, cve_ids: Sequence[str], source: str | None) -> dict[str, float]:
    """Return the score of each matching ATT&CK, CWE, CAPEC or ASVS entry, by id.

    A technique also scores for the procedure examples that best match the text. Each further example counts
    less than the one before.
    """
    terms = [_term(db, "entry_text", word) for word in words_of(text, _WORD)]
    if not (close := [*(term.close for term in terms), *map(phrase, cve_ids)]):
        return {}
    scores = _score_entries(db, " OR ".join(close), phrase(text), source)
    if others := [spelling for term in terms for spelling in term.others]:
        for record_id, score in _score_entries(db, " OR ".join(others), phrase(text), source).items():
            scores.setdefault(record_id, _OTHER_SPELLING_WEIGHT * score)
    return scores


def _score_entries(db: Database, match: str, whole_query: str, source: str | None) -> dict[str, float]:
    example_scores: defaultdict[int, float] = defaultdict(float)
    seen: Counter[int] = Counter()
    if source in (None, "attack"):
        for row, score in db.execute(
            "SELECT rowid, -bm25(example_text) AS score FROM example_text(?) ORDER BY score DESC LIMIT ?",
            [match, _MAX_EXAMPLES_SCORED],
        ):
            key = row // EXAMPLES_PER_KEY
            example_scores[key] += score * (1 - _EXAMPLE_DECAY) * _EXAMPLE_DECAY ** seen[key]
            seen[key] += 1
    scores = {}
    for key, record_id, names, examples, text_score in db.execute(
        f"SELECT key, id, names, examples, -bm25(entry_text, {_ENTRY_COLUMN_WEIGHTS}) FROM entry_text(?1) "
        "CROSS JOIN entry_facts ON key = entry_text.rowid WHERE ?2 IS NULL OR source = ?2",
        [match, source],
    ):
        score = _TEXT_ONLY_WEIGHT * text_score
        if examples:
            score = (
                _TEXT_WEIGHT * text_score
                + _EXAMPLE_WEIGHT * example_scores[key]
                + _EXAMPLE_COUNT_WEIGHT * math.log1p(examples)
            )
        scores[record_id] = score * (_EXACT_NAME_BOOST if whole_query in names else 1)
    return scores


@dataclass(frozen=True)
class CveFilter:
    """The conditions that a CVE must meet to appear in a search. None means no condition."""

    product: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    kev: bool | None = None

    def conditions(self) -> tuple[str, list[Any]]:
        """Return the SQL condition on `cve_facts` and its parameters. It does not cover `product`."""
        possible = {"score >= ?": self.min_score, "score <= ?": self.max_score, "kev = ?": self.kev}
        used = {condition: value for condition, value in possible.items() if value is not None}
        return " AND ".join(used), list(used.values())

    def admits(self, db: Database, number: int) -> bool:
        """Return whether the CVE with this `cve_number` is searchable and meets every condition."""
        where, values = self.conditions()
        sql = f"SELECT 1 FROM cve_facts WHERE number = ? AND {where or 1}"
        if not db.execute(sql, [number, *values]).fetchone():
            return False
        sql = "SELECT 1 FROM cve_text(?) WHERE rowid = ?"
        return not self.product or bool(
            db.execute(sql, [_product_query(db, self.product), number]).fetchone()
        )


def _product_query(db: Database, product: str) -> str:
    *start, last = _WORD.findall(product.lower()) or [""]
    endings = [last, *_numbered_spellings(db, "cve_text", last)]
    return f"products: ({' OR '.join(phrase(' '.join([*start, ending])) for ending in endings)})"


class Ranking(NamedTuple):
    """The best matches of a CVE search."""

    scores: dict[int, float]
    """Each CVE's score by its `cve_number`, best first."""
    left_out_older: bool
    """Whether more than `MAX_RANKED` CVEs matched, so that older ones were not ranked."""


def rank_cves(db: Database, words: Sequence[str], filters: CveFilter, limit: int) -> Ranking:
    """Return the best `limit` CVEs. Those that contain every word rank above those that do not."""
    product = _product_query(db, filters.product) if filters.product else None
    where, values = filters.conditions()
    joined = f"CROSS JOIN cve_facts ON number = cve_text.rowid WHERE {where}" if where else ""
    sql = (
        f"SELECT -bm25(cve_text, {_CVE_COLUMN_WEIGHTS}), cve_text.rowid FROM cve_text(?) {joined} "
        f"ORDER BY cve_text.rowid DESC LIMIT {MAX_RANKED + 1}"
    )
    ranked: dict[int, float] = {}
    left_out_older = False
    for match in _queries_strictest_first(db, [_term(db, "cve_text", word) for word in words]):
        match = f"({match}) AND {product}" if product else match
        latest = db.execute(sql, [match, *values]).fetchall()
        left_out_older |= len(latest) > MAX_RANKED
        new = (row for row in latest[:MAX_RANKED] if row[1] not in ranked)
        best = heapq.nlargest(limit - len(ranked), new)
        # Scores from different queries are not comparable, so scale a looser query's below the earlier ones.
        scale = min(1.0, 0.9 * min(ranked.values()) / best[0][0]) if ranked and best else 1.0
        ranked |= {number: weight * scale for weight, number in best}
        if len(ranked) == limit:
            break
    return Ranking(ranked, left_out_older)


def _queries_strictest_first(db: Database, spelt: Sequence[_Term]) -> Iterator[str]:
    """Yield FTS5 queries from strictest to loosest.

    First every term must match in a close spelling, then in any, then every term that occurs in the store at
    all. Next any rare term is enough, since rare terms say the most and match few CVEs. Last, any term is.
    """
    terms = [f"({' OR '.join([term.close, *term.others])})" for term in spelt]
    if terms:
        yield " AND ".join(f"({term.close})" for term in spelt)
    if any(term.others for term in spelt):
        yield " AND ".join(terms)
    if len(terms) < 2:
        return
    count_sql = f"SELECT count(*) FROM (SELECT 1 FROM cve_text(?) LIMIT {MAX_RANKED + 1})"
    counts = {term: count for term in terms if (count := db.execute(count_sql, [term]).fetchone()[0])}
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
