"""The flags that the console adds to `serve`."""

from functools import partial
from typing import Any

import click

from aptl_mcp_common.cli.options import alerts_option, extend_command, require_http_for

_console_option = click.option(
    "--console", is_flag=True, help="Also serve the instructor's console, at /console."
)


def add_flags(name: str, command: click.Command) -> None:
    """Give `serve` the flags `--console` and `--alerts`."""
    if name == "serve":
        extend_command(command, [_console_option, alerts_option], _serve_console, before="max_calls")


def _serve_console(flags: dict[str, Any]) -> None:
    has_console, alert_files = flags.pop("console"), flags.pop("alert_files")
    if not has_console:
        if alert_files:
            raise click.UsageError("--alerts is for the console's debrief, so it needs --console.")
        return
    if flags["address"] is None:
        require_http_for(["console"])
    if not flags["access_file"]:
        raise click.UsageError(
            "--console needs --access-file, with a caller that was added with --instructor."
        )
    from .console.front_end import ConsoleFrontEnd
    from .console.state import ConsoleSettings

    console = partial(ConsoleFrontEnd, settings=ConsoleSettings(alert_files=alert_files))
    flags["front_ends"] = [*flags.get("front_ends", ()), console]
