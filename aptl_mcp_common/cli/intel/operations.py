"""What `aptl-mcp intel` does, and how it words the outcome."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

from ...config.files import absolute
from ...config.knowledge import Knowledge
from ...config.loading import load_config
from ...errors import ConfigError, NotLoadedError, ToolError
from ...knowledge import answers
from ...knowledge.importing import import_files
from ...knowledge.knowledge import KnowledgeBase
from ...knowledge.records import CATALOGUES, PUBLISHERS, tidy
from ...knowledge.search import CveFilter
from ...knowledge.snapshot.withholding import Rule
from ...knowledge.store import Database, reading
from ...knowledge.syncing import Syncer
from ...knowledge.writing import Progress
from ..check.findings import counted

_LISTED = 10


def block_of(target: str, store: str | None, env_file: str | None) -> Knowledge:
    if not (block := load_config(target, env_file=env_file).knowledge):
        raise ConfigError(f"{target} has no knowledge block.")
    if store:
        block = Knowledge.model_construct(**{**dict(block), "store": absolute(store)})
    block.require_variables()
    return block


@contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    """One line that changes on a terminal, and a line every few seconds in a log."""
    on_terminal, last = sys.stderr.isatty(), time.monotonic()

    def show(message: str) -> None:
        nonlocal last
        if on_terminal:
            print(f"\r{tidy(message)[-78:]}\x1b[K", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - last > 5:
            last = time.monotonic()
            print(tidy(message), file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if on_terminal:
            show("")


def import_into(block: Knowledge, files: Sequence[Path], progress: Progress) -> str:
    try:
        outcome = import_files(block.store_path, files, progress)
    except ToolError as error:
        raise ToolError(f"{error} Nothing was imported.") from None
    return "\n".join(
        f"{source}: {read:,} read, {outcome.changed[source]:,} changed"
        for source, read in outcome.read.items()
    )


async def sync(
    block: Knowledge, sources: Sequence[str], limit: int | None, progress: Progress
) -> tuple[list[str], list[str]]:
    """What was done, and what failed. One source's failure does not stop the next."""

    async def tell(message: str) -> None:
        progress(message)

    syncer, done, failures = Syncer(block.store_path, block.downloads, tell), [], []
    for source in (one for one in (*CATALOGUES, "cve") if not sources or one in sources):
        try:
            if source in CATALOGUES:
                saved = await syncer.catalogue(source)
                done.append(f"{source}: {saved.read[source]:,} read, {saved.changed[source]:,} changed")
                continue
            cves = await syncer.cves("deltaLog.json", limit)
            done.append(f"cve: {cves.fetched:,} read, {cves.changed:,} changed, {cves.waiting:,} left")
            failures += cves.failures
        except ToolError as error:
            failures.append(str(error))
    return done, failures


async def search(block: Knowledge, query: str, source: str | None, limit: int) -> dict[str, Any]:
    def both(db: Database) -> dict[str, Any]:
        searches: dict[str, Any] = {}
        if source in (None, "cve", "kev"):
            only = CveFilter(kev=source == "kev" or None)
            searches["cves"] = lambda: answers.search_cves(db, query, limit, only)
        if source not in ("cve", "kev"):
            one = next((known for known in answers.KNOWLEDGE if known == source), None)
            searches["knowledge"] = lambda: answers.search_knowledge(db, query, limit, one)
        found, lacks = {}, []
        for kind, run in searches.items():
            try:
                found[kind] = run()
            except NotLoadedError as error:
                lacks.append(error)
        if not found:
            raise lacks[0] if source else NotLoadedError("The store is empty.")
        return found

    base = KnowledgeBase(block)
    try:
        return await base.ask(both)
    finally:
        await base.close()


def describe_results(found: Mapping[str, Any]) -> str:
    lines, notices = [], {}
    for reply in found.values():
        for one in reply.get("retired", []):
            instead = f"; see {', '.join(one['replaced_by'])}" if one["replaced_by"] else ""
            notices[one["id"]] = f"{one['id']} is {one['state']}{instead}."
        for one in reply["results"]:
            title = one.get("title") or (one.get("name") if one.get("source") != "asvs" else "")
            text = shorten(title or one["description"], 86, placeholder=" …")
            lines.append(f"{one.get('cve_id') or one['id']:21} {text}")
        lines += [reply["note"]] if "note" in reply else []
    return "\n".join([*notices.values(), *lines]) or "Nothing matches."


def status(block: Knowledge) -> dict[str, Any]:
    """The operator's view: the whole store, and what the snapshot makes of it."""
    with reading(block.store_path) as db:
        found = {"store": str(block.store_path), **answers.index_status(db)}
        if block.snapshot:
            found["snapshot"] = _verdicts(db, Rule(block.snapshot))
    if found["last_refresh_success"] is None:
        found["warning"] = f"The store is empty. {KnowledgeBase(block).how_to_fill}"
    return found


def _verdicts(db: Database, rule: Rule) -> dict[str, list[str]]:
    withheld: list[str] = []
    shown: list[str] = []
    similar: Counter[str] = Counter()
    for cve_id, records in rule.candidates(db):
        if rule.concerns(records):
            (withheld if rule.withholds(records) else shown).append(cve_id)
            continue
        entries = (
            one for record in records.values() for one in record.details.get("affected", [record.details])
        )
        names = {entry.get(key, "") for entry in entries for key in ("product", "package")}
        similar.update(sorted(filter(rule.product.resembles, names)))
    return {
        "withheld": sorted(withheld),
        "shown": sorted(shown),
        "similar": [name for name, _ in similar.most_common()],
    }


def describe_status(found: Mapping[str, Any]) -> str:
    if "warning" in found:
        return str(found["warning"])
    lines = [found["store"], f"{'SOURCE':8}{'RECORDS':>8}  {'VERSION':12}{'NEWEST':12}REFRESHED"]
    for source in PUBLISHERS:
        one = found["sources"][source]
        refreshed = one.get("last_refresh_success") or "never"
        refreshed += " (the last attempt failed)" if one.get("refresh_status") == "failed" else ""
        version, newest = one.get("version", "-"), (one["newest_update"] or "-")[:10]
        lines.append(f"{source:8}{one['records']:8,}  {version:12}{newest:12}{refreshed}")
    if snapshot := found.get("snapshot"):
        withheld, shown, similar = snapshot["withheld"], snapshot["shown"], snapshot["similar"]
        lines.append(f"The snapshot withholds {counted(len(withheld), 'CVE')}{_some(withheld)}")
        lines.append(f"It shows {counted(len(shown), 'CVE')} of the product{_some(shown)}")
        lines += [f"Similar names, taken for other products{_some(similar)}"] if similar else []
    return "\n".join(lines)


def _some(names: Sequence[str]) -> str:
    rest = f", and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return f": {', '.join(names[:_LISTED])}{rest}" if names else "."
