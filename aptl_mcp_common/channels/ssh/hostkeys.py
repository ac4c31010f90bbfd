"""Decides which host keys to trust, and keeps them in a known-hosts file in OpenSSH's format."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import asyncssh

from ...errors import ConfigError, ToolError
from ...files.writing import make_private_folder, replace_file, state_folder
from ...text.invocation import command_line
from .algorithms import AlgorithmSettings
from .login import SSHLogin

MAX_CHARACTERS = 4 * 2**20

_HOST_AND_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+)):(?P<port>\d+)")
# The key types in order of preference, each with its signature algorithms.
_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    "ecdsa-sha2-nistp256": ["ecdsa-sha2-nistp256"],
    "ecdsa-sha2-nistp384": ["ecdsa-sha2-nistp384"],
    "ecdsa-sha2-nistp521": ["ecdsa-sha2-nistp521"],
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
}
_CERTIFICATES = [f"{name}-cert-v01@openssh.com" for names in _ALGORITHMS.values() for name in names]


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


class HostKeyCheck:
    """Checks the host keys that one target presents, and remembers the reason for a refusal.

    In each handshake, a server presents only one of its keys: that of the first type on our list that
    it has. After a refusal, `should_retry` says whether a new handshake could ask for other types.
    """

    def __init__(self, login: SSHLogin) -> None:
        self._login = login
        self._file = KnownHosts(Path(login.known_hosts) if login.known_hosts else None)
        self._host, self._port = login.host, login.port
        self._refused_types: set[str] = set()
        self._certificate_refused = False
        self._settings = AlgorithmSettings()
        self._asked_for: list[str] = []
        self.refusal: ToolError | None = None
        self.passed = False

    def options(self, settings: AlgorithmSettings) -> dict[str, Any]:
        """Return options that make asyncssh trust no key by itself, and call us to check each one."""
        self._settings = settings
        self._asked_for = self._algorithms()
        return {"known_hosts": self._revoked_keys_only, "server_host_key_algs": self._asked_for}

    @property
    def should_retry(self) -> bool:
        return self._algorithms() not in ([], self._asked_for)

    def accepts(self, key: asyncssh.SSHKey) -> bool:
        try:
            self._verify(key)
        except ToolError as refusal:
            self.refusal = self.refusal or refusal
            return False
        self.refusal, self.passed = None, True
        return True

    def accepts_authority(self, key: asyncssh.SSHKey) -> bool:
        self._certificate_refused = key not in self._known_keys().authorities
        if not self._certificate_refused:
            self.refusal, self.passed = None, True
        return not self._certificate_refused

    def _algorithms(self) -> list[str]:
        """Return the algorithms to ask for, with those of the keys that we already trust first."""
        known = self._known_keys()
        key_types = dict.fromkeys([*(key.get_algorithm() for key in known.keys), *_ALGORITHMS])
        plain = [
            name
            for key_type in key_types
            if key_type not in self._refused_types
            for name in _ALGORITHMS.get(key_type, [key_type])
        ]
        certificates = _CERTIFICATES if known.authorities and not self._certificate_refused else []
        return self._settings.host_key_algs([*certificates, *plain])

    def _revoked_keys_only(self, host: str, address: str, port: int | None) -> KnownKeys:
        """Answer asyncssh's look-up of the host with the revoked keys only."""
        # The host's real name is known only now, because an ssh_config may have replaced it.
        self._host, self._port = host, port or 22
        return KnownKeys([], [], self._known_keys().revoked)

    def _verify(self, key: asyncssh.SSHKey) -> None:
        """Raise `ToolError` unless the key is trusted. On first use, store the key as trusted."""
        name = host_name(self._host, self._port)
        if pinned := self._login.host_key_fingerprint:
            if key.get_fingerprint() != pinned.rstrip("="):
                self._refused_types.add(key.get_algorithm())  # the pinned key may be of another type
                raise _refusal(
                    f"The host key of {name} is {key.get_fingerprint()}, but host_key_fingerprint is "
                    f"{pinned}. If the machine was rebuilt, the operator must update the fingerprint.",
                    "host_key_fingerprint",
                )
            return
        if not (self._login.has_lasting_host_key or self._login.known_hosts):
            return
        known = self._known_keys()
        if not (known.keys or known.authorities or self._login.known_hosts):
            try:
                self._file.add(name, key)
            except OSError as error:
                raise self._unusable_file_error(error) from None
        elif key not in known.keys:
            raise _untrusted_key_error(name, key, known.keys, self._file.path)

    def _known_keys(self) -> KnownKeys:
        if self._login.host_key_fingerprint:
            return KnownKeys([], [], [])
        try:
            known = self._file.lookup(host_name(self._host, self._port))
            if self._login.known_hosts and not (known.keys or known.authorities):
                self._file.path.stat()  # raises if the file is missing, which would otherwise look empty
                on_any_port = self._file.lookup(host_name(self._host, None))  # ssh does the same
                return on_any_port._replace(revoked=known.revoked + on_any_port.revoked)
            return known
        except OSError as error:
            raise self._unusable_file_error(error) from None

    def _unusable_file_error(self, error: OSError) -> ToolError:
        problem = f"{self._file.path}: {error.strerror or error}"
        if self._login.known_hosts:
            return _refusal(f"Cannot read the known hosts in {problem}.", "known_hosts")
        return _refusal(
            f"Cannot keep host keys in {problem}. The operator can repair that file, set APTL_STATE_DIR to a "
            "writable folder, or set host_key_fingerprint.",
            "host_key_fingerprint",
        )


def _untrusted_key_error(
    name: str, key: asyncssh.SSHKey, known: list[asyncssh.SSHKey], file: Path
) -> ToolError:
    old_fingerprints = " or ".join(one.get_fingerprint() for one in known)
    finding = f"has changed from {old_fingerprints} to" if known else f"is not trusted by {file}. It is"
    remedy = command_line("trust", "--file", str(file), name, public_text(key))
    return _refusal(
        f"The host key of {name} {finding} {key.get_fingerprint()}. Nothing was sent. "
        f"If the machine was rebuilt, the operator accepts the new key with: {remedy}",
        "known_hosts",
    )


def _refusal(message: str, config_key: str) -> ToolError:
    return ToolError(message, step="host key", config_key=config_key)
