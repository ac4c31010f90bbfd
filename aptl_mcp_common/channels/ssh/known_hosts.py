"""Reads and writes a known-hosts file in OpenSSH's format."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import asyncssh

from ...errors import ConfigError
from ...files.writing import make_private_folder, replace_file, state_folder

MAX_CHARACTERS = 4 * 2**20

_HOST_AND_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+)):(?P<port>\d+)")


class KnownKeys(NamedTuple):
    """The keys that a known-hosts file lists for one host."""

    keys: list[asyncssh.SSHKey]
    authorities: list[asyncssh.SSHKey]
    revoked: list[asyncssh.SSHKey]


class KnownHosts:
    """A known-hosts file. As in ssh, lines that cannot be parsed are skipped, and stay in the file."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path.expanduser().absolute() if path else state_folder() / "known_hosts"

    def lookup(self, name: str) -> KnownKeys:
        return _keys_in(self._lines(), name)

    def add(self, name: str, key: asyncssh.SSHKey) -> None:
        make_private_folder(self.path.parent)
        lacks_final_newline = any(not line.endswith("\n") for line in self._lines())
        # The line is appended, so that servers that share the file do not overwrite each other's keys.
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" * lacks_final_newline + f"{name} {public_text(key)}\n")

    def replace(self, name: str, public_key: str) -> str:
        """Make this the only trusted key for `name`, and return its fingerprint."""
        try:
            key = asyncssh.import_public_key(public_key)
        except ValueError:
            raise ConfigError("That is not a public key in OpenSSH's format.") from None
        name = _normalize_name(name)
        if key in self.lookup(name).revoked:
            raise ConfigError(f"That key is revoked in {self.path}.")
        kept = "".join(_without_host(name, line.rstrip("\n") + "\n") for line in self._lines())
        path = self.path.resolve()
        make_private_folder(path.parent)
        replace_file(path, f"{kept}{name} {public_text(key)}\n")
        return key.get_fingerprint()

    def _lines(self) -> list[str]:
        try:
            with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
                text = file.read(MAX_CHARACTERS + 1)
        except FileNotFoundError:
            return []
        if len(text) > MAX_CHARACTERS:
            raise OSError(f"it is larger than the limit of {MAX_CHARACTERS // 2**20} MiB")
        lines = list(io.StringIO(text))
        if lines and "\0" in lines[0]:
            raise OSError("it is not saved as UTF-8 text")
        return lines


def host_name(host: str, port: int | None) -> str:
    """Return the name under which ssh stores a host's key."""
    return host.lower() if port in (22, None) else f"[{host.lower()}]:{port}"


def public_text(key: asyncssh.SSHKey) -> str:
    """Return a public key in OpenSSH's format, without its comment."""
    return " ".join(key.export_public_key().decode().split()[:2])


def _normalize_name(name: str) -> str:
    if not re.fullmatch(r"[^\s,*?!#@|]+", name):
        raise ConfigError("Name one host, as HOST or HOST:PORT.")
    parts = _HOST_AND_PORT.fullmatch(name)
    return host_name(parts["bracketed"] or parts["plain"], int(parts["port"])) if parts else name.lower()


def _keys_in(lines: list[str], name: str) -> KnownKeys:
    hosts = asyncssh.SSHKnownHosts()
    for line in lines:
        with suppress(ValueError):
            hosts.load(line)
    # The port is passed as part of the name. Otherwise asyncssh would expect port 22's key on every port.
    keys, authorities, revoked, *_ = hosts.match(name, "", None)
    return KnownKeys(list(keys), list(authorities), list(revoked))


def _without_host(name: str, line: str) -> str:
    """Rewrite a line so that its key no longer applies to `name`, but still applies to its other hosts."""
    if not _keys_in([line], name).keys:
        return line
    hosts, rest = line.split(None, 1)
    others = [host for host in hosts.split(",") if host.lower() != name and not host.startswith("|")]
    if not others:
        return ""
    still_matches = _keys_in([f"{','.join(others)} {rest}"], name).keys
    return f"{','.join([*others, f'!{name}'] if still_matches else others)} {rest}"
