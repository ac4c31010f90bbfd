"""A command, which lists the handouts of a config."""

import click

from aptl_mcp_common import ConfigError, load_config

from .handouts import Handouts


@click.command()
@click.argument("target")
def handouts(target: str) -> None:
    """List the handouts of a config."""
    if not (block := load_config(target).block(Handouts)):
        raise ConfigError(f"{target} has no handouts block.")
    block.require_variables()
    for name in block.files():
        click.echo(name)
