"""Measures how often a search finds the ATT&CK technique that MITRE filed a procedure sentence under.

A tenth of the actors (groups, software and campaigns) are removed from the bundle before it is imported, and
their sentences are the queries. The baselines are FTS5's own ranking, without and with the other actors'
sentences. MITRE words many sentences alike, so each figure is also given for only the queries that have no
near-copy in the index. The ranking's weights were tuned on seeds 101 to 103.
"""

import argparse
import gzip
import json
import os
import random
import re
import sqlite3
import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from aptl_mcp_common.features.intel.knowledge import search
from aptl_mcp_common.features.intel.knowledge.importer import import_files, save
from aptl_mcp_common.features.intel.knowledge.queries import search_cves, search_knowledge
from aptl_mcp_common.features.intel.knowledge.readers.attack import (
    is_current,
    read_attack,
    reference_of,
    strip_markup,
)
from aptl_mcp_common.features.intel.knowledge.records import Record
from aptl_mcp_common.features.intel.knowledge.search import CveFilter, phrase
from aptl_mcp_common.features.intel.knowledge.store import open_for_reading

DATA = Path(os.environ.get("APTL_TEST_DATA") or Path(__file__).parents[2] / "shared") / "data/vulns"
OTHER_CATALOGUES = [DATA / name for name in ("cwec_v4.15.xml.gz", "capec_v3.9.xml.gz", "asvs-5.0.0.csv")]

NEAR_COPY = 0.6
"""Two sentences are near-copies if they share this fraction of their words, ignoring actors' names."""

Stix = dict[str, Any]


class Case(NamedTuple):
    """A held-out procedure sentence, and the id of the technique that a search for it should find."""

    query: str
    expected: str
    has_near_copy: bool


def words_of(text: str | None) -> set[str]:
    return set(re.findall(r"\w+", strip_markup(text).lower()))


def is_near_copy(words: set[str], others: Sequence[set[str]]) -> bool:
    return any(len(words & other) >= NEAR_COPY * len(words | other) for other in others)


