"""The `aptl-mcp tools` command."""

import click

from .options import env_file_option, json_option
from .output import say, say_json


@click.command(epilog="Example: aptl-mcp tools wazuh")
@click.argument("target")
@env_file_option
@json_option
def tools(target: str, env_file: str | None, as_json: bool) -> None:
    """Show a server's tools, and their size in an agent's context.

    A tool's size is the characters in its name, description and arguments. No connection is made.
    """
    import asyncio

    from ..config.loading import load_config
    from .inventory import describe_tools, listing_of

    listing = asyncio.run(listing_of(load_config(target, env_file=env_file)))
    if as_json:
        say_json(listing)
    else:
        say(describe_tools(listing))
