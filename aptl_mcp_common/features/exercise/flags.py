"""The flags that an exercise adds to the library's commands."""

from typing import Any

import click

from aptl_mcp_common.cli.options import EXISTING_FILE, extend_command

_exercise_option = click.option(
    "--exercise", type=EXISTING_FILE, help="Give the teams of this exercise file their tools."
)


def add_flags(name: str, command: click.Command) -> None:
    """Give `serve` the flag `--exercise`."""
    if name == "serve":
        extend_command(command, [_exercise_option], _serve_exercise, before="caller")


def _serve_exercise(flags: dict[str, Any]) -> None:
    flags["runtime_options"] = {**flags.get("runtime_options", {}), "exercise": flags.pop("exercise")}
