"""Decides which host keys to trust."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import asyncssh

from ...errors import ToolError
from .known_hosts import Known, KnownHosts, host_name, public_text
from .target import SSHTarget

# One entry a kind of key, best first, with the signature algorithms that prove it.
_ALGORITHMS = {
    "ssh-ed25519": ["ssh-ed25519"],
    "ecdsa-sha2-nistp256": ["ecdsa-sha2-nistp256"],
    "ecdsa-sha2-nistp384": ["ecdsa-sha2-nistp384"],
    "ecdsa-sha2-nistp521": ["ecdsa-sha2-nistp521"],
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
}
_CERTIFICATES = [f"{name}-cert-v01@openssh.com" for names in _ALGORITHMS.values() for name in names]
_NOTHING = Known([], [], [])


class HostKeyCheck:
    """Judges the keys that one target offers, and remembers why it refused.

    A server shows one of its keys a handshake: that of the first kind that we ask for. So a
    refusal can be `worth_another_try`, asking for other kinds.
    """

    def __init__(self, target: SSHTarget) -> None:
        self._target = target
        self._file = KnownHosts(Path(target.known_hosts) if target.known_hosts else None)
        self._host, self._port = target.host, target.port
        self._refused_kinds: set[str] = set()
        self._certificate_refused = False
        self._asked_for: list[str] = []
        self.refusal: ToolError | None = None
        self.passed = False

    def options(self) -> dict[str, Any]:
        """With these, asyncssh trusts nothing by itself, and asks about every key."""
        self._asked_for = self._algorithms()
        return {"known_hosts": self._only_revoked, "server_host_key_algs": self._asked_for}

    @property
    def worth_another_try(self) -> bool:
        return self._algorithms() not in ([], self._asked_for)

    def accepts(self, key: asyncssh.SSHKey) -> bool:
        try:
            self._judge(key)
        except ToolError as refusal:
            self.refusal = self.refusal or refusal
            return False
        self.refusal, self.passed = None, True
        return True

    def accepts_authority(self, key: asyncssh.SSHKey) -> bool:
        self._certificate_refused = key not in self._known().authorities
        if not self._certificate_refused:
            self.refusal, self.passed = None, True
        return not self._certificate_refused

    def _algorithms(self) -> list[str]:
        known = self._known()
        kinds = dict.fromkeys([*(key.get_algorithm() for key in known.keys), *_ALGORITHMS])
        plain = [
            name
            for kind in kinds
            if kind not in self._refused_kinds
            for name in _ALGORITHMS.get(kind, [kind])
        ]
        return [*_CERTIFICATES, *plain] if known.authorities and not self._certificate_refused else plain

    def _only_revoked(self, host: str, address: str, port: int | None) -> Known:
        # Only now is the name certain, as an ssh config may have turned it into another.
        self._host, self._port = host, port or 22
        return Known([], [], self._known().revoked)

    def _judge(self, key: asyncssh.SSHKey) -> None:
        name = host_name(self._host, self._port)
        if pinned := self._target.host_key_fingerprint:
            if key.get_fingerprint() != pinned.rstrip("="):
                self._refused_kinds.add(key.get_algorithm())  # a fingerprint does not tell its kind
                raise _refusal(
                    f"The host key of {name} is {key.get_fingerprint()}, but host_key_fingerprint is "
                    f"{pinned}. If the machine was rebuilt, the operator puts the new one in the config.",
                    "host_key_fingerprint",
                )
            return
        known = self._known()
        if not (known.keys or known.authorities or self._target.known_hosts):
            try:
                self._file.add(name, key)
            except OSError as error:
                raise self._unusable_file(error) from None
        elif key not in known.keys:
            raise _untrusted(name, key, known.keys, self._file.path)

    def _known(self) -> Known:
        if self._target.host_key_fingerprint:
            return _NOTHING
        try:
            known = self._file.about(host_name(self._host, self._port))
            if self._target.known_hosts and not (known.keys or known.authorities):
                self._file.path.stat()  # a misspelt name must not pass for an empty file
                on_any_port = self._file.about(host_name(self._host, None))  # as ssh does
                return on_any_port._replace(revoked=known.revoked + on_any_port.revoked)
            return known
        except OSError as error:
            raise self._unusable_file(error) from None

    def _unusable_file(self, error: OSError) -> ToolError:
        problem = f"{self._file.path}: {error.strerror or error}"
        if self._target.known_hosts:
            return _refusal(f"Cannot read the known hosts in {problem}.", "known_hosts")
        return _refusal(
            f"Cannot keep host keys in {problem}. The operator mends that file, sets APTL_STATE_DIR to a "
            "writable folder, or pins host_key_fingerprint.",
            "host_key_fingerprint",
        )


def _untrusted(name: str, key: asyncssh.SSHKey, known: list[asyncssh.SSHKey], file: Path) -> ToolError:
    was = " or ".join(one.get_fingerprint() for one in known)
    finding = f"has changed from {was} to" if known else f"is not trusted by {file}. It is"
    # A client often starts the server from an environment that is in nobody's PATH.
    program = ["aptl-mcp"] if shutil.which("aptl-mcp") else [sys.executable, "-m", "aptl_mcp_common"]
    remedy = shlex.join([*program, "trust", "--file", str(file), name, public_text(key)])
    return _refusal(
        f"The host key of {name} {finding} {key.get_fingerprint()}. Nothing was sent. "
        f"If the machine was rebuilt, the operator accepts the new key with: {remedy}",
        "known_hosts",
    )


def _refusal(message: str, config_key: str) -> ToolError:
    return ToolError(message, step="host key", config_key=config_key)
