"""Finds the caller that a token belongs to, and keeps the callers up to date with the access file."""

import hmac
import os
import re
from collections.abc import Callable, Mapping, Set
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path

from ..config.files import absolute
from ..config.models import Config
from ..config.variables import read_variables
from ..dispatch.callers import Caller
from ..dispatch.catalog import Catalog
from ..dispatch.limits import Limits
from ..errors import ConfigError
from ..util.file_watch import FileWatch
from ..util.logs import logger
from .file import SHARED_TOKEN_CALLER, Grant, read_grants, token_hash

TOKEN_VARIABLE = "APTL_MCP_TOKEN"
MIN_TOKEN_LENGTH = 32
_HOW_TO_MAKE_A_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'

OnChange = Callable[[Caller, Set[str]], None]
"""Is called with a caller whose rights may have changed, and the names of the tools that it has lost."""


def token_from_environment(env_file: str | PathLike[str] | None) -> str | None:
    """Read the shared token from the environment, `env_file` or the working folder's `.env`."""
    files = [*filter(os.path.isfile, [Path(".env")]), *([absolute(env_file)] if env_file else [])]
    return read_variables(files, os.environ)[0].get(TOKEN_VARIABLE)


class Authenticator:
    """The callers of an HTTP server: the holder of the shared token, and those in the access file.

    The file is read again whenever it changes. While it cannot be used, its callers are refused,
    but they keep their sessions.
    """

    def __init__(
        self,
        catalog: Catalog,
        servers: Mapping[str, Config],
        *,
        token: str | None,
        file: Path | None,
        read_only: bool,
        limits: Limits,
        on_change: OnChange,
    ) -> None:
        self._catalog = catalog
        self._servers = servers
        self._read_only = read_only
        self._limits = limits
        self._on_change = on_change
        self._watch = FileWatch(file) if file else None
        # Both are keyed by the hash of the token.
        self._shared_token_caller: dict[str, Caller] = {}
        self._file_callers: dict[str, Caller] = {}
        self.file_error: str | None = None
        """Why the access file cannot be used now, or `None` if it can."""
        if token is not None:
            caller = Caller(SHARED_TOKEN_CALLER, read_only=read_only, limits=limits)
            self._shared_token_caller[token_hash(_validated_token(token))] = caller
        if self._watch and self._watch.changed():
            self._apply(read_grants(self._watch.path))
        if not (self._shared_token_caller or self._file_callers):
            raise ConfigError(
                f"{file} has no callers. Add one with aptl-mcp access add."
                if file
                else f"--http needs a token. Set {TOKEN_VARIABLE}, or give --access-file. "
                + _HOW_TO_MAKE_A_TOKEN
            )

    @property
    def callers(self) -> list[Caller]:
        return [*self._shared_token_caller.values(), *self._file_callers.values()]

    def identify(self, token: bytes) -> Caller | None:
        """Return the caller that has this token, if any. Tokens are compared in constant time."""
        self.refresh()
        if len(token) < MIN_TOKEN_LENGTH:  # a short token is refused even if its hash is in the file
            return None
        given, found = token_hash(token), None
        for callers in ({} if self.file_error else self._file_callers, self._shared_token_caller):
            for known, caller in callers.items():
                if hmac.compare_digest(known, given):
                    found = caller
        return found

    def refresh(self) -> None:
        """Read the access file again if it has changed, and apply it."""
        if not (self._watch and (self._watch.changed() or self.file_error)):
            return
        try:
            grants = read_grants(self._watch.path)
        except ConfigError as error:
            if self.file_error != str(error):
                logger.error("The access file's callers are refused until it is fixed. %s", error)
            self.file_error = str(error)
        else:
            self.file_error = None
            self._apply(grants)

    def revoke_all(self) -> None:
        """Revoke every caller, because the server is stopping."""
        for caller in self.callers:
            self._on_change(caller, caller.revoke(self._catalog))

    def _apply(self, grants: Mapping[str, Grant]) -> None:
        before, self._file_callers = self._file_callers, {}
        for name, grant in grants.items():
            tools, read_only = self._granted_tools(grant), grant.read_only or self._read_only
            known = before.get(grant.token_sha256)
            if not tools and (known is None or known.tools):  # warn once, not at every later edit
                logger.warning("%s has no tool here. The servers are: %s.", name, ", ".join(self._servers))
            if known and known.name == name:
                caller = before.pop(grant.token_sha256)
                self._on_change(caller, caller.grant(tools, read_only, self._catalog))
            else:
                caller = Caller(name, tools=tools, read_only=read_only, limits=self._limits)
            self._file_callers[grant.token_sha256] = caller
        for revoked in before.values():
            self._on_change(revoked, revoked.revoke(self._catalog))

    def _granted_tools(self, grant: Grant) -> set[str]:
        configs = [config for name, config in self._servers.items() if {name, "*"} & set(grant.servers)]
        return {
            name
            for name, entry in self._catalog.entries.items()
            if any(entry.config is config for config in configs)
            and any(fnmatchcase(name, one) or fnmatchcase(entry.tool.name, one) for one in grant.tools)
        }


def _validated_token(token: str) -> bytes:
    token = token.strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise ConfigError(
            f"{TOKEN_VARIABLE} must have at least {MIN_TOKEN_LENGTH} characters. {_HOW_TO_MAKE_A_TOKEN}"
        )
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError(
            f"{TOKEN_VARIABLE} may hold only ASCII letters, digits and punctuation. {_HOW_TO_MAKE_A_TOKEN}"
        )
    return token.encode()
