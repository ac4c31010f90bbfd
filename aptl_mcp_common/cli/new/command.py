import sys
from typing import TYPE_CHECKING, Any

import click

from ..output import say, say_json

if TYPE_CHECKING:
    from .scaffold import Scaffold

_SHELLS = click.Choice(["bash", "sh", "powershell", "cmd"])
_AUTHS = click.Choice(["none", "basic", "bearer", "apikey", "wazuh-jwt"])
_PORTS = click.IntRange(1, 65535)
_FOR_A_CONTAINER = {"host", "port", "user", "key", "password", "shell"}
_FOR_AN_API = {"url", "auth", "header", "ca_cert"}
_FOR_A_SPEC = {"operation", "tag", "read_only", "as_json"}

_EXAMPLES = """\b
Examples:
  aptl-mcp new web --host 192.0.2.10 --user admin --key ~/.ssh/lab_key
  aptl-mcp new siem --url https://siem.example --auth bearer --ca-cert ca.pem
  aptl-mcp new misp --from-openapi misp.yaml --operation getEventById addEvent
"""


@click.command(epilog=_EXAMPLES)
@click.argument("name")
@click.argument("more", nargs=-1, metavar="")
@click.option("--output", metavar="FILE", help="Where the config goes.  [default: NAME.json]")
@click.option("--host", help="Container: its address or name.")
@click.option("--port", type=_PORTS, metavar="PORT", help="Container: its SSH port.  [default: 22]")
@click.option("--user", help="Container: whom to log in as.")
@click.option("--key", metavar="FILE", help="Container: the private key.")
@click.option("--password", is_flag=True, help="Container: log in with the variable NAME_SSH_PASSWORD.")
@click.option("--shell", type=_SHELLS, help="Container: its login shell.  [default: bash]")
@click.option("--url", help="API: its base URL.")
@click.option("--auth", type=_AUTHS, help="API: how to log in.  [default: none, or as the spec says]")
@click.option("--header", help="API: the header of an apikey.  [default: Authorization]")
@click.option("--ca-cert", metavar="FILE", help="API: the only CA to trust.")
@click.option(
    "--from-openapi", metavar="FILE", help="Make typed tools from this spec, or list its operations."
)
@click.option("--operation", metavar="ID...", multiple=True, help="Spec: the operations to take.")
@click.option("--tag", multiple=True, help="Spec: take every operation with this tag. May be repeated.")
@click.option("--read-only", is_flag=True, help="Spec: the chosen operations change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Spec: list the operations as JSON.")
def new(name: str, more: tuple[str, ...], output: str | None, from_openapi: str | None, **flags: Any) -> None:
    """Write a new server, for a container or an API.

    It writes a config and its entry point, never overwrites a file, and writes no secret. It asks
    for what the flags leave out.
    """
    from .scaffold import Scaffold

    given = {flag for flag, value in flags.items() if value}
    if more and "operation" not in given:
        raise click.UsageError(f"Got an extra argument ({more[0]}).")
    if given & _FOR_A_SPEC and not from_openapi:
        raise click.UsageError("--operation, --tag, --read-only and --json go with --from-openapi.")
    if given & _FOR_A_CONTAINER and (from_openapi or given & _FOR_AN_API):
        raise click.UsageError("Give the flags of a container or those of an API, not both.")
    if from_openapi and from_openapi.startswith(("http://", "https://")):
        raise click.UsageError("--from-openapi takes a file. Download the spec first.")
    if from_openapi:
        _from_spec(name, output, from_openapi, [*flags.pop("operation"), *more], **flags)
        return
    scaffold = Scaffold(name, output)
    if given:
        over_ssh = bool(given & _FOR_A_CONTAINER)
    else:
        over_ssh = _ask("How is it reached", "--host or --url", type=click.Choice(["ssh", "api"])) == "ssh"
    if over_ssh:
        _describe_container(scaffold, flags, interview=not given)
    else:
        _describe_api(scaffold, flags, interview=not given)
    say(scaffold.write())


def _describe_container(scaffold: "Scaffold", flags: dict[str, Any], *, interview: bool) -> None:
    host = flags["host"] or _ask("Address or name", "--host")
    port = _ask("SSH port", "--port", type=_PORTS, default=22) if interview else flags["port"] or 22
    user = flags["user"] or _ask("User", "--user")
    key = flags["key"]
    if not (key or flags["password"]):
        key = _ask("Private key file (empty for a password)", "--key or --password", default="")
    shell = _ask("Shell", "--shell", type=_SHELLS, default="bash") if interview else flags["shell"] or "bash"
    scaffold.add_container(host, port, user, key, shell)


def _describe_api(scaffold: "Scaffold", flags: dict[str, Any], *, interview: bool) -> None:
    url = flags["url"] or _ask("Base URL", "--url")
    auth, header, ca_cert = flags["auth"], flags["header"], flags["ca_cert"]
    if interview:
        auth = _ask("Login", "--auth", type=_AUTHS, default="none")
        header = _ask("Header", "--header", default="Authorization") if auth == "apikey" else None
        ca_cert = _ask("CA file (empty for the system's CAs)", "--ca-cert", default="")
    scaffold.add_api(url, auth or ("apikey" if header else "none"), header or "Authorization", ca_cert)


def _from_spec(name: str, output: str | None, file: str, ids: list[str], **flags: Any) -> None:
    from ...config.files import absolute
    from ..openapi.spec import Spec
    from . import from_openapi as importing
    from .scaffold import Scaffold

    spec = Spec(absolute(file))
    if operations := spec.choose(ids, flags["tag"]):
        if flags["as_json"]:
            raise click.UsageError("--json is for the list of operations: leave out --operation and --tag.")
        scaffold = Scaffold(name, output)
        chosen = {key: flags[key] for key in (*_FOR_AN_API, "read_only")}
        importing.add_operations(scaffold, spec, operations, **chosen)
        say(scaffold.write())
    elif flags["as_json"]:
        say_json(importing.operations_of(spec))
    else:
        say(importing.describe_operations(spec))


def _ask(question: str, flag: str, **how: Any) -> Any:
    try:
        answer = click.prompt(question, show_default=bool(how.get("default")), **how)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo()
        raise click.UsageError(f"There is nobody to ask. Give {flag}.") from None
    return answer.strip() if isinstance(answer, str) else answer
