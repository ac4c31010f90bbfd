"""The command `exercise`, which creates, starts, stops and packs an exercise."""

from pathlib import Path
from typing import Any

import click

from aptl_mcp_common.cli.options import EXISTING_FILE, EXISTING_FOLDER, split_at_commas
from aptl_mcp_common.cli.output import say

from .lab_flags import LabFlags, lab_options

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
    """Create, start, stop and pack an exercise.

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
@click.option("--again", is_flag=True, help="Start another round of an exercise that has been run.")
def start(file: Path, join: bool, again: bool) -> None:
    """Start the exercise now, and write APTL's trace context for it.

    A trace context that is running is never overwritten.
    """
    from aptl_mcp_common.record.trace_context import given_trace_id, trace_context_path

    from .lifecycle import start_exercise

    started = start_exercise(file, again=again, join=join)
    say(f"{started.name} started at {started.start:%Y-%m-%dT%H:%M:%SZ}.")
    if kept := len(started.rounds):
        say(f"This is round {kept + 1}. Round {kept} is kept, for debrief --round {kept}.")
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


@exercise.command(epilog="Example: aptl-mcp exercise pack week-3.json --siem wazuh --output week-3.zip")
@click.argument("file", metavar="EXERCISE", type=EXISTING_FILE)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The pack to write. By default week-3.zip for week-3.json, and then week-3-round-2.zip.",
)
@lab_options
@click.option("--recordings", is_flag=True, help="Include the sessions' recordings, which are not redacted.")
def pack(file: Path, output: Path | None, recordings: bool, **flags: Any) -> None:
    """Put the exercise, its calls and its alerts into one file, to debrief it with no lab."""
    from aptl_mcp_common.text.wording import counted

    from .packs.opening import is_pack
    from .packs.packing import make_pack

    if is_pack(file):
        raise click.UsageError(f"{file} is a pack already. Give the exercise file.")
    material = LabFlags.of(flags).material(file)
    output = output or file.with_name(f"{file.stem}{f'-round-{material.round}' * (material.round > 1)}.zip")
    if output.exists() and not (output.is_file() and is_pack(output)):
        raise click.UsageError(f"{output} is not a pack. Writing it would overwrite what it holds.")
    packed = make_pack(material, output, with_recordings=recordings)
    for warning in packed.warnings:
        say(f"Warning: {' '.join(warning.split())}", err=True)
    report = packed.report
    counts = {
        "action": len(report.actions),
        "finding": len(report.findings),
        "event": sum(source.events for source in report.sources),
    } | ({"recording": packed.recordings} if recordings else {})
    say(f"Wrote {output}, with {', '.join(counted(count, noun) for noun, count in counts.items())}.")
    say(f"Its SHA-256 is {packed.sha256}. Note that, to show later that the pack is unchanged.")
