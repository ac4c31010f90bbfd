"""Reads and writes a known-hosts file in OpenSSH's format."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import asyncssh

from ...errors import ConfigError
from ...util.files import make_private_folder, replace_file, state_folder

_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+)):(?P<port>\d+)")


class Known(NamedTuple):
    """What a file says about one host."""

    keys: list[asyncssh.SSHKey]
    authorities: list[asyncssh.SSHKey]
    revoked: list[asyncssh.SSHKey]


class KnownHosts:
    """Like ssh, it passes over the lines that it cannot read. They stay in the file."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path.expanduser().absolute() if path else state_folder() / "known_hosts"

    def about(self, name: str) -> Known:
        return _known_in(self._lines(), name)

    def add(self, name: str, key: asyncssh.SSHKey) -> None:
        make_private_folder(self.path.parent)
        unended = any(not line.endswith("\n") for line in self._lines())
        # One appended line, so that servers which share the file lose none of each other's.
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" * unended + f"{name} {public_text(key)}\n")

    def replace(self, name: str, public_key: str) -> str:
        """Trust this key alone for `name`, and return its fingerprint."""
        try:
            key = asyncssh.import_public_key(public_key)
        except ValueError:
            raise ConfigError("That is not a public key in OpenSSH's format.") from None
        name = _as_ssh_writes(name)
        if key in self.about(name).revoked:
            raise ConfigError(f"That key is revoked in {self.path}.")
        kept = "".join(_without(name, line.rstrip("\n") + "\n") for line in self._lines())
        path = self.path.resolve()
        make_private_folder(path.parent)
        replace_file(path, f"{kept}{name} {public_text(key)}\n")
        return key.get_fingerprint()

    def _lines(self) -> list[str]:
        try:
            with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
                lines = list(file)
        except FileNotFoundError:
            return []
        if lines and "\0" in lines[0]:
            raise OSError("it is not saved as UTF-8 text")
        return lines


def host_name(host: str, port: int | None) -> str:
    return host.lower() if port in (22, None) else f"[{host.lower()}]:{port}"


def public_text(key: asyncssh.SSHKey) -> str:
    return " ".join(key.export_public_key().decode().split()[:2])


def _as_ssh_writes(name: str) -> str:
    if not re.fullmatch(r"[^\s,*?!#@|]+", name):
        raise ConfigError("Name one host, as HOST or HOST:PORT.")
    parts = _WITH_PORT.fullmatch(name)
    return host_name(parts["bracketed"] or parts["plain"], int(parts["port"])) if parts else name.lower()


def _known_in(lines: list[str], name: str) -> Known:
    hosts = asyncssh.SSHKnownHosts()
    for line in lines:
        with suppress(ValueError):
            hosts.load(line)
    # The port is part of the name, or the key of port 22 would be expected on every other port.
    keys, authorities, revoked, *_ = hosts.match(name, "", None)
    return Known(list(keys), list(authorities), list(revoked))


def _without(name: str, line: str) -> str:
    """The line as it has to be for its key to stand for every host that it did, but `name`."""
    if not _known_in([line], name).keys:
        return line
    hosts, rest = line.split(None, 1)
    others = [host for host in hosts.split(",") if host.lower() != name and not host.startswith("|")]
    if not others:
        return ""
    still_matches = _known_in([f"{','.join(others)} {rest}"], name).keys
    return f"{','.join([*others, f'!{name}'] if still_matches else others)} {rest}"
