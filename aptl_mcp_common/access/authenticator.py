"""The callers of a running server, kept in step with the access file."""

import hmac
import re
from collections.abc import Callable, Mapping, Set
from fnmatch import fnmatchcase
from pathlib import Path

from ..config.models import Config
from ..dispatch.catalog import Catalog
from ..errors import ConfigError
from ..redaction.secrets import ALL_SECRETS
from ..util.file_watch import FileWatch
from ..util.logs import logger
from .callers import Caller
from .file import SHARED_TOKEN_CALLER, Grant, read_grants, token_hash
from .limits import Limits

TOKEN_VARIABLE = "APTL_MCP_TOKEN"
MIN_TOKEN_LENGTH = 32
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'

OnChange = Callable[[Caller, Set[str]], None]
"""Gets a caller whose rights may have changed, and the tools that it lost."""


class Roster:
    """While the file cannot be used, it admits none of the file's callers, and forgets none."""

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
        self._shared: dict[str, Caller] = {}
        self._listed: dict[str, Caller] = {}
        self.fault: str | None = None
        """Why the file cannot be used."""
        if token is not None:
            caller = Caller(SHARED_TOKEN_CALLER, read_only=read_only, limits=limits)
            self._shared[token_hash(_checked(token))] = caller
        if self._watch and self._watch.changed():
            self._apply(read_grants(self._watch.path))
        if not (self._shared or self._listed):
            raise ConfigError(
                f"{file} has no callers. Add one with aptl-mcp access add."
                if file
                else f"--http needs a token. Set {TOKEN_VARIABLE}, or give --access-file. {_MAKE_ONE}"
            )

    def identify(self, token: bytes) -> Caller | None:
        self.refresh()
        if len(token) < MIN_TOKEN_LENGTH:  # even if its hash was put in the file by hand
            return None
        given, found = token_hash(token), None
        for callers in ({} if self.fault else self._listed, self._shared):
            for known, caller in callers.items():
                if hmac.compare_digest(known, given):
                    found = caller
        return found

    def refresh(self) -> None:
        if not (self._watch and (self._watch.changed() or self.fault)):
            return
        try:
            grants = read_grants(self._watch.path)
        except ConfigError as error:
            if self.fault != str(error):
                logger.error("The access file's callers are refused until it is mended. %s", error)
            self.fault = str(error)
        else:
            self.fault = None
            self._apply(grants)

    def _apply(self, grants: Mapping[str, Grant]) -> None:
        before, self._listed = self._listed, {}
        for name, grant in grants.items():
            tools, read_only = self._tools_of(grant), grant.read_only or self._read_only
            known = before.get(grant.token_sha256)
            if not tools and (known is None or known.tools):  # once, and not at each later edit
                logger.warning("%s has no tool here. The servers are: %s.", name, ", ".join(self._servers))
            if known and known.name == name:
                caller = before.pop(grant.token_sha256)
                self._on_change(caller, caller.grant(tools, read_only, self._catalog))
            else:
                caller = Caller(name, tools=tools, read_only=read_only, limits=self._limits)
            self._listed[grant.token_sha256] = caller
        for revoked in before.values():
            self._on_change(revoked, revoked.revoke(self._catalog))

    def _tools_of(self, grant: Grant) -> set[str]:
        configs = [config for name, config in self._servers.items() if {name, "*"} & set(grant.servers)]
        return {
            name
            for name, entry in self._catalog.entries.items()
            if any(entry.config is config for config in configs)
            and any(fnmatchcase(name, one) or fnmatchcase(entry.tool.name, one) for one in grant.tools)
        }


def _checked(token: str) -> bytes:
    token = token.strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise ConfigError(f"{TOKEN_VARIABLE} must have at least {MIN_TOKEN_LENGTH} characters. {_MAKE_ONE}")
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError(f"{TOKEN_VARIABLE} may hold only ASCII letters, digits and marks. {_MAKE_ONE}")
    ALL_SECRETS.add(token)
    return token.encode()
