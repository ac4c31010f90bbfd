"""Defines the `aptl-mcp demo` command."""

import sys

import click

from aptl_mcp_common.errors import ConfigError


@click.command(epilog="Example: aptl-mcp demo")
@click.option(
    "--console", is_flag=True, help="Run a small class instead, and serve the instructor's console."
)
def demo(console: bool) -> None:
    """Watch an MCP client use a small embedded lab.

    It needs no Docker, root, network or settings, and leaves nothing behind.
    """
    require_posix()
    if console:
        from .classroom import run_classroom

        run_classroom()
        return
    from .tour import run_tour

    run_tour(click.echo)


def require_posix() -> None:
    """Raise `ConfigError` on Windows, where the embedded lab's modules cannot be imported."""
    if sys.platform == "win32":
        raise ConfigError("The embedded lab needs a POSIX shell and terminal. On Windows, run it in WSL.")
