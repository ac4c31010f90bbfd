"""Chooses the algorithms to offer a server, and explains a handshake that found none in common."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

import asyncssh

from ...errors import ToolError
from ...redaction.secrets import redact
from .credentials import local_path
from .internals import check_ssh_config
from .login import SSHLogin

# asyncssh prefers ChaCha20, which takes several times as much CPU for each packet.
_FAST_CIPHERS_FIRST = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr"
_LEGACY_HOST_KEYS = ["ssh-dss"]
_MISMATCH = re.compile(r"No matching (.+) algorithm found, sent \S+ and received (\S+)")
_OPTION_OF_KIND = {
    "key exchange": "KexAlgorithms",
    "host key": "HostKeyAlgorithms",
    "encryption": "Ciphers",
    "MAC": "MACs",
}
_NOT_ALGORITHMS = ("ext-info-", "kex-strict-")  # these announce features, in the key exchange list
_MAX_QUOTED_CHARACTERS = 300


class AlgorithmSettings(NamedTuple):
    """The two lists of algorithms that we pass to asyncssh, which then ignores the ssh_config's own."""

    ciphers: str | None = None
    host_keys: str | None = None

    @property
    def encryption_algs(self) -> str | tuple[()]:
        return () if self.ciphers else _FAST_CIPHERS_FIRST  # given (), asyncssh follows the ssh_config

    def host_key_algs(self, ours: list[str]) -> list[str]:
        """Apply `HostKeyAlgorithms` to our list, which keeps its order: trusted keys come first."""
        if not self.host_keys:
            return ours
        patterns = self.host_keys.lstrip("+-^").split(",")
        known = dict.fromkeys([*ours, *_LEGACY_HOST_KEYS])
        named = [name for name in known if any(fnmatchcase(name, pattern) for pattern in patterns)]
        if self.host_keys.startswith("-"):
            return [name for name in ours if name not in named]
        return list(dict.fromkeys([*ours, *named])) if self.host_keys.startswith(("+", "^")) else named


def read_algorithm_settings(login: SSHLogin) -> AlgorithmSettings:
    """Read the lines of the target's ssh_config that apply to it."""
    if login.ssh_config:
        check_ssh_config(local_path(login.ssh_config), login.user, login.host, login.port)
    config = asyncssh.SSHClientConnectionOptions(
        config=[local_path(login.ssh_config)] if login.ssh_config else None,
        host=login.host,
        port=() if login.port == 22 else login.port,
        username=login.user,
        client_keys=None,
        known_hosts=None,
        gss_host=None,
        x509_trusted_certs=None,
    ).config
    ciphers, host_keys = (str(config.get(option, "")) for option in ("Ciphers", "HostKeyAlgorithms"))
    return AlgorithmSettings(ciphers, host_keys)


def mismatch_error(error: Exception, login: SSHLogin) -> ToolError | None:
    """Return an error with the remedy if `error` says that the two sides share no algorithm of some kind."""
    found = _MISMATCH.search(str(error))
    if not (found and found[1] in _OPTION_OF_KIND):
        return None
    offered = [name for name in found[2].split(",") if not name.startswith(_NOT_ALGORITHMS)]
    names = redact(",".join(offered))[:_MAX_QUOTED_CHARACTERS]
    line = f"{_OPTION_OF_KIND[found[1]]} +{names}"
    file = login.ssh_config or "a file, and name that file in ssh_config"
    return ToolError(
        f"Cannot connect to {login.address}: none of its {found[1]} algorithms is enabled here. It offers "
        f"{names}. To allow them, the operator adds the line `{line}` to {file}.",
        step="login",
        config_key="ssh_config",
    )
