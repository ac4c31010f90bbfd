"""Import and search at 300,000 CVEs, beside a tenth of that, and beside FTS5's plain ranking of any word.

The CVEs are the sample of real ones, repeated under new ids. So a rare word matches 120 times as
many records at the full size, which is harder than the real list.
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
from aptl_mcp_common.knowledge.search import terms_of
from aptl_mcp_common.knowledge.store import reading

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
EACH_KIND = 30

Query = dict[str, Any]


def replicated(sample: list[str]) -> Iterator[str]:
    for copy in count():
        for line in sample:
            own = line[(start := line.index('"CVE-', line.index('"cveId"')) + 1) : line.index('"', start)]
            yield line.replace(own, f"{own[:9]}{int(own[9:]) + copy * 1_000_000:04}")


def queries(sample: list[str]) -> dict[str, list[Query]]:
    chance = random.Random(1)
    records = [one for one in map(json.loads, sample) if one["cveMetadata"]["state"] == "PUBLISHED"]
    authored = [one["containers"]["cna"] for one in records]
    products = [name for one in authored if (name := one["affected"][0].get("product", "n/a")[:100]) != "n/a"]
    sentences = [" ".join(one["descriptions"][0]["value"].split()[:15]) for one in authored]
    makers: dict[str, Callable[[], Query]] = {
        "an id": lambda: {"query": chance.choice(records)["cveMetadata"]["cveId"]},
        "a product": lambda: {"query": chance.choice(products)},
        "a kind of flaw": lambda: {"query": chance.choice(FLAWS)},
        "a product and a flaw": lambda: {"query": f"{chance.choice(products)} {chance.choice(FLAWS)}"},
        "15 words of a record": lambda: {"query": chance.choice(sentences)[:500]},
        "a flaw, in KEV, 9.0 up": lambda: {"query": chance.choice(FLAWS), "kev": True, "min_score": 9},
    }
    return {kind: [make() for _ in range(EACH_KIND)] for kind, make in makers.items()}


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


async def milliseconds(client: Client, query: Query) -> tuple[float, float]:
    """By the clock, and of CPU."""
    started, used = time.perf_counter(), time.process_time()
    if (result := await client.call_tool("k_search_cves", query)).is_error:
        sys.exit(f"{query} got {result.content}")
    return (time.perf_counter() - started) * 1000, (time.process_time() - used) * 1000


def plain_milliseconds(store: Path, query: Query) -> float:
    started = time.process_time()
    with reading(store) as db:
        match = " OR ".join(terms_of(query["query"]))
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
    every, every_plain = [], []
    async with Client(create_mcp_server(config)) as client:
        for kind, batch in kinds.items():
            times = [await milliseconds(client, query) for query in batch]
            plain = [plain_milliseconds(store, query) for query in batch[:10]]
            print(row(kind, times, plain), flush=True)
            every += times
            every_plain += plain
    print(row("all", every, every_plain))
    snapshot = {"store": str(store), "snapshot": {"product": "xz", "version": "5.6.0"}}
    async with Client(create_mcp_server({**config, "knowledge": snapshot})) as client:
        _, cpu = await milliseconds(client, {"query": "xz"})
        print(f"  the first call under a snapshot: {cpu / 1000:.1f} s of CPU", flush=True)


def main(folder: Path, full_size: int) -> None:
    with gzip.open(DATA / "cve5-sample.jsonl.gz", "rt", encoding="utf-8") as file:
        sample = list(file)
    sizes = {size: folder / f"{size}.db" for size in (full_size // 10, full_size)}
    # All imports come first: a child's peak counts the memory that this process has when it starts.
    for size, store in sizes.items():
        if not store.exists():
            print(f"{size:,} CVEs", flush=True)
            build(store, sample, size)
    for size, store in sizes.items():
        print(f"{size:,} CVEs", flush=True)
        asyncio.run(search(store, queries(sample)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=300_000)
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="Keep the stores here, and use them again."
    )
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        main(options.keep or Path(scratch), options.size)
