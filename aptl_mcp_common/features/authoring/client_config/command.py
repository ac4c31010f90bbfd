"""Defines the `aptl-mcp client-config` command and its options."""

from collections.abc import Sequence

import click

from aptl_mcp_common.cli.options import env_file_option, no_target
from aptl_mcp_common.cli.output import say

from .formats import FORMATS


@click.command(
    epilog="\b\nExamples:\n  aptl-mcp client-config red wazuh --client claude-code --env-file lab.env\n"
    "  aptl-mcp client-config --url https://lab.example:8443/mcp --client codex"
)
@click.argument("targets", metavar="TARGET...", nargs=-1)
@click.option("--client", required=True, type=click.Choice(FORMATS), help="The MCP client to print it for.")
@click.option("--url", help="Connect to the shared lab at this URL, instead of starting servers.")
@click.option(
    "--protected-network", is_flag=True, help="State that a tunnel or the network protects an http:// --url."
)
@env_file_option
def client_config(
    targets: tuple[str, ...],
    client: str,
    url: str | None,
    protected_network: bool,
    env_file: str | None,
    labs: Sequence[str] = (),  # a feature gives the flags of `serve` that start its own lab
) -> None:
    """Print the config entry that makes an MCP client start these servers, or use a shared lab.

    The entry contains no secrets, and its paths are absolute. Notes go to stderr.
    """
    from aptl_mcp_common.lab import current_lab

    if url is not None and (targets or labs or env_file or current_lab().flags):
        raise click.UsageError("With --url, the lab decides what is served. Give only --url and --client.")
    if url is None and not (targets or labs):
        raise no_target()
    from . import entries

    if url is None:
        text, notes = entries.build_entry(targets, client, env_file=env_file, labs=labs)
    else:
        if not protected_network:
            entries.require_protected(url)
        text, notes = entries.shared_lab_entry(url, client)
    say(text)
    say("\n".join(notes), err=True)
