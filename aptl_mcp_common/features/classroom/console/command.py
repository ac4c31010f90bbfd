"""`aptl-mcp console`, which serves the pages that need no live lab, and `serve --console`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aptl_mcp_common.cli.options import EXISTING_FOLDER, env_file_option, extend_command, require_http_for

if TYPE_CHECKING:
    from aptl_mcp_common.config.models import Config

_console_option = click.option(
    "--console", is_flag=True, help="Also serve the instructor's console, at /console."
)


@click.command(epilog="Example: aptl-mcp console wazuh --exercise week-3.json")
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@click.option(
    "--state",
    type=EXISTING_FOLDER,
    help="Read the record and the recordings from this state folder instead of your own. It is not changed.",
)
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=0, help="Listen here. By default, on a free port."
)
@env_file_option
def console(
    targets: tuple[str, ...],
    state: Path | None,
    port: int,
    env_file: str | None,
    *,  # other features give these
    opened_file: str | None = None,
    runtime_options: Mapping[str, Any] = {},
    console_options: Mapping[str, Any] = {},
    add_configs: Sequence[Callable[[list["Config"]], None]] = (),
) -> None:
    """Open the timeline, replays, debrief and knowledge in a browser.

    It listens on loopback, and prints a link that logs in once. A TARGET is a server whose SIEM the
    debrief reads, or whose knowledge store and snapshot are shown. A pack, such as week-3.zip, is opened
    with no lab.
    """
    import asyncio

    from aptl_mcp_common.files.writing import state_folder
    from aptl_mcp_common.lab import current_lab
    from aptl_mcp_common.runtime import Runtime
    from aptl_mcp_common.toolset import NamedToolset, Server

    from .front_end import LocalConsole
    from .state import ConsoleSettings

    if state and not any((state / name).is_dir() for name in ("record", "casts")):
        raise click.UsageError(
            f"{state} has no folder named record or casts. Give the folder that holds them."
        )
    configs = [current_lab().read_config(target, env_file).load() for target in dict.fromkeys(targets)]
    for add in add_configs:
        add(configs)
    runtime = Runtime(NamedToolset([], server=Server("console", "console")), *configs, **runtime_options)
    folder = state if state and state.resolve() != state_folder().resolve() else state_folder()
    settings = ConsoleSettings(
        has_live_lab=False, state_folder=folder.absolute(), opened_file=opened_file, options=console_options
    )
    asyncio.run(LocalConsole(runtime, settings, port).serve())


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
    from .front_end import ConsoleFrontEnd
    from .state import ConsoleSettings

    console = partial(ConsoleFrontEnd, settings=ConsoleSettings(options=options))
    flags["front_ends"] = [*flags.get("front_ends", ()), console]
