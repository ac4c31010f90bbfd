import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ...access.limits import Limits
from ...shell.limits import DEFAULT_MAX_SHELLS, SHELLS
from ..demo.command import require_posix
from ..options import access_file_option, demo_option, env_file_option, no_target

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _limit(flag: str, default: int, meaning: str) -> Callable[[Any], Any]:
    return click.option(
        flag, type=click.IntRange(1), metavar="N", default=default, show_default=True, help=meaning
    )


@click.command(
    epilog="\b\nExamples:\n  aptl-mcp serve red wazuh ./my-server.json --env-file lab.env\n"
    "  aptl-mcp serve red wazuh --http 127.0.0.1:8000 --access-file access.json"
)
@click.argument("targets", metavar="TARGET...", nargs=-1)
@env_file_option
@demo_option
@click.option("--read-only", is_flag=True, help="Offer only the tools that read, and refuse all others.")
@click.option("--record-sessions", is_flag=True, help="Also keep each shell session as an asciicast.")
@click.option("--no-record", is_flag=True, help="Keep no record of calls. Not with --http.")
@click.option("--http", "address", metavar="HOST:PORT", help="Serve /mcp here. The flags below need this.")
@access_file_option(required=False)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="A further name that clients dial. Repeatable."
)
@click.option(
    "--allow-origin", multiple=True, metavar="URL", help="A web page's origin that may call. Repeatable."
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its key, unless that file holds it.")
@_limit("--max-calls", Limits.calls, "A caller's calls in flight.")
@_limit("--max-rate", Limits.rate, "A caller's calls a second.")
@_limit("--max-shells", DEFAULT_MAX_SHELLS, "A caller's sessions and running commands.")
@_limit("--max-body", Limits.body, "A request's bytes.")
def serve(
    targets: tuple[str, ...],
    env_file: str | None,
    demo: bool,
    read_only: bool,
    record_sessions: bool,
    no_record: bool,
    address: str | None,
    **http: Any,
) -> None:
    """Serve tools to one MCP client over stdio, or to many over HTTP.

    A TARGET is the name of a shipped server, or the path of a config. One process serves them all.
    HTTP needs a token of at least 32 characters in APTL_MCP_TOKEN, or an access file.
    """
    if not (targets or demo):
        raise no_target()
    if demo:
        require_posix()
    if record_sessions:
        os.environ["APTL_RECORD_SESSIONS"] = "true"  # the switch that entry points have, too
    if address is not None:
        if no_record:
            raise click.UsageError("Calls over HTTP are always recorded. Leave out --no-record.")
        _serve_http(targets, env_file, demo, read_only, address, http)
        return
    for name in http:
        # Ignoring it would leave the operator trusting a guard that is not there.
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --http.")
    if demo:
        from ..demo.serving import serve_with_lab

        serve_with_lab(targets, env_file, read_only=read_only, record=not no_record)
    else:
        from ...frontends.mcp.stdio import start_server

        start_server(*targets, env_file=env_file, read_only=read_only, record=not no_record)


def _serve_http(
    targets: tuple[str, ...],
    env_file: str | None,
    demo: bool,
    read_only: bool,
    address: str,
    flags: dict[str, Any],
) -> None:
    import asyncio

    from ...frontends.web.server import HttpSettings, shared_token
    from .http import share

    settings = HttpSettings(
        address=address,
        token=shared_token(env_file),
        access_file=flags["access_file"],
        hosts=flags["allow_host"],
        origins=flags["allow_origin"],
        certificate=flags["tls_cert"],
        key=flags["tls_key"],
        read_only=read_only,
        limits=Limits(
            calls=flags["max_calls"],
            rate=flags["max_rate"],
            body=flags["max_body"],
            resources={SHELLS: flags["max_shells"]},
        ),
    )
    asyncio.run(share(targets, env_file, demo, settings))
