import click

from ..options import demo_option, env_file_option, no_target
from ..output import say

CLIENTS = ("claude-desktop", "claude-code", "cursor", "vscode", "codex")


@click.command(epilog="Example: aptl-mcp client-config red wazuh --client claude-code --env-file lab.env")
@click.argument("targets", metavar="TARGET...", nargs=-1)
@click.option("--client", required=True, type=click.Choice(CLIENTS), help="Whose format to print.")
@env_file_option
@demo_option
def client_config(targets: tuple[str, ...], client: str, env_file: str | None, demo: bool) -> None:
    """Print the entry that makes a client start these servers.

    It holds no secret, and its paths are absolute. Notes go to stderr.
    """
    if not (targets or demo):
        raise no_target()
    from . import entries as clients

    text, notes = clients.client_config(targets, client, env_file=env_file, demo=demo)
    say(text)
    say("\n".join(notes), err=True)