def split(objects: list[Stix], seed: int) -> tuple[list[Record], list[Case]]:
    """Hold out a tenth of the actors. Returns the records to import and the cases to search for."""
    techniques = {
        stix["id"]: f"ATT&CK-{reference_of(stix)['external_id']}"
        for stix in objects
        if stix["type"] == "attack-pattern" and is_current(stix)
    }
    procedures = [
        stix
        for stix in objects
        if stix.get("relationship_type") == "uses" and stix["target_ref"] in techniques and is_current(stix)
    ]
    actors = sorted({stix["source_ref"] for stix in procedures})
    held_out = set(random.Random(seed).sample(actors, len(actors) // 10))
    kept = [stix for stix in objects if stix["id"] not in held_out and stix.get("source_ref") not in held_out]
    by_id = {stix["id"]: stix for stix in objects}

    def words(procedure: Stix) -> set[str]:
        return words_of(procedure.get("description")) - words_of(by_id[procedure["source_ref"]]["name"])

    indexed = {key: list(map(words_of, by_id[key]["description"].split(". "))) for key in techniques}
    for stix in procedures:
        if stix["source_ref"] not in held_out:
            indexed[stix["target_ref"]].append(words(stix))
    cases = [
        Case(
            strip_markup(stix.get("description"))[:500],
            techniques[stix["target_ref"]],
            is_near_copy(words(stix), indexed[stix["target_ref"]]),
        )
        for stix in procedures
        if stix["source_ref"] in held_out
    ]
    return list(read_attack({"objects": kept})), cases


def scores(found: Sequence[Sequence[str]], expected: Sequence[str]) -> tuple[float, float, float]:
    """Return recall at 1, recall at 5, and the mean reciprocal rank within the first 10 results."""
    ranks = [ids.index(one) + 1 for ids, one in zip(found, expected, strict=True) if one in ids]
    first, five = (sum(rank <= most for rank in ranks) / len(expected) for most in (1, 5))
    return first, five, sum(1 / rank for rank in ranks) / len(expected)


def show(label: str, figures: Sequence[float]) -> None:
    print(f"{label:52}" + "".join(f"{figure:10.3f}" for figure in figures), flush=True)


def ids_of(reply: dict[str, Any]) -> list[str]:
    return [one.get("id") or one["cve_id"] for one in reply["results"]]


def baseline(records: list[Record], queries: Sequence[str], *, examples: bool) -> list[list[str]]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(id UNINDEXED, name, text, tokenize=porter)")
        live = [
            (one.id, one.name, " ".join([one.description, *(one.examples if examples else [])]))
            for one in records
            if one.status == "live"
        ]
        db.executemany("INSERT INTO t VALUES (?, ?, ?)", live)
        sql = "SELECT id FROM t(?) ORDER BY rank LIMIT 10"
        matches = (" OR ".join(map(phrase, search.words_of(query))) for query in queries)
        return [[row[0] for row in db.execute(sql, [match])] for match in matches]


def procedures(store: Path, seeds: Sequence[int]) -> None:
    objects = json.loads(gzip.decompress((DATA / "attack-enterprise-v18.1.json.gz").read_bytes()))["objects"]
    import_files(store, OTHER_CATALOGUES)
    results: defaultdict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for seed in seeds:
        records, cases = split(objects, seed)
        queries, expected, _ = zip(*cases, strict=True)
        novel = [index for index, case in enumerate(cases) if not case.has_near_copy]
        print(f"seed {seed}: {len(cases):,} queries, {len(novel):,} with no near-copy")
        save(store, [records])
        with open_for_reading(store) as db:
            found = {
                "FTS5, descriptions": baseline(records, queries, examples=False),
                "FTS5, with examples": baseline(records, queries, examples=True),
                "source=attack": [ids_of(search_knowledge(db, query, 10, "attack")) for query in queries],
                "all sources": [ids_of(search_knowledge(db, query, 10, None)) for query in queries],
            }
        for label, ids in found.items():
            results[label].append(scores(ids, expected))
            results[f"{label}, no near-copy"].append(
                scores([ids[index] for index in novel], [expected[index] for index in novel])
            )
            show(f"seed {seed}, {label}", results[label][-1])
    for label, rows in results.items():
        show(f"mean, {label}", [statistics.mean(column) for column in zip(*rows, strict=True)])


def run_zagros_set(store: Path) -> None:
    """Run Zagros's own test set. Its documents are invented, so they go in a separate store."""
    corpus, cases = (
        json.loads((DATA / f"retrieval/{name}.json").read_bytes()) for name in ("corpus", "queries")
    )
    batches: dict[str, list[Record]] = {}
    for one in (*corpus["cves"], *corpus["knowledge"]):
        record = Record(
            source=one.get("source", "cve"),
            id=one.get("id") or one["cve_id"],
            name=one.get("name") or one["title"],
            description=one["description"],
            details={"background": one.get("tags", "")},
            url="",
            version="",
        )
        batches.setdefault(record.source, []).append(record)
    save(store, batches.values())
    found, expected, rejected = [], [], []
    with open_for_reading(store) as db:
        for case in cases:
            is_cve, query = case["kind"] == "cve", case["query"]
            ids = ids_of(
                search_cves(db, query, 10, CveFilter()) if is_cve else search_knowledge(db, query, 10, None)
            )
            if case["expected_id"]:
                found.append(ids)
                expected.append(case["expected_id"])
            else:
                rejected.append(not ids)
    show(f"Zagros's set, {len(found)} queries", scores(found, expected))
    print(f"Zagros's set: {sum(rejected)} of {len(rejected)} off-topic queries find nothing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[1, 2, 3])
    chosen = parser.parse_args().seeds
    print(f"{'':52}{'recall@1':>10}{'recall@5':>10}{'MRR':>10}")
    with TemporaryDirectory() as folder:
        run_zagros_set(Path(folder, "zagros.db"))
        procedures(Path(folder, "real.db"), chosen)
