"""The `aptl-mcp trust` command, which replaces the stored host key or certificate of one machine."""

from pathlib import Path

import click

from .output import say


@click.command(
    epilog="\b\nExamples:\n  aptl-mcp trust '[localhost]:2023' 'ssh-ed25519 AAAAC3Nz...'\n"
    "  aptl-mcp trust https://localhost:9200 3F:A2:...:9C"
)
@click.argument("host")
@click.argument("key", nargs=-1, required=True)
@click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file of known hosts or certificates. By default, the one in the state folder.",
)
def trust(host: str, key: tuple[str, ...], file: Path | None) -> None:
    """Accept the new host key or certificate of a rebuilt machine.

    For a certificate, HOST is an https:// address and KEY is its SHA-256 fingerprint. The error message
    about a change includes this command, ready to run. Servers that are running need no restart.
    """
    accept = _accept_certificate if "://" in host else _accept_host_key
    say(f"{host} is now trusted with the {accept(host, ' '.join(key), file)}, and no other.")


def _accept_host_key(host: str, key: str, file: Path | None) -> str:
    from ..channels.ssh.hostkeys import KnownHosts

    hosts = KnownHosts(file)
    try:
        return f"key {hosts.replace(host, key)}"
    except OSError as error:
        raise click.ClickException(f"Cannot change {hosts.path}: {error.strerror or error}.") from None


def _accept_certificate(url: str, fingerprint: str, file: Path | None) -> str:
    from ..http.tls import Pins, service_name

    if not (service := service_name(url)):
        raise click.ClickException("Name one service, as https://HOST:PORT.")
    return f"certificate {Pins(file).replace(service, fingerprint)}"
