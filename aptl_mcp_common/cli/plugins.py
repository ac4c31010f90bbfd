"""The `aptl-mcp plugins` command."""

from typing import Literal, NamedTuple

import click

from .. import plugins
from ..errors import ConfigError
from .options import json_option
from .output import say, say_json


class _Row(NamedTuple):
    kind: str
    name: str
    package: str
    status: Literal["ok", "broken", "shadowed"]
    problem: str | None = None


@click.command("plugins", epilog="Example: aptl-mcp plugins --json")
@json_option
@click.option("--schema", is_flag=True, help="Print the JSON Schema of a config, with the plug-ins' keys.")
def list_plugins(as_json: bool, schema: bool) -> None:
    """List what the library and its plug-ins provide.

    That is each kind of block, channel, auth type, source of alerts and command. Each plug-in is imported,
    and one that is broken, or shadowed by another of the same name, is marked.
    """
    if schema:
        from ..config.schema import editor_schema

        say(editor_schema(with_plugins=True).rstrip())
        return
    kinds = plugins.ENTRY_POINT_GROUPS
    rows = [_row_of(one) for kind in kinds for one in (*sorted(plugins.ours(kind)), *plugins.installed(kind))]
    if as_json:
        say_json([row._asdict() for row in rows])
        return
    width = max(len(row.name) for row in rows)
    for row in rows:
        problem = f"  {row.status.upper()}: {row.problem}" if row.problem else ""
        say(f"{row.kind:12}  {row.name:{width}}  {row.package}{problem}")


def _row_of(extension: plugins.Extension) -> _Row:
    kind, name, package, _ = extension
    if extension.is_ours:
        return _Row(kind, name, package, "ok")
    try:
        if plugins.find(kind, name) != extension:
            raise ConfigError(f"{plugins.OUR_PACKAGE} has this name, so the plug-in's is never used.")
    except ConfigError as error:
        return _Row(kind, name, package, "shadowed", str(error))
    try:
        _require_usable(extension)
    except ConfigError as error:
        return _Row(kind, name, package, "broken", str(error))
    return _Row(kind, name, package, "ok")


def _require_usable(extension: plugins.Extension) -> None:
    from ..blocks import require_usable  # these would slow `--help`
    from ..config.alerts import AlertSource
    from ..config.api import Auth
    from ..config.containers import ChannelType

    if extension.kind == "command":
        extension.load(click.Command)
    elif extension.kind == "block":
        require_usable(extension)
    else:
        {"channel": ChannelType, "auth": Auth, "alert_source": AlertSource}[extension.kind].model_of(
            extension
        )
