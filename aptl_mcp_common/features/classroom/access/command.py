"""The flags and help of `aptl-mcp access` and its subcommands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from aptl_mcp_common import plugins
from aptl_mcp_common.cli.options import EXISTING_FILE, access_file_option, json_option, stacked
from aptl_mcp_common.cli.output import say, say_json, say_or_stop


def _repeatable(flag: str, name: str, metavar: str, meaning: str) -> Callable[[Any], Any]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=f"{meaning} Repeatable.")


_rights_options = stacked(
    access_file_option(required=True),
    _repeatable(
        "--server", "servers", "NAME", "A shipped server's name, a config's path or server.name, or '*'."
    ),
    _repeatable("--tool", "tools", "PATTERN", "Allow only tools that match, such as 'query_*'."),
    click.option("--read-only/--no-read-only", default=None, help="Allow only the tools that read."),
    _repeatable("--approve", "approve", "PATTERN", "Make calls to tools that match wait for a person."),
    click.option("--expires", metavar="WHEN", help="End the access then: 8h, a date, an ISO time, or never."),
    click.option(
        "--instructor/--no-instructor",
        default=None,
        help="Let the caller see all sessions, end one, and read the debrief.",
    ),
    _repeatable("--set", "values", "NAME=VALUE", "The caller's own value for a variable of the configs."),
    click.option("--env-file", metavar="FILE", help="A file with more of its own values, such as secrets."),
)
_whom_options = stacked(
    click.argument("names", metavar="[NAME]...", nargs=-1),
    click.option("--all", "everyone", is_flag=True, help="Every caller, in place of names."),
    access_file_option(required=True),
)


@click.group(epilog="Example: aptl-mcp access add blue-1 --server wazuh --access-file access.json")
def access() -> None:
    """Manage who may call an HTTP server, and which tools.

    A running server applies each change at once.
    """


@access.command(epilog="Example: aptl-mcp access add red-1 --server red --access-file access.json")
@click.argument("name")
@_rights_options
def add(name: str, access_file: Path, **flags: Any) -> None:
    """Add a caller, and print its token. The file stores only the token's hash."""
    from aptl_mcp_common.serving.access.file import editing, insert_caller, revoke_caller
    from aptl_mcp_common.serving.access.grants import new_token

    from .rights import RightsReader

    if not (flags["servers"] or flags["instructor"]):
        raise click.UsageError("Missing option '--server'. Only an --instructor needs none.")
    token, rights = new_token(), RightsReader(access_file).changed(name, {"servers": []}, flags)
    with editing(access_file, create=True) as callers:
        insert_caller(callers, access_file, name, token, rights)
    try:
        say_or_stop(token)
    except BaseException:  # no one would have the token, and the name could not be added again
        revoke_caller(access_file, name)
        raise
    say(f"That is the token of {name}. It cannot be shown again.", err=True)


@access.command(
    "import",
    epilog="Example: aptl-mcp access import roster.csv --client codex --access-file access.json",
)
@click.argument("roster", type=EXISTING_FILE)
@click.option(
    "--url", default="http://127.0.0.1:8000/mcp", show_default=True, help="Where clients reach the lab."
)
@click.option(
    "--client",
    type=click.Choice([name for formats in plugins.hooks("client_formats") for name in formats]),
    default="claude-code",
    show_default=True,
    help="The client to write entries for.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="handouts",
    show_default=True,
    help="Where each caller gets a folder with its token and its client entry.",
)
@click.option("--protected-network", is_flag=True, help="State that the network protects a plain http --url.")
@click.option("--exercise", type=EXISTING_FILE, help="Fill its teams from the columns team and address.")
@_rights_options
def import_callers(
    roster: Path,
    exercise: Path | None,
    url: str,
    client: str,
    out: Path,
    protected_network: bool,
    access_file: Path,
    **flags: Any,
) -> None:
    """Add every caller of a CSV roster, or change nothing if a row is faulty.

    Import it again when it changes: those who stay keep their tokens, and those who left are revoked.

    The columns are name, and any of servers, tools, read_only, approve, expires, instructor, env_file and
    the configs' variables, such as RED_SSH_PORT. The flags apply where a row leaves a cell empty.
    A class list from a learning platform works too: each student gets a caller's name.
    """
    from aptl_mcp_common.features.authoring.client_config.entries import require_protected

    from .importing import Handouts, import_roster

    if not protected_network:
        require_protected(url)
    handouts = Handouts(out, url, client)
    say("\n".join(import_roster(roster, access_file, flags, handouts, exercise).lines(handouts)))


