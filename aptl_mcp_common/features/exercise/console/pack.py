"""Lets `aptl-mcp console` take a pack in place of its targets."""

from pathlib import Path
from typing import Any

import click

from aptl_mcp_common.cli.options import EXISTING_FILE

from ..packs.manifest import EXERCISE
from ..packs.opening import is_pack, open_pack

_OF_A_LAB = {"state": "--state", "exercise": "--exercise", "alert_files": "--alerts", "map_files": "--map"}


def open_pack_among(flags: dict[str, Any]) -> None:
    """If a target is a pack, unpack it for as long as the console runs, and point the flags at that."""
    packs = [one for one in flags["targets"] if is_pack(Path(one))]
    if flags["exercise"] and is_pack(flags["exercise"]):
        packs.append(str(flags["exercise"]))
        flags["exercise"] = None
    if not packs:
        return
    if len(packs) > 1:
        raise click.UsageError("The console shows one pack. To compare several, use aptl-mcp debrief.")
    if given := next((flag for name, flag in _OF_A_LAB.items() if flags[name]), None):
        raise click.UsageError(f"A pack holds its own exercise, record and alerts, so leave out {given}.")
    path = Path(str(EXISTING_FILE.convert(packs[0], None, None)))
    material = click.get_current_context().with_resource(open_pack(path))
    material.record.mkdir(exist_ok=True)
    flags["targets"] = tuple(one for one in flags["targets"] if one not in packs)
    flags["state"], flags["exercise"] = material.record.parent, material.record.parent / EXERCISE
    flags["opened_file"] = path.name
    flags["console_options"] = {**flags.get("console_options", {}), "pack": material}
