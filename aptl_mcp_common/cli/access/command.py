"""The flags and help of `aptl-mcp access` and its subcommands."""

from pathlib import Path

import click

from ..options import access_file_option, json_option
from ..output import say, say_json


@click.group(epilog="Example: aptl-mcp access add blue-1 --server wazuh --access-file access.json")
def access() -> None:
    """Manage who may call an HTTP server, and which tools.

    A running server applies each change at once.
    """


@access.command(epilog="Example: aptl-mcp access add red-1 --server red --access-file access.json")
@click.argument("name")
@access_file_option(required=True)
@click.option(
    "--server",
    "servers",
    multiple=True,
    required=True,
    metavar="NAME",
    help="A shipped server's name, a config's path or server.name, or '*'. Repeatable.",
)
@click.option(
    "--tool",
    "tools",
    multiple=True,
    metavar="PATTERN",
    help="Allow only tools that match, such as 'query_*'. Repeatable.",
)
@click.option("--read-only", is_flag=True, help="Allow only the tools that read.")
def add(
    name: str, access_file: Path, servers: tuple[str, ...], tools: tuple[str, ...], read_only: bool
) -> None:
    """Add a caller, and print its token. The file stores only the token's hash."""
    from ...access.file import add_caller
    from .rights import server_names, split_at_commas

    say(add_caller(access_file, name, server_names(servers), split_at_commas(tools), read_only))
    say(f"That is the token of {name}. It cannot be shown again.", err=True)


@access.command(epilog="Example: aptl-mcp access revoke red-1 --access-file access.json")
@click.argument("name")
@access_file_option(required=True)
def revoke(name: str, access_file: Path) -> None:
    """Remove a caller. Running servers end its calls and close its shells."""
    from ...access.file import revoke_caller

    revoke_caller(access_file, name)
    say(f"{name} is revoked.")


@access.command("list", epilog="Example: aptl-mcp access list --access-file access.json")
@access_file_option(required=True)
@json_option
def list_callers(access_file: Path, as_json: bool) -> None:
    """Check the file, and show each caller's rights."""
    from ...access.file import read_grants
    from .rights import describe_grants, warn_of_typos

    grants = read_grants(access_file)
    warn_of_typos(server for grant in grants.values() for server in grant.servers)
    if as_json:
        say_json({name: grant.model_dump(exclude={"token_sha256"}) for name, grant in grants.items()})
    else:
        say(describe_grants(grants))
