"""The options and help text of `aptl-mcp doctor`."""

import sys

import click

from .options import env_file_option, json_option
from .output import say, say_json


@click.command(epilog="Example: aptl-mcp doctor red wazuh --env-file lab.env")
@click.argument("targets", metavar="TARGET...", nargs=-1)
@env_file_option
@json_option
def doctor(targets: tuple[str, ...], env_file: str | None, as_json: bool) -> None:
    """Connect to each target, and show which step fails.

    The steps are name, port, host key or certificate, login and shell. Nothing is changed on a
    target, and a failure names the config key to look at.
    """
    import asyncio

    from ..config.variables import command_variables
    from ..doctor import checks_of, run_checks

    checks = checks_of(command_variables(env_file))
    if not (targets or checks):
        raise click.UsageError("Missing argument 'TARGET...'.")
    reports = asyncio.run(run_checks(targets, env_file, checks))
    if as_json:
        say_json([report.as_json() for report in reports])
    else:
        say("\n\n".join(map(str, reports)))
    sys.exit(0 if all(report.ok for report in reports) else 1)
