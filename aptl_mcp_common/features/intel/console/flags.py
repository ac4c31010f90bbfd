"""The flag that chooses the store of `aptl-mcp console`."""

from typing import TYPE_CHECKING, Any

import click

from aptl_mcp_common.cli.options import EXISTING_FILE, extend_command

if TYPE_CHECKING:
    from aptl_mcp_common.config.models import Config

_store_option = click.option(
    "--store", type=EXISTING_FILE, help="The knowledge store. By default, that of the knowledge server."
)


def add_flags(name: str, command: click.Command) -> None:
    """Give `console` the flag `--store`."""
    if name == "console":
        extend_command(command, [_store_option], _show_store, before="port")


def _show_store(flags: dict[str, Any]) -> None:
    from aptl_mcp_common.config.loading import load_config

    store = flags.pop("store")

    def add_store(configs: list["Config"]) -> None:
        if not any("knowledge" in config.blocks for config in configs):
            own = {"server": {"name": "store", "toolPrefix": "store"}, "knowledge": {"store": str(store)}}
            configs.append(load_config(own if store else "knowledge", env_file=flags["env_file"]))
        elif store:
            raise click.UsageError("A TARGET names a knowledge store already. Leave out --store.")

    flags["add_configs"] = [*flags.get("add_configs", ()), add_store]
