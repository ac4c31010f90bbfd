"""`aptl-mcp lilrae`: puts our servers into a LilRAE project, and takes them out."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from aptl_mcp_common.cli.options import json_option
from aptl_mcp_common.cli.output import say, say_json
from aptl_mcp_common.startup import collection_paused

_project_argument = click.argument("folder", metavar="PROJECT", type=click.Path(path_type=Path))


@click.group(epilog="Example: aptl-mcp lilrae install ~/lab")
def lilrae() -> None:
    """Run these servers in LilRAE, in place of its own.

    PROJECT is the folder that `aptl lab init` made. No command needs a running lab, the network or npm.
    """


@lilrae.command(epilog="Example: aptl-mcp lilrae install ~/lab")
@_project_argument
@click.option("--force", is_flag=True, help="Install even if the release's contract differs.")
def install(folder: Path, force: bool) -> None:
    """Make all that starts one of the lab's servers get ours.

    No config, .env or .mcp.json is changed. Run it again after an upgrade of the lab, or if aptl-mcp moves.
    """
    from . import installing
    from .project import Project
    from .status import Status

    project = Project.at(folder)
    before = Status.of(project)
    if not force:
        before.require_known_contract()
    installing.install(project)
    say(f"The servers in {project.folder} are now aptl-mcp's. Restart any open MCP client.")
    say("\n".join(before.about_release()))


@lilrae.command(epilog="Example: aptl-mcp lilrae status ~/lab")
@_project_argument
@json_option
def status(folder: Path, as_json: bool) -> None:
    """Show whose servers are in place, and whether the lab's release is a tested one.

    The exit code is 1 if the contract differs, or if an installation needs repair.
    """
    from .project import Project
    from .status import Status

    found = Status.of(Project.at(folder))
    if as_json:
        say_json(asdict(found))
    else:
        say(found)
    sys.exit(1 if found.differences or found.problems else 0)


@lilrae.command(epilog="Example: aptl-mcp lilrae uninstall ~/lab")
@_project_argument
def uninstall(folder: Path) -> None:
    """Put the lab's own servers back. The record and the runs stay."""
    from . import installing
    from .project import Project

    project = Project.at(folder)
    if installing.uninstall(project):
        say(f"The lab's own files are back in {project.folder}. `aptl lab start` builds its servers.")
    else:
        say(f"aptl-mcp was not installed in {project.folder}. Nothing was changed.")


@lilrae.command(hidden=True)
@click.argument("entry_point", type=click.Path(path_type=Path))
def launch(entry_point: Path) -> None:
    """Serve in place of the lab's server at ENTRY_POINT. A launcher runs this."""
    with collection_paused():
        from .server import serve_in_place_of

    if not serve_in_place_of(entry_point):
        raise click.ClickException("Kali did not confirm the end of every channel.")
