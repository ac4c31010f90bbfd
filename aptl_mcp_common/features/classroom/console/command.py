"""`aptl-mcp console`: serves the console's pages that need no live lab."""

from pathlib import Path

import click

from aptl_mcp_common.cli.options import EXISTING_FILE, alerts_option, env_file_option


@click.command(epilog="Example: aptl-mcp console wazuh --exercise week-3.json")
@click.argument("targets", metavar="[TARGET]...", nargs=-1)
@click.option(
    "--state",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Read the record and the recordings from this state folder instead of your own. It is not changed.",
)
@click.option(
    "--store", type=EXISTING_FILE, help="The knowledge store. By default, that of the knowledge server."
)
@click.option("--exercise", type=EXISTING_FILE, help="Show the debrief of this exercise file.")
@alerts_option
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=0, help="Listen here. By default, on a free port."
)
@env_file_option
def console(
    targets: tuple[str, ...],
    state: Path | None,
    store: Path | None,
    exercise: Path | None,
    alert_files: tuple[Path, ...],
    port: int,
    env_file: str | None,
) -> None:
    """Open the timeline, replays, debrief and knowledge in a browser.

    It listens on loopback, and prints a link that logs in once. A TARGET is a server whose SIEM the
    debrief reads, or whose knowledge store and snapshot are shown.
    """
    import asyncio

    from aptl_mcp_common.config.loading import load_config
    from aptl_mcp_common.files.writing import state_folder
    from aptl_mcp_common.lab import current_lab
    from aptl_mcp_common.runtime import Runtime

    from .local import LocalConsole
    from .state import ConsoleSettings

    if state and not any((state / name).is_dir() for name in ("record", "casts")):
        raise click.UsageError(
            f"{state} has no folder named record or casts. Give the folder that holds them."
        )
    configs = [current_lab().read_config(target, env_file).load() for target in dict.fromkeys(targets)]
    if not any(config.knowledge for config in configs):
        own = {"server": {"name": "store", "toolPrefix": "store"}, "knowledge": {"store": str(store)}}
        configs.append(load_config(own if store else "knowledge", env_file=env_file))
    elif store:
        raise click.UsageError("A TARGET names a knowledge store already. Leave out --store.")
    folder = state if state and state.resolve() != state_folder().resolve() else state_folder()
    settings = ConsoleSettings(has_live_lab=False, state_folder=folder.absolute(), alert_files=alert_files)
    asyncio.run(LocalConsole(Runtime(*configs, exercise=exercise), settings, port).serve())
