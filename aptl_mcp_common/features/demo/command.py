"""The `aptl-mcp demo` command, and the flag `--demo` of `serve` and `client-config`."""

import sys
from typing import Any

import click

from aptl_mcp_common.cli.options import TargetOption, extend_command
from aptl_mcp_common.errors import ConfigError

_demo_option = click.option(
    "--demo",
    cls=TargetOption,
    is_flag=True,
    help="Also serve the embedded lab. It is not a sandbox: its commands run on this machine, as you.",
)


@click.command(epilog="Example: aptl-mcp demo")
@click.option(
    "--console", is_flag=True, help="Run a small class instead, and serve the instructor's console."
)
def demo(console: bool) -> None:
    """Watch an MCP client use a small embedded lab.

    It needs no Docker, root, network or settings, and leaves nothing behind.
    """
    _require_posix()
    if console:
        from .classroom import run_classroom

        run_classroom()
        return
    from .tour import run_tour

    run_tour()


def add_flags(name: str, command: click.Command) -> None:
    """Give `serve` the flag `--demo`, and `client-config` one that passes it on."""
    if name == "serve":
        extend_command(command, [_demo_option], _serve_demo, before="read_only")
    elif name == "client-config":
        extend_command(command, [_demo_option], _pass_on, before="env_file")


def _pass_on(flags: dict[str, Any]) -> None:
    if flags.pop("demo"):
        flags["labs"] = [*flags.get("labs", ()), "--demo"]


def _serve_demo(flags: dict[str, Any]) -> None:
    if flags.pop("demo"):
        _require_posix()
        from aptl_mcp_common.logs import logger

        from .lab import NO_SANDBOX, embedded_lab

        logger.warning(NO_SANDBOX)
        flags["labs"] = [*flags.get("labs", ()), embedded_lab]


def _require_posix() -> None:
    """Raise `ConfigError` on Windows, where the embedded lab's modules cannot be imported."""
    if sys.platform == "win32":
        raise ConfigError("The embedded lab needs a POSIX shell and terminal. On Windows, run it in WSL.")
