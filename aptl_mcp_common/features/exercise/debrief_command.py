"""The command `debrief`, for an exercise file, a pack, or the packs of a term."""

import atexit
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from aptl_mcp_common.cli.options import EXISTING_FILE
from aptl_mcp_common.cli.output import say

from .lab_flags import LabFlags, lab_options
from .outputs import Outputs, output_options

if TYPE_CHECKING:
    from .debrief.compare import EarlierReport
    from .material import Material

_OF_A_LAB = ("siems", "alert_files", "map_files", "record", "access_file")
_OF_ONE_EXERCISE = ("round", "compare", "explain", "navigator", "attire", "handouts")
_OF_A_REPORT = ("compare", "as_csv", "html", "navigator", "attire", "caller", "handouts", "grades")


def _parse_earlier(context: click.Context, option: click.Parameter, typed: str | None) -> int | Path | None:
    if typed is None:
        return None
    if typed.isdecimal() and len(typed) < 10:
        return int(typed)
    return Path(str(EXISTING_FILE.convert(typed, option, context)))


@click.command(
    epilog="\b\nExamples:\n  aptl-mcp debrief week-3.json --siem wazuh --html week-3.html\n"
    "  aptl-mcp debrief week-1.zip week-2.zip week-3.zip --grades term.csv"
)
@click.argument("files", metavar="EXERCISE...", type=EXISTING_FILE, nargs=-1, required=True)
@lab_options
@click.option(
    "--compare",
    metavar="EARLIER",
    callback=_parse_earlier,
    help="Show which gaps were closed since a round (its number), a pack, or a debrief saved with --json.",
)
@click.option(
    "--explain", metavar="CALL_ID", help="Show which events one action was given or denied, and why."
)
@output_options
def debrief(files: tuple[Path, ...], compare: int | Path | None, explain: str | None, **flags: Any) -> None:
    """Show what red did, what was detected, and how fast.

    Each command in the record is matched with the alerts of --siem and --alerts. A pack holds both itself.
    Several packs give each student's results week by week.
    """
    atexit.register(gc.freeze)  # otherwise Python searches the whole debrief for garbage as it exits
    lab, outputs = LabFlags.of(flags), Outputs.of(flags)
    outputs.check(one for one in [*files, compare, *lab.files] if isinstance(one, Path))
    if len(files) > 1:
        _debrief_term(files, outputs)
    elif explain is not None:
        _refuse(_OF_A_REPORT, "--explain shows one action, as text or with --json")
        with _opened(files[0], lab) as material:
            say(material.explain(explain, as_json=outputs.as_json))
    else:
        with _opened(files[0], lab) as material:
            report = material.report(None if compare is None else _earlier(compare, material, files[0]))
        outputs.write(report)


@contextmanager
def _opened(file: Path, lab: LabFlags) -> Iterator["Material"]:
    from .packs.opening import is_pack, open_pack

    if not is_pack(file):
        yield lab.material(file)
        return
    _refuse(_OF_A_LAB, "A pack holds its own record, alerts and students")
    with open_pack(file) as material:
        if lab.round not in (None, material.round):
            raise click.UsageError(f"{file} holds only round {material.round}.")
        yield material


def _earlier(compare: int | Path, material: "Material", file: Path) -> "EarlierReport":
    from .debrief.compare import EarlierReport, load_earlier_report
    from .file import load_exercise
    from .packs.opening import is_pack, open_pack
    from .rounds import round_of

    if isinstance(compare, Path):
        if not is_pack(compare):
            return load_earlier_report(compare)
        with open_pack(compare) as packed:
            return EarlierReport.of(packed.report())
    if material.pack:
        raise click.UsageError(f"{file} holds only round {material.round}. Give --compare the other's pack.")
    exercise = round_of(load_exercise(file), compare, material.record)
    if compare >= material.round:
        raise click.UsageError(f"--compare needs a round before round {material.round}.")
    report = replace(material, exercise=exercise, round=compare).report()
    return EarlierReport.of(replace(report, exercise=f"{report.exercise}, round {compare}"))


def _debrief_term(packs: Sequence[Path], outputs: Outputs) -> None:
    from .packs.opening import is_pack
    from .reports import save
    from .term import formats
    from .term.results import own_term, read_term

    if other := next((one for one in packs if not is_pack(one)), None):
        raise click.UsageError(
            f"{other} is not a pack, and only packs can be debriefed together. See aptl-mcp exercise pack."
        )
    _refuse(_OF_A_LAB, "A pack holds its own record, alerts and students")
    _refuse(_OF_ONE_EXERCISE, "Several packs give the results week by week")
    whole = read_term(packs)
    term = whole if outputs.caller is None else own_term(whole, outputs.caller)
    if term is not whole and any(week.warnings for week in whole.weeks):
        say("Warning: The whole debrief has warnings. Run it without --caller to see them.", err=True)
    for week in term.weeks:
        for warning in week.warnings:
            say(" ".join(f"Warning: {week.name}: {warning}".split()), err=True)
    for path, render in ((outputs.html, formats.as_html), (outputs.grades, formats.as_grades)):
        if path:
            save(path, render(term))
            say(f"Wrote {path}.", err=True)
    say(
        (formats.as_json if outputs.as_json else formats.as_csv if outputs.as_csv else formats.as_summary)(
            term
        )
    )


def _refuse(names: Sequence[str], reason: str) -> None:
    """Refuse any of these flags that was typed. One that is set by a variable is for other commands."""
    context = click.get_current_context()
    for flag in context.command.params:
        if flag.name in names and context.get_parameter_source(flag.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{reason}, so leave out {flag.opts[0]}.")
