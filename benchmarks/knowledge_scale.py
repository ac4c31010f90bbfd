"""Measures import and search with many CVEs and with a tenth as many, beside plain FTS5 ranking.

The CVEs are a sample of 2,500 real ones, repeated under new ids. With --size 300000, which takes about five
minutes, a rare word therefore matches 120 times as many records as in the sample. That is harder than the
real list.
"""

import argparse
import asyncio
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp import Client

from aptl_mcp_common import create_mcp_server
from aptl_mcp_common.features.intel.knowledge.search import phrase, words_of
from aptl_mcp_common.features.intel.knowledge.store import open_for_reading

DATA = Path(os.environ.get("APTL_TEST_DATA") or Path(__file__).parents[2] / "shared") / "data/vulns"
FLAWS = [
    "remote code execution",
    "SQL injection",
    "cross-site scripting",
    "buffer overflow",
    "privilege escalation",
    "denial of service",
    "authentication bypass",
    "path traversal",
    "use after free",
    "information disclosure",
]
QUERIES_PER_KIND = 30

Query = dict[str, Any]


def replicated(sample: list[str]) -> Iterator[str]:
    """Yield the sample's JSON lines endlessly, with new ids on each pass."""
    for copy in count():
        for line in sample:
            cve_id = line[(start := line.index('"CVE-', line.index('"cveId"')) + 1) : line.index('"', start)]
            yield line.replace(cve_id, f"{cve_id[:9]}{int(cve_id[9:]) + copy * 1_000_000:04}")


def make_queries(sample: list[str]) -> dict[str, list[Query]]:
    rng = random.Random(1)
    records = [record for record in map(json.loads, sample) if record["cveMetadata"]["state"] == "PUBLISHED"]
    cna_containers = [record["containers"]["cna"] for record in records]
    products = [
        name
        for record in cna_containers
        if (name := record["affected"][0].get("product", "n/a")[:100]) != "n/a"
    ]
    sentences = [" ".join(record["descriptions"][0]["value"].split()[:15]) for record in cna_containers]
    makers: dict[str, Callable[[], Query]] = {
        "an id": lambda: {"query": rng.choice(records)["cveMetadata"]["cveId"]},
        "a product": lambda: {"query": rng.choice(products)},
        "a kind of flaw": lambda: {"query": rng.choice(FLAWS)},
        "a product and a flaw": lambda: {"query": f"{rng.choice(products)} {rng.choice(FLAWS)}"},
        "15 words of a record": lambda: {"query": rng.choice(sentences)[:500]},
        "a flaw, in KEV, 9.0 up": lambda: {"query": rng.choice(FLAWS), "kev": True, "min_score": 9},
    }
    return {kind: [make() for _ in range(QUERIES_PER_KIND)] for kind, make in makers.items()}


def build(store: Path, sample: list[str], size: int) -> None:
    lines = store.with_suffix(".jsonl")
    with lines.open("w", encoding="utf-8") as file:
        file.writelines(islice(replicated(sample), size))
    command = ["intel", "import", "--store", str(store), str(lines), str(DATA / "kev.json.gz")]
    with subprocess.Popen(
        [sys.executable, "-m", "aptl_mcp_common", *command], stdout=subprocess.DEVNULL
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    lines.unlink()
    if status:
        sys.exit("The import failed.")
    print(
        f"  import: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB "
        f"at its peak; the store has {store.stat().st_size / 1e6:.0f} MB"
    )


async def time_search(client: Client, query: Query) -> tuple[float, float]:
    """Run one search, and return its wall-clock time and its CPU time in milliseconds."""
    started, used = time.perf_counter(), time.process_time()
    if (result := await client.call_tool("k_search_cves", query)).is_error:
        sys.exit(f"{query} got {result.content}")
    return (time.perf_counter() - started) * 1000, (time.process_time() - used) * 1000


def time_baseline(store: Path, query: Query) -> float:
    """Return the CPU time of the baseline, which is FTS5's own ranking of CVEs with any of the words."""
    started = time.process_time()
    with open_for_reading(store) as db:
        match = " OR ".join(map(phrase, words_of(query["query"])))
        db.execute("SELECT rowid FROM cve_text(?) ORDER BY rank LIMIT 10", [match]).fetchall()
    return (time.process_time() - started) * 1000


def row(label: str, times: list[tuple[float, float]], plain: list[float]) -> str:
    clock, cpu = zip(*times, strict=True)
    figures = (
        *map(statistics.median, (clock, cpu)),
        statistics.quantiles(cpu, n=20)[-1],
        statistics.median(plain),
    )
    return f"  {label:26}" + "".join(f"{figure:12.1f}" for figure in figures)


async def search(store: Path, kinds: dict[str, list[Query]]) -> None:
    config = {"server": {"name": "k", "toolPrefix": "k"}, "knowledge": {"store": str(store)}}
    print(f"  {'ms for a whole call':26}{'median':>12}{'CPU median':>12}{'CPU 95%':>12}{'plain, CPU':>12}")
    all_times, all_plain = [], []
    async with Client(create_mcp_server(config)) as client:
        for kind, batch in kinds.items():
            times = [await time_search(client, query) for query in batch]
            plain = [time_baseline(store, query) for query in batch[:10]]
            print(row(kind, times, plain), flush=True)
            all_times += times
            all_plain += plain
    print(row("all", all_times, all_plain))
    snapshot = {"store": str(store), "snapshot": {"product": "xz", "version": "5.6.0"}}
    async with Client(create_mcp_server({**config, "knowledge": snapshot})) as client:
        _, cpu = await time_search(client, {"query": "xz"})
        print(f"  the first call under a snapshot: {cpu / 1000:.1f} s of CPU", flush=True)


def main(folder: Path, full_size: int) -> None:
    with gzip.open(DATA / "cve5-sample.jsonl.gz", "rt", encoding="utf-8") as file:
        sample = list(file)
    sizes = {size: folder / f"{size}.db" for size in (full_size // 10, full_size)}
    # All imports come first: a child's peak memory includes what this process uses when it forks.
    for size, store in sizes.items():
        if not store.exists():
            print(f"{size:,} CVEs", flush=True)
            build(store, sample, size)
    for size, store in sizes.items():
        print(f"{size:,} CVEs", flush=True)
        asyncio.run(search(store, make_queries(sample)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=30_000, help="The number of CVEs in the larger store.")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="Keep the stores here, and use them again."
    )
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        main(options.keep or Path(scratch), options.size)
