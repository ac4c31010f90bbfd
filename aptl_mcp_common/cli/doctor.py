"""The options and help text of `aptl-mcp doctor`."""

import sys
from pathlib import Path

import click
from click.core import ParameterSource

from .options import access_file_option, env_file_option, json_option
from .output import say, say_json


@click.command(epilog="Example: aptl-mcp doctor red wazuh --env-file lab.env")
@click.argument("targets", metavar="TARGET...", nargs=-1)
@env_file_option
@access_file_option(required=False)
@json_option
def doctor(targets: tuple[str, ...], env_file: str | None, access_file: Path | None, as_json: bool) -> None:
    """Connect to each target, and show which step fails.

    The steps are name, port, host key or certificate, login and shell. Nothing is changed on a
    target, and a failure names the config key to look at. With an access file, each caller's
    own target is checked too, and TARGET defaults to the callers' servers.
    """
    import asyncio

    from ..config.variables import command_variables
    from ..doctor import checks_of, run_checks

    checks = checks_of(command_variables(env_file))
    source = click.get_current_context().get_parameter_source("access_file")
    # The variable may be set for a class whose roster is still to be imported.
    if access_file and (access_file.exists() or source is ParameterSource.COMMANDLINE):
        from .doctor_class import check_class, describe

        reports = asyncio.run(check_class(targets, env_file, checks, access_file))
        text = describe(reports)
    else:
        reports = asyncio.run(run_checks(targets, env_file, checks))
        text = "\n\n".join(map(str, reports))
    if not (targets or reports):
        raise click.UsageError("Missing argument 'TARGET...'.")
    if as_json:
        say_json([report.as_json() for report in reports])
    else:
        say(text)
    sys.exit(0 if all(report.ok for report in reports) else 1)
