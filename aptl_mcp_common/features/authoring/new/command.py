"""The `aptl-mcp new` command: its flags, and the prompts for those that are left out."""

import sys
from typing import TYPE_CHECKING, Any

import click

from aptl_mcp_common.cli.output import say, say_json

if TYPE_CHECKING:
    from .scaffold import Scaffold

_SHELLS = click.Choice(["bash", "sh", "powershell", "cmd"])
_AUTHS = click.Choice(["none", "basic", "bearer", "apikey", "wazuh-jwt"])
_PORTS = click.IntRange(1, 65535)
_CONTAINER_FLAGS = {"host", "port", "user", "key", "password", "shell"}
_API_FLAGS = {"url", "auth", "header", "prefix", "scheme", "ca_cert", "protected_network"}
_SPEC_FLAGS = {"operation", "tag", "scheme", "read_only", "add", "as_json"}

_EXAMPLES = """\b
Examples:
  aptl-mcp new web --host 192.0.2.10 --user admin --key ~/.ssh/lab_key
  aptl-mcp new siem --url https://siem.example --auth bearer --ca-cert ca.pem
  aptl-mcp new misp --from-openapi misp.yaml --operation getEventById addEvent
  aptl-mcp new git --from-openapi git.json --tag issue --scheme ApiKey --prefix token
  aptl-mcp new misp --from-openapi misp.yaml --tag Sightings --add
"""


@click.command(epilog=_EXAMPLES)
@click.argument("name")
@click.argument("more_operations", nargs=-1, metavar="")
@click.option("--output", metavar="FILE", help="The config file to write.  [default: NAME.json]")
@click.option("--host", help="Container: its host name or IP address.")
@click.option("--port", type=_PORTS, metavar="PORT", help="Container: its SSH port.  [default: 22]")
@click.option("--user", help="Container: the SSH user name.")
@click.option("--key", metavar="FILE", help="Container: the SSH private key.")
@click.option("--password", is_flag=True, help="Container: log in with the password in $NAME_SSH_PASSWORD.")
@click.option("--shell", type=_SHELLS, help="Container: its login shell.  [default: bash]")
@click.option("--url", help="API: its base URL.")
@click.option("--auth", type=_AUTHS, help="API: the auth type.  [default: the spec's, or none]")
@click.option("--header", help="API: the header that carries the API key.  [default: Authorization]")
@click.option("--prefix", metavar="TEXT", help="API: the text that goes before the API key, such as token.")
@click.option(
    "--protected-network", is_flag=True, help="API: a tunnel or private network protects its http://."
)
@click.option("--ca-cert", metavar="FILE", help="API: the only CA to trust.")
@click.option(
    "--from-openapi", metavar="FILE", help="Generate tools from this OpenAPI spec, or list its operations."
)
@click.option("--operation", metavar="ID...", multiple=True, help="Spec: the operations to turn into tools.")
@click.option("--tag", multiple=True, help="Spec: use every operation with this tag. May be repeated.")
@click.option(
    "--scheme", metavar="NAME", help="Spec: the security scheme to log in with.  [default: its first]"
)
@click.option("--read-only", is_flag=True, help="Spec: mark the chosen operations as read-only.")
@click.option("--add", is_flag=True, help="Spec: add the operations to the existing config.")
@click.option("--json", "as_json", is_flag=True, help="Spec: list the operations as JSON.")
def new(
    name: str, more_operations: tuple[str, ...], output: str | None, from_openapi: str | None, **flags: Any
) -> None:
    """Create a server for a container or an API.

    Writes a config and a Python entry point, and prompts for anything that the flags leave out.
    It changes an existing file only with --add, and never writes a secret.
    """
    from .scaffold import Scaffold

    given = {flag for flag, value in flags.items() if value}
    if more_operations and "operation" not in given:
        raise click.UsageError(f"Got an extra argument ({more_operations[0]}).")
    if given & _SPEC_FLAGS and not from_openapi:
        raise click.UsageError(
            "--operation, --tag, --scheme, --read-only, --add and --json need --from-openapi."
        )
    if {"scheme", "auth"} <= given:
        raise click.UsageError("Give either --scheme or --auth, not both.")
    if "prefix" in given and flags["auth"] not in (None, "apikey"):
        raise click.UsageError("--prefix goes before an API key. Leave out --auth, or give --auth apikey.")
    if "add" in given and given & _API_FLAGS:
        raise click.UsageError("--add keeps the config's api block. Leave out the flags of an API.")
    if given & _CONTAINER_FLAGS and (from_openapi or given & _API_FLAGS):
        raise click.UsageError("Give either container flags or API flags, not both.")
    if from_openapi and from_openapi.startswith(("http://", "https://")):
        raise click.UsageError("--from-openapi takes a file. Download the spec first.")
    if from_openapi:
        _from_spec(name, output, from_openapi, [*flags.pop("operation"), *more_operations], **flags)
        return
    scaffold = Scaffold(name, output)
    if given:
        over_ssh = bool(given & _CONTAINER_FLAGS)
    else:
        over_ssh = _ask("Connection type", "--host or --url", type=click.Choice(["ssh", "api"])) == "ssh"
    if over_ssh:
        _add_container(scaffold, flags, interactive=not given)
    else:
        _add_api(scaffold, flags, interactive=not given)
    say(scaffold.write())


def _add_container(scaffold: "Scaffold", flags: dict[str, Any], *, interactive: bool) -> None:
    host = flags["host"] or _ask("Host name or IP address", "--host")
    port = _ask("SSH port", "--port", type=_PORTS, default=22) if interactive else flags["port"] or 22
    user = flags["user"] or _ask("User", "--user")
    key = flags["key"]
    if not (key or flags["password"]):
        key = _ask("Private key file (empty for a password)", "--key or --password", default="")
    shell = (
        _ask("Shell", "--shell", type=_SHELLS, default="bash") if interactive else flags["shell"] or "bash"
    )
    scaffold.add_container(host, port, user, key, shell)


def _add_api(scaffold: "Scaffold", flags: dict[str, Any], *, interactive: bool) -> None:
    from ..openapi.logins import Login
    from .scaffold import with_flags

    url = flags["url"] or _ask("Base URL", "--url")
    if interactive:
        flags["auth"] = _ask("Auth type", "--auth", type=_AUTHS, default="none")
        if flags["auth"] == "apikey":
            flags["header"] = _ask("Header", "--header", default="Authorization")
        flags["ca_cert"] = _ask("CA file (empty for the system's CAs)", "--ca-cert", default="")
    login = with_flags(Login(), flags)
    scaffold.add_api(url, login, flags["ca_cert"], protected_network=flags["protected_network"])


def _from_spec(name: str, output: str | None, file: str, ids: list[str], **flags: Any) -> None:
    from ..openapi.spec import Spec
    from .from_openapi import describe_operations, import_operations, operations_of

    spec = Spec(file)
    operations = spec.choose(ids, flags["tag"])
    if operations and flags["as_json"]:
        raise click.UsageError(
            "--json only applies when listing operations. Leave out --operation and --tag."
        )
    if operations:
        say(import_operations(name, output, spec, operations, flags))
    elif flags["as_json"]:
        say_json(operations_of(spec))
    else:
        say(describe_operations(spec))


def _ask(question: str, flag: str, **options: Any) -> Any:
    try:
        answer = click.prompt(question, show_default=bool(options.get("default")), **options)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        say("")
        raise click.UsageError(f"Cannot prompt, because there is no input to read. Give {flag}.") from None
    return answer.strip() if isinstance(answer, str) else answer
