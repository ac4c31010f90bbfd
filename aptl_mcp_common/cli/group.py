"""The group that finds each command, among the library's, the features' and the plug-ins'."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import click

from .. import plugins
from ..errors import AptlError
from ..redaction.secrets import Secrets
from ..text.cleaning import printable
from ..version import __version__

_WAYS_TO_END = (click.ClickException, click.Abort, click.exceptions.Exit, SystemExit, BrokenPipeError)


def command_named(name: str) -> click.Command | None:
    """Return a command, if there is one of this name. A plug-in's is not imported until it runs."""
    if ours := [one for one in plugins.ours("command") if one.name == name]:
        return _with_flags_of_features(ours[0])
    packages = [one.package for one in plugins.installed("command") if one.name == name]
    return _PluginCommand(name, short_help=f"From the plug-in {packages[0]}.") if packages else None


@cache
def _with_flags_of_features(extension: plugins.Extension) -> click.Command:
    command: click.Command = extension.load()
    for add_flags in plugins.hooks("flags"):
        add_flags(extension.name, command)
    return command


class _PluginCommand(click.Command):
    """Stands in for a plug-in's command, so that one that is broken or slow to import harms no other."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> Any:
        from ..config.loading import loaded_secrets  # it would slow `--help`

        extension, secrets = plugins.find("command", str(self.name)), Secrets()
        assert extension
        command = extension.load(click.Command)
        with secrets.activate(), extension.blamed(but=_WAYS_TO_END):
            ctx.call_on_close(partial(loaded_secrets.reset, loaded_secrets.set(secrets)))
            try:
                with command.make_context(self.name, ctx.args, ctx.parent) as own:
                    return command.invoke(own)
            except click.ClickException as error:
                error.message = secrets.redact(str(error.message))  # type: ignore[misc]
                raise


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
