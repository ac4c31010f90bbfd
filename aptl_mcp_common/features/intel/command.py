"""The `aptl-mcp intel` commands: their options, and what they print."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import click

from aptl_mcp_common.cli.options import env_file_option, json_option
from aptl_mcp_common.cli.output import say, say_json
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.text.cleaning import clean_text
from aptl_mcp_common.text.wording import counted

if TYPE_CHECKING:
    from .knowledge.config import Knowledge

_SOURCES = ["cve", "kev", "cwe", "capec", "attack", "asvs"]
_MAX_NAMES_LISTED = 10


def _store_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose the store: --store, --config and --env-file."""
    store = click.option("--store", metavar="PATH", help="Use this store file instead of the config's.")
    target = click.option(
        "--config",
        "target",
        metavar="TARGET",
        default="knowledge",
        help="Take the store, downloads and snapshot from this config instead of the shipped one.",
    )
    return store(target(env_file_option(command)))


@click.group(epilog="Example: aptl-mcp intel search log4j jndi")
def intel() -> None:
    """Fill and search the store of CVE, KEV, CWE, CAPEC, ATT&CK and ASVS."""


@intel.command("import", epilog="Example: aptl-mcp intel import --store lab.db cwec_latest.xml.zip cves/")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@_store_options
def import_files(files: tuple[Path, ...], **store_options: Any) -> None:
    """Import catalogues as they are published: plain, gzipped or zipped.

    CVEs may also be JSON Lines or a folder. Either every file is imported, or none is.
    """
    from .knowledge import importer

    with _progress_on_stderr() as progress:
        counts = importer.import_files(_load_block(**store_options).store_path, files, progress)
    say(str(counts))


@intel.command(epilog="Example: aptl-mcp intel sync kev cve")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=click.Choice(_SOURCES, case_sensitive=False))
@click.option("--limit", type=click.IntRange(min=1), help="Fetch at most this many CVEs, the latest first.")
@_store_options
def sync(sources: tuple[str, ...], limit: int | None, **store_options: Any) -> None:
    """Download cve, kev, cwe, capec, attack and asvs, or those that you name.

    For cve, it fetches only the records that changed in about the last month and that the store lacks.
    """
    import asyncio

    from .knowledge.sync import Syncer

    block = _load_block(**store_options)
    with _progress_on_stderr() as progress:

        async def show(message: str) -> None:
            progress(message)

        syncer = Syncer(block.store_path, block.downloads, show)
        report, failures = asyncio.run(syncer.sources(sources, limit))
    for line in report:
        say(line)
    for failure in failures:
        say(failure, err=True)
    sys.exit(1 if failures else 0)


@intel.command(epilog="Example: aptl-mcp intel search --source attack dumped lsass with procdump")
@click.argument("words", nargs=-1, required=True)
@click.option("--source", type=click.Choice(_SOURCES, case_sensitive=False), help="Search only this source.")
@click.option(
    "--limit",
    type=click.IntRange(1, 50),
    default=5,
    show_default=True,
    help="Show this many CVEs, and this many other entries.",
)
@_store_options
@json_option
def search(
    words: tuple[str, ...], source: str | None, limit: int, as_json: bool, **store_options: Any
) -> None:
    """Search by words or ids, as an agent does."""
    import asyncio

    from .knowledge.knowledge_base import query_once
    from .knowledge.queries import search_all

    result = asyncio.run(query_once(_load_block(**store_options), search_all, " ".join(words), limit, source))
    if as_json:
        say_json(result)
    else:
        say(_describe_results(result))


@intel.command(epilog="Example: aptl-mcp intel status --config trial.json")
@_store_options
@json_option
def status(as_json: bool, **store_options: Any) -> None:
    """Show what the store holds, and what a snapshot withholds."""
    from .knowledge.knowledge_base import KnowledgeBase

    result = KnowledgeBase(_load_block(**store_options)).whole_status()
    if as_json:
        say_json(result)
    else:
        say(_describe_status(result))


def _load_block(target: str, store: str | None, env_file: str | None) -> "Knowledge":
    """Load a config's `knowledge` block. `store`, if given, overrides the block's own store."""
    from aptl_mcp_common.config.files import absolute
    from aptl_mcp_common.config.loading import load_config

    from .knowledge.config import Knowledge

    if not (block := load_config(target, env_file=env_file).block(Knowledge)):
        raise ConfigError(f"{target} has no knowledge block.")
    if store:
        block = Knowledge.model_construct(**{**dict(block), "store": absolute(store)})
    block.require_variables()
    return block


@contextmanager
def _progress_on_stderr() -> Iterator[Callable[[str], None]]:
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


def _describe_results(found: Mapping[str, Any]) -> str:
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


def _describe_status(found: Mapping[str, Any]) -> str:
    """Format the result of `status` for a terminal."""
    if "warning" in found:
        return str(found["warning"])
    lines = [found["store"], f"{'SOURCE':8}{'RECORDS':>8}  {'VERSION':12}{'NEWEST':12}REFRESHED"]
    for source, counts in found["sources"].items():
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
