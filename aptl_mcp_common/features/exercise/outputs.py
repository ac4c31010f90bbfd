"""The flags that say what `debrief` prints and writes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from aptl_mcp_common.cli.options import json_option, refuse_together
from aptl_mcp_common.cli.output import say
from aptl_mcp_common.text.wording import counted

if TYPE_CHECKING:
    from .debrief.report import Report

_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_OPTIONS = [
    json_option,
    click.option("--csv", "as_csv", is_flag=True, help="Print a row for each action, for a spreadsheet."),
    click.option("--html", type=_OUTPUT_FILE, help="Write the whole debrief as one offline page."),
    click.option("--navigator", type=_OUTPUT_FILE, help="Write a layer for the ATT&CK Navigator."),
    click.option("--attire", type=_OUTPUT_FILE, help="Write red's actions as ATTiRe, for VECTR."),
    click.option("--caller", metavar="NAME", help="Give only this student's own report, in every format."),
    click.option(
        "--handouts",
        type=click.Path(file_okay=False, writable=True, path_type=Path),
        help="Write each student's own report into this folder, as a page.",
    ),
    click.option("--grades", type=_OUTPUT_FILE, help="Write a CSV row for each student, for a gradebook."),
]


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that `Outputs` holds."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Outputs:
    """The forms in which a command line asks for a debrief."""

    as_json: bool
    as_csv: bool
    html: Path | None
    navigator: Path | None
    attire: Path | None
    caller: str | None
    handouts: Path | None
    grades: Path | None

    @classmethod
    def of(cls, flags: dict[str, Any]) -> Self:
        refuse_together(csv=flags["as_csv"], json=flags["as_json"])
        refuse_together(caller=flags["caller"], handouts=flags["handouts"])
        return cls(**{field.name: flags[field.name] for field in fields(cls)})

    def check(self, inputs: Iterable[Path]) -> None:
        """Refuse a wrong path now, before the alerts are read."""
        taken = {path.resolve() for path in inputs}
        for path in filter(None, [self.html, self.navigator, self.attire, self.grades]):
            if path.resolve() in taken:
                raise click.UsageError(f"{path} is given twice. Writing it would overwrite what it holds.")
            if not path.resolve().parent.is_dir():
                raise click.UsageError(f"Cannot write {path}: there is no folder {path.parent}.")
            taken.add(path.resolve())

    def write(self, report: "Report") -> None:
        from . import reports
        from .debrief.handouts import handout

        if self.caller is not None:
            whole, report = report, handout(report, self.caller)
            if set(whole.warnings) - set(report.warnings):
                say("Warning: The whole debrief has warnings. Run it without --caller to see them.", err=True)
        for warning in report.warnings:
            say(f"Warning: {' '.join(warning.split())}", err=True)
        files = [
            (self.html, reports.as_html),
            (self.navigator, reports.as_navigator_layer),
            (self.attire, reports.as_attire),
            (self.grades, reports.as_grades),
        ]
        printed = reports.as_json if self.as_json else reports.as_csv if self.as_csv else reports.as_summary
        try:
            for path, render in files:
                if path:
                    reports.save(path, render(report))
                    say(f"Wrote {path}.", err=True)
            if self.handouts:
                reports.save_handouts(self.handouts, report)
                say(f"Wrote {counted(len(report.students), 'handout')} into {self.handouts}.", err=True)
        finally:  # after the files, which a pager would otherwise hold up
            say(printed(report))
