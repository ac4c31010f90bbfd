"""Options and arguments that several commands share."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from ..serving.web.server import HttpSettings

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

env_file_option = click.option(
    "--env-file", metavar="FILE", help="Read variables from this file, unless the environment sets them."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a script.")
read_only_option = click.option(
    "--read-only", is_flag=True, help="Offer only the tools that read, and refuse all others."
)
targets_argument = click.argument("targets", metavar="TARGET...", nargs=-1, required=True)


class TargetOption(click.Option):
    """A flag that gives a command something to serve, as a TARGET does."""


def stacked(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return one decorator that adds all of these options, in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def patterns_option(flag: str, name: str, meaning: str) -> Callable[[Any], Any]:
    """Return an option that takes patterns for tools. It may be repeated, or hold a list with commas."""
    return click.option(
        flag,
        name,
        multiple=True,
        metavar="PATTERN",
        callback=lambda context, option, typed: [part.strip() for one in typed for part in one.split(",")],
        help=f"{meaning} Repeatable.",
    )


tool_option = patterns_option(
    "--tool", "only_tools", "Offer only this tool, with or without its prefix, or a pattern ('kali_*')."
)


def access_file_option(*, required: bool) -> Callable[[Any], Any]:
    """Return the --access-file option, which can also be set with APTL_MCP_ACCESS_FILE."""
    return click.option(
        "--access-file",
        type=click.Path(dir_okay=False, path_type=Path),
        required=required,
        envvar="APTL_MCP_ACCESS_FILE",
        show_envvar=True,
        help="The file that lists the callers and their rights.",
    )


http_options = stacked(
    access_file_option(required=False),
    click.option(
        "--allow-host",
        multiple=True,
        metavar="NAME",
        help="Accept this name in the Host header. Repeatable.",
    ),
    click.option(
        "--allow-origin",
        multiple=True,
        metavar="URL",
        help="Let web pages of this origin call. Repeatable.",
    ),
    click.option("--tls-cert", type=EXISTING_FILE, help="Serve HTTPS with this PEM certificate chain."),
    click.option("--tls-key", type=EXISTING_FILE, help="The certificate's key, if it is in a separate file."),
    click.option(
        "--protected-network",
        is_flag=True,
        help="State that a proxy or the network protects plain HTTP, to serve it beyond loopback.",
    ),
)
"""The options that say whom an HTTP server admits, and its TLS."""


def http_settings(address: str, flags: Mapping[str, Any], **more: Any) -> "HttpSettings":
    """Return a server's settings from the flags of `http_options`, and `more` of its fields."""
    from ..serving.web.server import HttpSettings

    return HttpSettings(
        address=address,
        access_file=flags["access_file"],
        allow_hosts=flags["allow_host"],
        allow_origins=flags["allow_origin"],
        tls_cert=flags["tls_cert"],
        tls_key=flags["tls_key"],
        protected_network=flags["protected_network"],
        **more,
    )


def limit_option(flag: str, default: int, meaning: str) -> Callable[[Any], Any]:
    """Return an option that takes a positive number."""
    return click.option(
        flag, type=click.IntRange(1), metavar="N", default=default, show_default=True, help=meaning
    )


def extend_command(
    command: click.Command,
    options: Iterable[Callable[[Any], Any]],
    translate: Callable[[dict[str, Any]], None],
    *,
    before: str,
) -> None:
    """Give a command a feature's options, and list them before its parameter `before`.

    `translate` gets the command's arguments. It takes out those of these options, and puts in what the
    command is to do about them.
    """
    run, added = command.callback, click.Command(None)
    for option in options:
        option(added)
    place = [one.name for one in command.params].index(before)
    command.params[place:place] = added.params

    def run_translated(**flags: Any) -> Any:
        translate(flags)
        return run and run(**flags)

    command.callback = run_translated


def split_at_commas(options: Iterable[str]) -> list[str]:
    """Return the distinct values of a flag that may be repeated, or may hold a list with commas."""
    items = (item.strip() for option in options for item in option.split(","))
    return list(dict.fromkeys(filter(None, items)))


def refuse_together(**flags: object) -> None:
    """Raise a usage error if more than one of these flags is given."""
    given = [name for name, is_given in flags.items() if is_given]
    if len(given) > 1:
        raise click.UsageError(f"Give --{given[0]} or --{given[1]}, not both.")


def require_http_for(options: Iterable[str]) -> None:
    """Refuse any of these options that was typed, for a command that runs without --http."""
    for name in options:
        # Ignoring an HTTP flag would let the operator trust a protection that is not in force.
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --http.")


def no_target() -> click.UsageError:
    """Return the usage error for a command that was given nothing to serve."""
    from ..config.shipped import shipped_configs

    flags = [one.opts[0] for one in click.get_current_context().command.params if type(one) is TargetOption]
    ways = ", ".join(["a config's path", *flags])
    return click.UsageError(f"Give {ways}, or any of: {', '.join(shipped_configs())}.")
