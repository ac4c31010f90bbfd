"""The commands `exercise`, which creates, starts and stops an exercise, and `debrief`."""

from collections.abc import Iterable
from pathlib import Path

import click

from aptl_mcp_common.cli.options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    env_file_option,
    json_option,
    refuse_together,
    split_at_commas,
)
from aptl_mcp_common.cli.output import say

from .flags import alerts_option

_file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))

_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _parse_hosts(
    context: click.Context, option: click.Parameter, typed: tuple[str, ...]
) -> dict[str, list[str]]:
    hosts: dict[str, list[str]] = {}
    for entry in typed:
        name, _, addresses = entry.partition("=")
        if not addresses.strip():
            raise click.BadParameter(f"{entry} should be NAME=ADDRESS, such as web1=192.0.2.20.")
        hosts.setdefault(name.strip(), []).extend(addresses.split(","))
    return hosts


@click.group(epilog="Example: aptl-mcp exercise new week-3.json --red-address 192.0.2.10")
def exercise() -> None:
    """Create, start and stop an exercise.

    Serve it with `serve --exercise FILE`, and see its result with `debrief FILE`.
    """


@exercise.command(
    epilog="Example: aptl-mcp exercise new week-3.json --red-address 192.0.2.10 --host web1=192.0.2.20"
)
@_file_argument
@click.option("--name", help="The exercise's name. By default, the file's name without its ending.")
@click.option(
    "--red",
    multiple=True,
    default=["red-*"],
    show_default=True,
    metavar="PATTERN",
    help="The callers of the red team. Repeatable.",
)
@click.option(
    "--blue",
    multiple=True,
    default=["blue-*"],
    show_default=True,
    metavar="PATTERN",
    help="The callers of the blue team. Repeatable.",
)
@click.option(
    "--red-address",
    multiple=True,
    metavar="IP",
    help="An address from which the sensors see red's traffic. Repeatable.",
)
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="NAME=ADDRESS",
    callback=_parse_hosts,
    help="A host of the lab, and its address. Repeatable.",
)
def new(
    file: Path,
    name: str | None,
    red: tuple[str, ...],
    blue: tuple[str, ...],
    red_address: tuple[str, ...],
    hosts: dict[str, list[str]],
) -> None:
    """Write a new exercise file."""
    from .lifecycle import create_exercise

    document = {
        "name": name or file.stem,
        "red": {"callers": split_at_commas(red), "addresses": split_at_commas(red_address), "briefing": ""},
        "blue": {"callers": split_at_commas(blue), "briefing": ""},
        "hosts": hosts,
    }
    create_exercise(file, document)
    say(f"Wrote {file}. Add the teams' briefings to it, and then run: aptl-mcp exercise start {file}")
    if not red_address:
        say("Also fill in red.addresses. Without them, the debrief can match fewer alerts.", err=True)


@exercise.command(epilog="Example: aptl-mcp exercise start week-3.json")
@_file_argument
@click.option("--join", is_flag=True, help="Share the trace context that is running, such as APTL's.")
@click.option("--again", is_flag=True, help="Start an exercise that has been run, and replace its times.")
def start(file: Path, join: bool, again: bool) -> None:
    """Start the exercise now, and write APTL's trace context for it.

    A trace context that is running is never overwritten.
    """
    from aptl_mcp_common.record.trace_context import given_trace_id, trace_context_path

    from .lifecycle import start_exercise

    started = start_exercise(file, again=again, join=join)
    say(f"{started.name} started at {started.start:%Y-%m-%dT%H:%M:%SZ}.")
    place = "" if given_trace_id() else f", in {trace_context_path().absolute()}"
    say(f"Its trace id is {started.trace_id}{place}.")


@exercise.command(epilog="Example: aptl-mcp exercise stop week-3.json")
@_file_argument
@click.option(
    "--record", type=EXISTING_FOLDER, help="The folder of the record, if it is not the state folder's."
)
def stop(file: Path, record: Path | None) -> None:
    """Stop the exercise now, and store the heads of the record's chains.

    With the heads, `audit --verify` also shows a record whose end was cut off.
    """
    from aptl_mcp_common.record.files import record_folder
    from aptl_mcp_common.record.trace_context import given_trace_id, trace_context_path

    from .lifecycle import remove_trace_context, stop_exercise

    folder = record or record_folder()
    stopped = stop_exercise(file, folder)
    was_removed = remove_trace_context(stopped)
    say(f"{stopped.name} ended at {stopped.end:%Y-%m-%dT%H:%M:%SZ}.")
    say(f"The heads of the record in {folder} are stored. Keep {file} out of the teams' reach.")
    path = trace_context_path().absolute()
    if stopped.trace_id and not (was_removed or given_trace_id()):
        state = "was not written by this exercise, so it stays" if path.exists() else "is not there to remove"
        say(f"The trace context {path} {state}.", err=True)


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
