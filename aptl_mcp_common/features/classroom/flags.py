"""The flag that the console adds to `serve`."""

from functools import partial
from typing import Any

import click

from aptl_mcp_common.cli.options import extend_command, require_http_for

_console_option = click.option(
    "--console", is_flag=True, help="Also serve the instructor's console, at /console."
)


def add_flags(name: str, command: click.Command) -> None:
    """Give `serve` the flag `--console`."""
    if name == "serve":
        extend_command(command, [_console_option], _serve_console, before="max_calls")


def _serve_console(flags: dict[str, Any]) -> None:
    options = flags.pop("console_options", {})
    if not flags.pop("console"):
        return
    if flags["address"] is None:
        require_http_for(["console"])
    if not flags["access_file"]:
        raise click.UsageError(
            "--console needs --access-file, with a caller that was added with --instructor."
        )
    from .console.front_end import ConsoleFrontEnd
    from .console.state import ConsoleSettings

    console = partial(ConsoleFrontEnd, settings=ConsoleSettings(options=options))
    flags["front_ends"] = [*flags.get("front_ends", ()), console]
