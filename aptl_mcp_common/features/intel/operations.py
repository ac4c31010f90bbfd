"""Runs the `aptl-mcp intel` commands, and formats their output."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import shorten
from typing import Any

from aptl_mcp_common.cli.output import say
from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.config.loading import load_config
from aptl_mcp_common.errors import ConfigError, NotLoadedError, ToolError
from aptl_mcp_common.text.cleaning import clean_text
from aptl_mcp_common.text.wording import counted

from .knowledge import queries
from .knowledge.config import Knowledge
from .knowledge.importer import import_files
from .knowledge.knowledge_base import KnowledgeBase
from .knowledge.records import CATALOGUES, PUBLISHERS
from .knowledge.search import CveFilter
from .knowledge.snapshot.withholding import SnapshotRule
from .knowledge.store import Database, open_for_reading
from .knowledge.sync import Syncer
from .knowledge.writer import Progress

_MAX_NAMES_LISTED = 10


def load_block(target: str, store: str | None, env_file: str | None) -> Knowledge:
    """Load a config's `knowledge` block. `store`, if given, overrides the block's own store."""
    if not (block := load_config(target, env_file=env_file).block(Knowledge)):
        raise ConfigError(f"{target} has no knowledge block.")
    if store:
        block = Knowledge.model_construct(**{**dict(block), "store": absolute(store)})
    block.require_variables()
    return block


@contextmanager
def progress_on_stderr() -> Iterator[Progress]:
    """Yield a progress callback. It redraws one line on a terminal, or else prints every few seconds."""
    on_terminal, last = sys.stderr.isatty(), time.monotonic()

    def show(message: str) -> None:
        nonlocal last
        if on_terminal:
            with suppress(OSError):  # the import goes on if the terminal has gone
                print(f"\r{clean_text(message)[-78:]}\x1b[K", end="", file=sys.stderr, flush=True)
        elif time.monotonic() - last > 5:
            last = time.monotonic()
            say(clean_text(message), err=True)

    try:
        yield show
    finally:
        if on_terminal:
            show("")


def import_into(block: Knowledge, files: Sequence[Path], progress: Progress) -> str:
    """Import the files, and return one line of counts for each source."""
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
    """Sync the sources, and return the report lines and the failures. One failure does not stop the rest."""

    async def report_progress(message: str) -> None:
        progress(message)

    syncer, done, failures = Syncer(block.store_path, block.downloads, report_progress), [], []
    for source in (name for name in (*CATALOGUES, "cve") if not sources or name in sources):
        try:
            if source in CATALOGUES:
                saved = await syncer.catalogue(source)
                done.append(f"{source}: {saved.read[source]:,} read, {saved.changed[source]:,} changed")
                continue
            cves = await syncer.cves("deltaLog.json", limit)
            done.append(f"cve: {cves.fetched:,} read, {cves.changed:,} changed, {cves.remaining:,} left")
            failures += cves.failures
        except ToolError as error:
            failures.append(str(error))
    return done, failures


async def search(block: Knowledge, query: str, source: str | None, limit: int) -> dict[str, Any]:
    """Search both the CVEs and the other catalogues, skipping whichever of the two was never loaded."""

    def run_searches(db: Database) -> dict[str, Any]:
        searches: dict[str, Any] = {}
        if source in (None, "cve", "kev"):
            filters = CveFilter(kev=source == "kev" or None)
            searches["cves"] = lambda: queries.search_cves(db, query, limit, filters)
        if source not in ("cve", "kev"):
            entry_source = next((known for known in queries.ENTRY_SOURCES if known == source), None)
            searches["knowledge"] = lambda: queries.search_knowledge(db, query, limit, entry_source)
        found, not_loaded = {}, []
        for kind, run in searches.items():
            try:
                found[kind] = run()
            except NotLoadedError as error:
                not_loaded.append(error)
        if not found:
            raise not_loaded[0] if source else NotLoadedError("The store is empty.")
        return found

    base = KnowledgeBase(block)
    try:
        return await base.run_query(run_searches)
    finally:
        await base.close()


def describe_results(found: Mapping[str, Any]) -> str:
    """Format the result of `search` for a terminal."""
    lines, notices = [], {}
    for reply in found.values():
        for result in reply.get("retired", []):
            instead = f"; see {', '.join(result['replaced_by'])}" if result["replaced_by"] else ""
            notices[result["id"]] = f"{result['id']} is {result['state']}{instead}."
        for result in reply["results"]:
            title = result.get("title") or (result.get("name") if result.get("source") != "asvs" else "")
            text = shorten(title or result["description"], 86, placeholder=" …")
            lines.append(f"{result.get('cve_id') or result['id']:21} {text}")
        lines += [reply["note"]] if "note" in reply else []
    return "\n".join([*notices.values(), *lines]) or "Nothing matches."


def status(block: Knowledge) -> dict[str, Any]:
    """Return the status of the whole store, unfiltered, and which CVEs the snapshot withholds from it."""
    with open_for_reading(block.store_path) as db:
        found = {"store": str(block.store_path), **queries.index_status(db)}
        if block.snapshot:
            found["snapshot"] = _snapshot_report(db, SnapshotRule(block.snapshot))
    if found["last_refresh_success"] is None:
        found["warning"] = f"The store is empty. {KnowledgeBase(block).how_to_fill}"
    return found


def _snapshot_report(db: Database, rule: SnapshotRule) -> dict[str, list[str]]:
    """List the product's withheld and shown CVEs, and similar names that were treated as other products."""
    withheld: list[str] = []
    shown: list[str] = []
    similar: Counter[str] = Counter()
    for cve_id, records in rule.candidates(db):
        if rule.concerns(records):
            (withheld if rule.withholds(records) else shown).append(cve_id)
        else:
            similar.update(rule.similar_names(records))
    return {
        "withheld": sorted(withheld),
        "shown": sorted(shown),
        "similar": [name for name, _ in similar.most_common()],
    }


def describe_status(found: Mapping[str, Any]) -> str:
    """Format the result of `status` for a terminal."""
    if "warning" in found:
        return str(found["warning"])
    lines = [found["store"], f"{'SOURCE':8}{'RECORDS':>8}  {'VERSION':12}{'NEWEST':12}REFRESHED"]
    for source in PUBLISHERS:
        counts = found["sources"][source]
        refreshed = counts.get("last_refresh_success") or "never"
        refreshed += " (the last attempt failed)" if counts.get("refresh_status") == "failed" else ""
        version, newest = counts.get("version", "-"), (counts["newest_update"] or "-")[:10]
        lines.append(f"{source:8}{counts['records']:8,}  {version:12}{newest:12}{refreshed}")
    if snapshot := found.get("snapshot"):
        withheld, shown, similar = snapshot["withheld"], snapshot["shown"], snapshot["similar"]
        lines.append(f"The snapshot withholds {counted(len(withheld), 'CVE')}{_list_suffix(withheld)}")
        lines.append(f"It shows {counted(len(shown), 'CVE')} of the product{_list_suffix(shown)}")
        lines += [f"Similar names, treated as other products{_list_suffix(similar)}"] if similar else []
    return "\n".join(lines)


def _list_suffix(names: Sequence[str]) -> str:
    """Return the end of a sentence: a colon and the first few names, or a full stop if there are none."""
    rest = f", and {len(names) - _MAX_NAMES_LISTED:,} more" if len(names) > _MAX_NAMES_LISTED else ""
    return f": {', '.join(names[:_MAX_NAMES_LISTED])}{rest}" if names else "."
