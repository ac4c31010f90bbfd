"""The `aptl-mcp trust` command, which replaces the stored host key of one machine."""

from pathlib import Path

import click


@click.command(epilog="Example: aptl-mcp trust '[localhost]:2023' 'ssh-ed25519 AAAAC3Nz...'")
@click.argument("host")
@click.argument("key", nargs=-1, required=True)
@click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The known-hosts file. By default, the one in the state folder.",
)
def trust(host: str, key: tuple[str, ...], file: Path | None) -> None:
    """Accept the new host key of a rebuilt machine.

    The error message about a changed host key includes this command, ready to run. Servers that are
    running use the new key without a restart.
    """
    from ..channels.ssh.known_hosts import KnownHosts

    hosts = KnownHosts(file)
    try:
        fingerprint = hosts.replace(host, " ".join(key))
    except OSError as error:
        raise click.ClickException(f"Cannot change {hosts.path}: {error.strerror or error}.") from None
    click.echo(f"{host} is now trusted with the key {fingerprint}, and no other.")
