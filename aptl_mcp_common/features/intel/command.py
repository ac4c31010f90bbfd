"""Defines the `aptl-mcp intel` commands and their options."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from aptl_mcp_common.cli.options import env_file_option, json_option
from aptl_mcp_common.cli.output import say, say_json

_SOURCES = ["cve", "kev", "cwe", "capec", "attack", "asvs"]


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
    from . import operations

    with operations.progress_on_stderr() as progress:
        report = operations.import_into(operations.load_block(**store_options), files, progress)
    say(report)


@intel.command(epilog="Example: aptl-mcp intel sync kev cve")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1, type=click.Choice(_SOURCES, case_sensitive=False))
@click.option("--limit", type=click.IntRange(min=1), help="Fetch at most this many CVEs, the latest first.")
@_store_options
def sync(sources: tuple[str, ...], limit: int | None, **store_options: Any) -> None:
    """Download cve, kev, cwe, capec, attack and asvs, or those that you name.

    For cve, it fetches only the records that changed in about the last month and that the store lacks.
    """
    import asyncio

    from . import operations

    with operations.progress_on_stderr() as progress:
        report, failures = asyncio.run(
            operations.sync(operations.load_block(**store_options), sources, limit, progress)
        )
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

    from . import operations

    result = asyncio.run(
        operations.search(operations.load_block(**store_options), " ".join(words), source, limit)
    )
    if as_json:
        say_json(result)
    else:
        say(operations.describe_results(result))


@intel.command(epilog="Example: aptl-mcp intel status --config trial.json")
@_store_options
@json_option
def status(as_json: bool, **store_options: Any) -> None:
    """Show what the store holds, and what a snapshot withholds."""
    from . import operations

    result = operations.status(operations.load_block(**store_options))
    if as_json:
        say_json(result)
    else:
        say(operations.describe_status(result))
