"""Gives a server's own entry point the flags of `aptl-mcp serve`."""

import sys
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, NamedTuple

import click

from ..config.loading import ConfigSource
from ..dispatch.hooks import Hook
from ..errors import AptlError
from ..text.cleaning import printable
from ..tool import Tool
from .group import command_named
from .options import TargetOption


class Program(NamedTuple):
    """The arguments that an entry point gave to `start_server`."""

    configs: tuple[ConfigSource, ...]
    tools: Iterable[Tool]
    after_call: Hook | None
    read_only: bool
    record: bool
    env_file: str | PathLike[str] | None


def serve_program(program: Program, argv: Sequence[str]) -> None:
    """Serve the program's configs as `argv` says. A flag can add to its guards, and never lifts one."""

    serve = command_named("serve")
    assert serve
    # The program alone says what is served, and its extra tools get the prefix of the first config.
    unset = {str(one.name): False for one in serve.params if type(one) is TargetOption}

    def run(**flags: Any) -> None:
        flags["read_only"] |= program.read_only
        flags["no_record"] |= not program.record
        flags["env_file"] = flags["env_file"] or program.env_file
        own = {"tools": program.tools, "after_call": program.after_call}
        assert serve.callback  # called in this context, which knows the flags that were typed
        serve.callback(targets=program.configs, runtime_options=own, **unset, **flags)

    command = click.Command(
        None,
        callback=run,
        params=[one for one in serve.params if one.name not in ("targets", *unset)],
        help="An MCP server, over stdio or HTTP.",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    try:
        command.main(list(argv), standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except AptlError as error:
        sys.exit(f"aptl-mcp: {printable(str(error))}")
