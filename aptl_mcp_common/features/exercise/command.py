"""The commands `exercise`, which creates, starts and stops an exercise, and `debrief`."""

from pathlib import Path
from typing import Any

import click

from aptl_mcp_common.cli.options import (
    EXISTING_FILE,
    EXISTING_FOLDER,
    env_file_option,
    split_at_commas,
)
from aptl_mcp_common.cli.output import say

from .outputs import Outputs, output_options
from .roster import access_option, read_roster
from .sensors.flags import NamedSources, source_options

_file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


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
@source_options
@click.option(
    "--record", type=EXISTING_FOLDER, help="Read the record from this folder instead of the state folder."
)
@click.option(
    "--compare",
    metavar="EARLIER.json",
    type=EXISTING_FILE,
    help="Show which gaps were closed since a debrief that was saved with --json.",
)
@access_option
@output_options
@env_file_option
def debrief(
    exercise_file: Path, record: Path | None, compare: Path | None, access_file: Path | None, **flags: Any
) -> None:
    """Show what red did, what was detected, and how fast.

    Each command in the record is matched with the alerts of --siem and --alerts.
    """
    from aptl_mcp_common.record.files import record_folder

    from .debrief.build import build_report
    from .debrief.compare import load_earlier_report
    from .file import load_exercise

    named, outputs = NamedSources.of(flags), Outputs.of(flags)
    named.require_one()
    outputs.check(filter(None, [exercise_file, compare, access_file, *named.files]))
    exercise, sources = load_exercise(exercise_file), named.load()
    earlier = load_earlier_report(compare) if compare else None
    roster = read_roster(access_file)
    outputs.write(build_report(exercise, record or record_folder(), sources, earlier=earlier, roster=roster))
