"""The options and help text of `aptl-mcp check`."""

import sys

import click

from aptl_mcp_common.cli.options import env_file_option, json_option, targets_argument
from aptl_mcp_common.cli.output import say, say_json


@click.command(epilog="Example: aptl-mcp check wazuh ./web.json --env-file lab.env")
@targets_argument
@env_file_option
@click.option(
    "--no-secrets", is_flag=True, help="Let variables, key and CA files and programs be absent, as in CI."
)
@json_option
def check(targets: tuple[str, ...], env_file: str | None, no_secrets: bool, as_json: bool) -> None:
    """Validate configs offline, and report every problem.

    An unset variable is a problem, and so is a missing key or CA file. With --no-secrets, these are
    listed as not checked.
    """
    from . import findings as checking

    findings = [checking.check(target, env_file, no_secrets=no_secrets) for target in targets]
    if as_json:
        say_json([one.as_json() for one in findings])
    else:
        say("\n".join(map(str, findings)))
    sys.exit(0 if all(one.ok for one in findings) else 1)
