"""The `aptl-mcp list` command."""

import click

from .options import json_option
from .output import say, say_json


@click.command("list", epilog="Example: aptl-mcp list --json")
@json_option
def list_servers(as_json: bool) -> None:
    """List the shipped servers.

    With --json, it also gives each server's variables and the path of its config.
    """
    from ..serving.inventory import describe_servers, shipped_servers

    if as_json:
        say_json(shipped_servers())
    else:
        say(describe_servers(shipped_servers()))
