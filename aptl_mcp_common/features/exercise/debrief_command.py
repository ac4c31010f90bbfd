"""`aptl-mcp debrief`: shows what red did in an exercise, and what was detected."""

from collections.abc import Iterable
from pathlib import Path

import click

from aptl_mcp_common.cli.options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    env_file_option,
    json_option,
    refuse_together,
)
from aptl_mcp_common.cli.output import say

from .flags import alerts_option

_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(epilog="Example: aptl-mcp debrief week-3.json --siem wazuh --html week-3.html")
@click.argument("exercise_file", metavar="EXERCISE", type=EXISTING_FILE)
@click.option(
    "--siem",
    "siems",
    multiple=True,
    metavar="TARGET",
    help="Read alerts from the indexer that this server searches, such as wazuh, or from the source in its "
    "alerts block. Repeatable.",
)
@alerts_option
@click.option(
    "--record", type=EXISTING_FOLDER, help="Read the record from this folder instead of the state folder."
)
@click.option(
    "--compare",
    metavar="EARLIER.json",
    type=EXISTING_FILE,
    help="Show which gaps were closed since a debrief that was saved with --json.",
)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each action, for a spreadsheet.")
@click.option("--html", type=_OUTPUT_FILE, help="Write the whole debrief as one offline page.")
@click.option("--navigator", type=_OUTPUT_FILE, help="Write a layer for the ATT&CK Navigator.")
@click.option("--attire", type=_OUTPUT_FILE, help="Write red's actions as ATTiRe, for VECTR.")
@env_file_option
def debrief(
    exercise_file: Path,
    siems: tuple[str, ...],
    alert_files: tuple[Path, ...],
    record: Path | None,
    compare: Path | None,
    as_json: bool,
    as_csv: bool,
    html: Path | None,
    navigator: Path | None,
    attire: Path | None,
    env_file: str | None,
) -> None:
    """Show what red did, what was detected, and how fast.

    Each command in the record is matched with the alerts of --siem and --alerts.
    """
    from aptl_mcp_common.lab import current_lab
    from aptl_mcp_common.record.files import record_folder

    from . import reports
    from .debrief.build import build_report
    from .debrief.compare import load_earlier_report
    from .file import load_exercise
    from .sensors.sources import config_source, file_source

    refuse_together(csv=as_csv, json=as_json)
    if not (siems or alert_files):
        raise click.UsageError("Say where the alerts are, with --siem TARGET or --alerts FILE.")
    _check_outputs(
        filter(None, [html, navigator, attire]), filter(None, [exercise_file, compare, *alert_files])
    )
    exercise = load_exercise(exercise_file)
    sources = [config_source(current_lab().read_config(one, env_file).load()) for one in dict.fromkeys(siems)]
    sources += map(file_source, {path.resolve(): path for path in alert_files}.values())
    earlier = load_earlier_report(compare) if compare else None

    report = build_report(exercise, record or record_folder(), sources, earlier=earlier)
    for warning in report.warnings:
        say(f"Warning: {' '.join(warning.split())}", err=True)
    files = [(html, reports.as_html), (navigator, reports.as_navigator_layer), (attire, reports.as_attire)]
    try:
        for path, render in files:
            if path:
                reports.save(path, render(report))
                say(f"Wrote {path}.", err=True)
    finally:  # after the files, which a pager would otherwise hold up
        say((reports.as_json if as_json else reports.as_csv if as_csv else reports.as_summary)(report))


def _check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse a wrong path now, before the alerts are read."""
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in taken:
            raise click.UsageError(f"{path} is given twice. Writing it would overwrite what it holds.")
        if not path.resolve().parent.is_dir():
            raise click.UsageError(f"Cannot write {path}: there is no folder {path.parent}.")
        taken.add(path.resolve())
