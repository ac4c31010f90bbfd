"""The flags and help of `aptl-mcp call`."""

import json
import sys

import click

from .options import env_file_option
from .output import say, say_json


@click.command(epilog='Example: aptl-mcp call red run_command command="uname -a"')
@click.argument("target")
@click.argument("tool")
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1)
@env_file_option
@click.option("--json", "as_json", is_flag=True, help="Print the reply on one line, as an agent gets it.")
def call(target: str, tool: str, pairs: tuple[str, ...], env_file: str | None, as_json: bool) -> None:
    """Call one tool, by the same path as an agent's call.

    TOOL may be given without its prefix. Each VALUE is read as the type that the tool declares;
    write a list or an object as JSON. A session that the call opens is closed when it returns.
    """
    import asyncio

    from ..lab import current_lab
    from ..serving.mcp import client

    arguments = client.arguments_from(pairs)
    try:
        answer = asyncio.run(client.call(current_lab().runtime(target, env_file=env_file), tool, arguments))
    except asyncio.CancelledError:
        raise click.Abort from None
    if as_json:
        say(answer.text)
    else:
        say_json(json.loads(answer.text))
    sys.exit(0 if answer.success else 1)
