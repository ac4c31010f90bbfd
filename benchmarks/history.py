"""Measures what the history server leaks, hides and finds on real clones, and how fast it answers.

    python benchmarks/history.py urllib3/urllib3=../urllib3 pallets/jinja=../jinja

The truth is each `data/vulns/fix-commits*.json` in the folder of outside data. A CVE's real record is taken
from the sample or from `fix-records.json` there. Otherwise one is made from the truth's versions and links.
A project that no list covers is only timed. With no clone, only a made-up repository is.
"""

import argparse
import asyncio
import gzip
import json
import random
import re
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp import Client

from aptl_mcp_common import create_mcp_server
from aptl_mcp_common.features.intel.history.config import History
from aptl_mcp_common.features.intel.history.reader import HistoryReader
from aptl_mcp_common.features.intel.history.view import View
from aptl_mcp_common.features.intel.knowledge.importer import import_files

Json = dict[str, Any]
CALLS = {
    "get_security_context": {},
    "get_vulnerability_leads": {},
    "search_vulnerabilities": {"query": "overflow in the parser"},
}


def git(clone: Path, *arguments: str, stdin: bytes = b"") -> str:
    return subprocess.check_output(["git", "-C", clone, *arguments], input=stdin).decode(errors="replace")


def made_record(repo: str, truth: Json) -> Json:
    """Make a CVE record with the truth's fixed versions and references, including the wrong ones."""
    site, fixed = f"https://github.com/{repo}", truth["fixed_versions"]
    starts = ["0", *(f"{version.partition('.')[0]}.0.0" for version in fixed[1:])]
    ranges = [{"version": a, "lessThan": b, "status": "affected"} for a, b in zip(starts, fixed, strict=True)]
    urls = [f"{site}/commit/{sha}" for sha in truth["referenced_commits"]]
    urls += [f"{site}/pull/{number}" for number in truth.get("referenced_pulls", [])]
    urls += [f"{site}/security/advisories/{ghsa}" for ghsa in truth["ghsa"]]
    cna = {
        "descriptions": [{"lang": "en", "value": "A flaw in the parser."}],
        "affected": [{"product": repo.partition("/")[2], "versions": ranges}],
        "references": [{"url": url} for url in urls],
    }
    metadata = {"cveId": truth["cve"], "state": "PUBLISHED"}
    return {"dataType": "CVE_RECORD", "cveMetadata": metadata, "containers": {"cna": cna}}


async def measure_filter(repo: str, clone: Path, store: Path, cves: list[Json]) -> Counter[str]:
    """Count leaks and wrongly hidden CVEs over every release tag, and what is found at the last commit."""
    counts: Counter[str] = Counter(cves=len(cves))
    # With no ref in the config, each tag gets the view that it would have as the operator's ref.
    reader = HistoryReader(History(repo=repo, clone=clone, store=store))
    for tag in git(clone, "tag").split():
        if not re.search(r"[0-9][._][0-9]", tag):
            continue
        ancestors = set(git(clone, "rev-list", tag).split())
        shown, listed = await reader.run(tag, lambda view: (set(view.cves), set(view.fixes)))
        counts["leaked commits"] += len(listed - ancestors)
        for truth in cves:
            is_fixed = any(fix["sha"] in ancestors for fix in truth["fix_commits"])
            # The truth names no commit for this one's fix on the 2.x line, which its versions show.
            is_fixed |= truth["cve"] == "CVE-2021-28363" and tag.lstrip("v").startswith("2.")
            counts["may show" if is_fixed else "must hide"] += 1
            if is_fixed != (truth["cve"] in shown):
                counts["wrongly hidden" if is_fixed else "leaked"] += 1
                print(f"  {'hidden' if is_fixed else 'LEAKED'}: {truth['cve']} at {tag}")

    def count_found(view: View) -> None:
        commits = view.project.graph.commits
        for truth in cves:
            right = {fix["sha"] for fix in truth["fix_commits"]}
            right |= {sha for sha, merge in view.pull_request_merges.items() if merge in right}
            advisory = view.project.advisories.get(truth["cve"])
            counts["tied"] += bool(advisory and right & advisory.fixes.keys())
            counts["found by words"] += any(
                commits[sha].has_security_words for sha in right & view.fixes.keys()
            )
        counts["flagged by words"] += sum(fix.commit.has_security_words for fix in view.fixes.values())

    await reader.run(git(clone, "rev-parse", "HEAD").strip(), count_found)
    await reader.close()
    return counts


