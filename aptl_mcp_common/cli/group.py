"""The group that finds each command, among the library's, the features' and the plug-ins'."""

from collections.abc import Iterator, Mapping
from functools import cache

import click

from .. import plugins
from ..errors import AptlError
from ..text.cleaning import printable
from ..version import __version__


@cache
def command_named(name: str) -> click.Command | None:
    """Return a command, with the flags that features add to it."""
    if not (extension := plugins.find("command", name)):
        return None
    command = extension.load()
    if not isinstance(command, click.Command):
        raise extension.broken("it is not a click command")
    for add_flags in plugins.hooks("flags"):
        add_flags(name, command)
    return command


class _Commands(Mapping[str, click.Command]):
    """The commands by name. Each is imported when it is first looked up."""

    def __getitem__(self, name: str) -> click.Command:
        if command := command_named(name):
            return command
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(plugins.names("command"))

    def __len__(self) -> int:
        return len(plugins.names("command"))


class _ErrorReportingGroup(click.Group):
    """A command group that prints the library's errors as a message instead of a traceback."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except AptlError as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(
    cls=_ErrorReportingGroup,
    commands=_Commands(),
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: aptl-mcp serve red wazuh",
)
@click.version_option(__version__, prog_name="aptl-mcp", message="%(prog)s %(version)s")
def main() -> None:
    """MCP servers for a purple-team training lab, each made from a JSON config.

    A TARGET is the name of a shipped server, or the path of a config.
    """
    from ..logs import log_to_stderr

    log_to_stderr()
