"""The `aptl-mcp tools` command."""

import click

from .options import env_file_option, json_option, read_only_option, targets_argument, tool_option
from .output import say, say_json


@click.command(epilog="Example: aptl-mcp tools wazuh knowledge --tool 'search_*' --tool 'wazuh_*'")
@targets_argument
@env_file_option
@read_only_option
@tool_option
@json_option
def tools(
    targets: tuple[str, ...], env_file: str | None, read_only: bool, only_tools: list[str], as_json: bool
) -> None:
    """Show the tools that `serve` would offer, and their size in an agent's context.

    A tool's size is the characters in its name, description and arguments. No connection is made.
    """
    import asyncio

    from ..runtime import Runtime
    from ..serving.inventory import describe_tools, listing_of

    runtime = Runtime(*targets, env_file=env_file, record=False, only_tools=only_tools)
    listing = asyncio.run(listing_of(runtime, read_only=read_only))
    if as_json:
        say_json(listing)
    else:
        say(describe_tools(listing))