def made_up_clone(clone: Path, commits: int) -> None:
    """Write a repository of 200 files, in which one commit in forty is a security fix."""
    generator, files, stream = random.Random(1), [[0] * 40 for _ in range(200)], []
    for number in range(1, commits + 1):
        file = generator.randrange(len(files))
        files[file][generator.randrange(40)] = number
        text = "".join(
            f"def step_{n}(x):\n    y = x + 1\n    return y * {v}\n\n" for n, v in enumerate(files[file])
        )
        message = f"Fix an overflow, CVE-2099-{number:04}" if number % 40 == 0 else f"Change step {number}"
        stream.append(
            f"commit refs/heads/main\ncommitter T <t@example.org> {10**9 + number * 3600} +0000\n"
            f"data {len(message)}\n{message}\nM 644 inline src/part_{file}.py\ndata {len(text)}\n{text}\n"
        )
    clone.mkdir()
    git(clone, "init", "-q", "-b", "main")
    git(clone, "fast-import", "--quiet", stdin="".join(stream).encode())
    git(clone, "tag", "1.0")


async def measure_speed(name: str, block: Json) -> None:
    started = time.perf_counter()
    commits = git(block["clone"], "log", "--format=%x00%H %P %B", block["ref"]).count("\0")
    print(f"{name}, {commits:,} commits. Baseline, git log alone: {time.perf_counter() - started:.2f} s")
    server = create_mcp_server(
        {"server": {"name": "history", "toolPrefix": "h"}, "history": block}, record=False
    )
    async with Client(server) as client:
        for tool, arguments in CALLS.items():
            times = []
            for _ in range(21):
                started = time.perf_counter()
                result = await client.call_tool(f"h_{tool}", arguments)
                times.append(time.perf_counter() - started)
                assert not result.is_error, result
            print(f"  {tool:24} first {times[0]:.2f} s, then {statistics.median(times[1:]) * 1e3:.0f} ms")


def fill(store: Path, data: Path, folder: Path) -> Json:
    """Fill the store, and return the truth about each project."""
    lists = (json.loads(file.read_text())["repos"] for file in data.glob("fix-commits*.json"))
    truth = {repo: facts for repos in lists for repo, facts in repos.items()}
    sample, more = data / "cve5-sample.jsonl.gz", [*data.glob("fix-records.json")]
    records = [*map(json.loads, gzip.decompress(sample.read_bytes()).splitlines())]
    records += [record for file in more for record in json.loads(file.read_text())]
    real = {record["cveMetadata"]["cveId"] for record in records}
    made = [made_record(repo, one) for repo in truth for one in truth[repo]["cves"] if one["cve"] not in real]
    (folder / "made.json").write_text(json.dumps(made))
    import_files(store, [sample, *more, folder / "made.json"])
    print(
        f"{len(made)} CVE records were made from the truth; the other {len(real):,} in the store are given."
    )
    return truth


async def main(clones: dict[str, Path], data: Path, folder: Path) -> None:
    truth = fill(store := folder / "store.db", data, folder)
    total: Counter[str] = Counter()
    for repo, clone in clones.items():
        if repo not in truth:
            print(f"{repo} is left out of the counts, as no fix-commits*.json in {data} lists its fixes.")
            continue
        counts = await measure_filter(repo, clone, store, truth[repo]["cves"])
        print(repo, dict(counts))
        total.update(counts)
    print("Total", dict(total))
    if unmeasured := sorted(truth.keys() - clones.keys()):
        print(f"Left out, as no clone was given: {', '.join(unmeasured)}.")

    made_up_clone(folder / "made-up", 10_000)
    for repo, clone in {"example/widget": folder / "made-up", **clones}.items():
        ref = git(clone, "tag", "--sort=-creatordate").split()[0]
        await measure_speed(repo, {"repo": repo, "clone": str(clone), "ref": ref, "store": str(store)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clones", nargs="*", metavar="OWNER/NAME=PATH")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data/vulns")
    flags = parser.parse_args()
    paths = {repo: Path(path).absolute() for repo, _, path in (one.partition("=") for one in flags.clones)}
    with TemporaryDirectory() as scratch:
        asyncio.run(main(paths, flags.data, Path(scratch)))