@access.command("set", epilog="Example: aptl-mcp access set red-1 --expires 2h --access-file access.json")
@click.argument("name")
@_rights_options
def set_rights(name: str, access_file: Path, **flags: Any) -> None:
    """Change a caller's rights, and keep its token. What no flag names stays as it is.

    --server, --tool and --approve replace their lists. --approve '', --env-file '' or
    --set NAME= removes that setting.
    """
    from aptl_mcp_common.serving.access.file import editing, entry_of, read_grants

    from .rights import RightsReader, describe_grants

    if all(value in (None, ()) for value in flags.values()):
        raise click.UsageError("Give a flag for what to change, such as --server or --expires.")
    with editing(access_file) as callers:
        callers[name] = RightsReader(access_file).changed(name, entry_of(callers, access_file, name), flags)
    say(describe_grants({name: read_grants(access_file)[name]}))


@access.command(epilog="Example: aptl-mcp access pause --all --access-file access.json")
@_whom_options
def pause(names: tuple[str, ...], everyone: bool, access_file: Path) -> None:
    """Refuse the callers' calls, and keep their shells. --all leaves out the instructors."""
    _set_paused(access_file, names, everyone, paused=True)


@access.command(epilog="Example: aptl-mcp access resume red-1 --access-file access.json")
@_whom_options
def resume(names: tuple[str, ...], everyone: bool, access_file: Path) -> None:
    """Accept the calls of paused callers again."""
    _set_paused(access_file, names, everyone, paused=False)


def _set_paused(access_file: Path, names: tuple[str, ...], everyone: bool, *, paused: bool) -> None:
    from aptl_mcp_common.serving.access.file import set_paused

    _require_one_choice(names, everyone)
    changed = set_paused(access_file, names or None, paused)
    say(f"{'Paused' if paused else 'Resumed'}: {', '.join(changed) or 'no one'}.")


@access.command(epilog="Example: aptl-mcp access revoke red-1 --access-file access.json")
@_whom_options
def revoke(names: tuple[str, ...], everyone: bool, access_file: Path) -> None:
    """Remove callers. Running servers end their calls and close their shells.

    --all leaves out the instructors.
    """
    from aptl_mcp_common.serving.access.file import editing, entry_of

    _require_one_choice(names, everyone)
    with editing(access_file) as callers:
        students = [name for name, entry in callers.items() if not entry.get("instructor")]
        chosen = list(dict.fromkeys(names or students))
        for name in chosen:
            entry_of(callers, access_file, name)
            del callers[name]
    say(f"{names[0]} is revoked." if len(names) == 1 else f"Revoked: {', '.join(chosen) or 'no one'}.")
    if everyone and callers:
        say(f"Instructors keep their access: {', '.join(callers)}. To revoke one, give its name.")


def _require_one_choice(names: tuple[str, ...], everyone: bool) -> None:
    if bool(names) == everyone:
        raise click.UsageError("Give either callers' names or --all.")


@access.command("list", epilog="Example: aptl-mcp access list --access-file access.json")
@access_file_option(required=True)
@json_option
def list_callers(access_file: Path, as_json: bool) -> None:
    """Check the file, and show each caller's rights."""
    from aptl_mcp_common.serving.access.file import read_access_file

    from .rights import describe_grants, warn_of_typos

    document = read_access_file(access_file)
    grants = document.callers
    warn_of_typos(server for grant in grants.values() for server in grant.servers)
    if as_json:
        say_json({name: grant.rights() for name, grant in grants.items()})
    else:
        say(describe_grants(grants))
        if document.shared_token.paused:
            say("Whoever uses APTL_MCP_TOKEN is paused.")
