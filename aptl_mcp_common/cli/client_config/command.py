"""Defines the `aptl-mcp client-config` command and its options."""

import click

from ..options import demo_option, env_file_option, no_target
from ..output import say

CLIENTS = ("claude-desktop", "claude-code", "cursor", "vscode", "codex")


@click.command(epilog="Example: aptl-mcp client-config red wazuh --client claude-code --env-file lab.env")
@click.argument("targets", metavar="TARGET...", nargs=-1)
@click.option("--client", required=True, type=click.Choice(CLIENTS), help="The MCP client to print it for.")
@env_file_option
@demo_option
def client_config(targets: tuple[str, ...], client: str, env_file: str | None, demo: bool) -> None:
    """Print the config entry that makes an MCP client start these servers.

    The entry contains no secrets, and its paths are absolute. Notes go to stderr.
    """
    if not (targets or demo):
        raise no_target()
    from . import entries

    text, notes = entries.build_entry(targets, client, env_file=env_file, demo=demo)
    say(text)
    say("\n".join(notes), err=True)
