"""Loads the credentials that a target names. No other key or agent is ever offered."""

import asyncio
import codecs
import errno
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import asyncssh

from ...errors import ToolError
from .login import FilePath, SSHLogin

MAX_KEY_BYTES = 2**20
_AGENT_TIMEOUT = 5


@asynccontextmanager
async def credentials_of(login: SSHLogin) -> AsyncIterator[dict[str, Any]]:
    """Yield asyncssh's login options. An agent's keys work only inside the `async with` block."""
    if not (login.key or login.password or login.agent or login.ssh_config):
        raise login_error("There is no way to log in: set ssh_key, ssh_password or ssh_agent.", "ssh_key")
    keys: list[asyncssh.SSHKeyPair] = []
    if login.key:  # read in a thread, because decrypting a key with bcrypt is slow
        keys += await asyncio.to_thread(read_key, local_path(login.key), login.passphrase)
    async with asyncssh.SSHAgentClient(os.environ.get("SSH_AUTH_SOCK", "")) as agent:
        if login.agent:
            try:
                keys += await _agent_keys(agent)
            except ToolError:
                if not (keys or login.password or login.ssh_config):
                    raise
        yield {
            # Given (), asyncssh looks for keys as ssh does; given None, it offers none.
            "client_keys": keys or (() if login.ssh_config else None),
            "passphrase": login.passphrase,
            "password": login.password,
            "agent_path": None,
        }


def local_path(path: FilePath) -> Path:
    return Path(path).expanduser()


def login_error(message: str, config_key: str) -> ToolError:
    return ToolError(message, step="login", config_key=config_key)


async def _agent_keys(agent: asyncssh.SSHAgentClient) -> list[asyncssh.SSHKeyPair]:
    if not (address := os.environ.get("SSH_AUTH_SOCK")):
        raise login_error(
            "ssh_agent is on, but SSH_AUTH_SOCK is not set. Most MCP clients pass it to a server only if "
            "it is listed in that server's entry in the client's settings.",
            "ssh_agent",
        )
    try:
        async with asyncio.timeout(_AGENT_TIMEOUT):
            keys = list(await agent.get_keys())
    except (OSError, ValueError):
        raise login_error(f"No SSH agent answers at SSH_AUTH_SOCK ({address}).", "ssh_agent") from None
    if not keys:
        raise login_error("The SSH agent holds no key. Add one with ssh-add.", "ssh_agent")
    return keys


def read_key(path: Path, passphrase: str | None) -> list[asyncssh.SSHKeyPair]:
    """Read a private key, with the certificate `<path>-cert.pub` if there is one."""
    try:
        text = _read_key_file(path)
    except OSError as error:
        raise login_error(f"Cannot read the SSH key {path}: {error.strerror}.", "ssh_key") from None
    try:
        key = asyncssh.import_private_key(text, passphrase)
    except ValueError as error:
        reason, config_key = _explain_bad_key(text, passphrase, error)
        raise login_error(f"Cannot use the SSH key {path}: {reason}.", config_key) from None
    try:
        certificate = asyncssh.import_certificate(_read_key_file(Path(f"{path}-cert.pub")))
        return list(asyncssh.load_keypairs([(key, certificate)]))
    except (OSError, ValueError):  # like ssh, continue without a certificate
        return list(asyncssh.load_keypairs([key]))


def _read_key_file(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read(MAX_KEY_BYTES + 1)) > MAX_KEY_BYTES:
            raise OSError(errno.EFBIG, f"it is larger than the limit of {MAX_KEY_BYTES // 2**20} MiB")
    return content.removeprefix(codecs.BOM_UTF8)


def _explain_bad_key(text: bytes, passphrase: str | None, error: ValueError) -> tuple[str, str]:
    """Return why a key file cannot be used, and the config key to correct."""
    if b"ENCRYPTED" in text or "passphrase" in str(error).lower():
        reason = "ssh_key_passphrase is wrong" if passphrase else "it needs ssh_key_passphrase"
        return reason, "ssh_key_passphrase"
    if text.startswith((b"ssh-", b"ecdsa-", b"sk-")) or b"PUBLIC KEY" in text:
        return "it is a public key. Set ssh_key to the private one, usually its name without .pub", "ssh_key"
    if text.startswith(b"PuTTY"):
        return "it is in PuTTY's format. Export it from PuTTYgen as an OpenSSH key", "ssh_key"
    return "it is not a whole private key in OpenSSH or PEM format, saved as UTF-8", "ssh_key"
