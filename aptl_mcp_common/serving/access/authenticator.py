"""Finds the caller that a token belongs to, and keeps the callers up to date with the access file."""

import asyncio
import hmac
import math
import re
import time
from collections.abc import Callable, Mapping, Set
from pathlib import Path

from ...concurrency.waiting import in_background
from ...config.models import Config
from ...dispatch.approvals import Approvals
from ...dispatch.callers import Caller
from ...dispatch.limits import Limits
from ...errors import ConfigError
from ...files.watching import FileWatch
from ...logs import logger
from ...runtime import Runtime
from .file import read_access_file, record_found_changes
from .grants import SHARED_TOKEN_CALLER, Grant, Pausing, token_hash
from .values import (
    env_file_path,
    make_transfer_folders,
    own_configs,
    own_values,
    require_no_secret,
    warn_of_unused,
)

TOKEN_VARIABLE = "APTL_MCP_TOKEN"
MIN_TOKEN_LENGTH = 32
_HOW_TO_MAKE_A_TOKEN = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'

OnChange = Callable[[Caller, Set[str]], None]
"""Is called with a caller whose rights may have changed, and the names of the tools that it has lost."""


_PAUSED = "Your access is paused by the instructor. Your shells stay open. Call again later."
_UNUSABLE_VALUES = "Your own settings on this server cannot be used. The operator finds the cause in its log."


class Member:
    """A caller that the access file lists. It turns its grant into its rights and targets on this server."""

    def __init__(self, caller: Caller, grant: Grant, runtime: Runtime, access_file: Path) -> None:
        self.caller = caller
        self.grant = grant
        self._runtime = runtime
        self._access_file = access_file
        self._env_file: FileWatch | None = None
        self._values: dict[str, str] = {}
        self._own_configs: dict[str, Config] = {}
        self._warnings: set[str] = set()

    @property
    def values(self) -> Mapping[str, str] | None:
        """The values that its calls use, with those of its env file, or `None` if they cannot be used."""
        return None if self.caller.refusal == _UNUSABLE_VALUES else self._values

    def env_file_changed(self) -> bool:
        return self._env_file is not None and self._env_file.changed()

    def apply(self, grant: Grant, *, read_only: bool) -> Set[str]:
        """Give the caller this grant, and return the tools whose calls and shells must now be ended."""
        caller, catalog = self.caller, self._runtime.catalog
        before = caller.allowed_tools(catalog)
        self.grant = grant
        named = self._runtime.server_names()
        servers = {server for name, server in named.items() if {name, "*"} & set(grant.servers)}
        caller.refusal = _PAUSED if grant.paused else None
        try:
            self._apply_values(servers)
        except ConfigError as error:
            # The shared target is never used in its place. The caller keeps its shells meanwhile.
            logger.error("The calls of %s are refused until its values are fixed. %s", caller.name, error)
            caller.refusal = _UNUSABLE_VALUES
        granted = [entry for entry in catalog.entries.values() if entry.server.name in servers]
        caller.tools = {entry.name for entry in granted if any(map(entry.matches, grant.tools))}
        caller.read_only = grant.read_only or read_only
        caller.is_instructor = grant.instructor
        # On its own targets, the server's patterns may cover other tools than on the shared ones.
        caller.gated_tools = catalog.gated_by([*catalog.approve, *grant.approve], caller.name)
        caller.identity = [grant.token_sha256, self._values]
        self._warn_of_mistakes()
        after = caller.allowed_tools(catalog)
        # A tool that now goes to another target is a different entry.
        return {name for name, entry in before.items() if after.get(name) is not entry}

    def _apply_values(self, servers: Set[str]) -> None:
        name, runtime, path = self.caller.name, self._runtime, self.grant.env_file
        self._env_file = FileWatch(env_file_path(path, self._access_file)) if path else None
        self.env_file_changed()  # the watch starts now, before the file is read
        values = own_values(self.grant.values, self._env_file.path if self._env_file else None)
        drafts = {server: draft for server, draft in runtime.drafts.items() if server in servers}
        configs = own_configs(name, values, drafts)
        require_no_secret(self.grant.values, values, drafts.values())
        if values == self._values:  # the configs that it has are kept, and its shells with them
            configs = {server: self._own_configs.get(server, new) for server, new in configs.items()}
        else:
            warn_of_unused(name, values, drafts.values())
        for config in configs.values():
            runtime.secrets.include(config.secrets)
            make_transfer_folders(config)
        runtime.catalog.set_own_configs(name, configs)
        self._values, self._own_configs = values, configs

    def _warn_of_mistakes(self) -> None:
        """Warn of what is probably a typo: once, and not again at each later change."""
        name, catalog = self.caller.name, self._runtime.catalog
        warnings = {
            f"{name} needs approval for {pattern}, but no tool here matches that."
            for pattern in self.grant.approve
            if not catalog.gated_by([pattern], name)
        }
        if not (self.caller.tools or self.grant.instructor):
            warnings.add(
                f"{name} has no tool here. The servers are: {', '.join(self._runtime.server_names())}."
            )
        for warning in sorted(warnings - self._warnings):
            logger.warning("%s", warning)
        self._warnings = warnings


class Authenticator:
    """The callers of an HTTP server: the holder of the shared token, and those in the access file.

    The file is read again whenever it changes. While it cannot be used, its callers are refused,
    but they keep their sessions.
    """

    def __init__(
        self,
        runtime: Runtime,
        *,
        token: str | None,
        token_variable: str,
        file: Path | None,
        read_only: bool,
        limits: Limits,
        on_change: OnChange,
    ) -> None:
        self._runtime = runtime
        self.pausing = asyncio.Lock()
        """Is held by whoever pauses or resumes callers, since that takes several steps."""
        self._token_variable = token_variable
        self._read_only = read_only
        self._limits = limits
        self._on_change = on_change
        self.file = file
        self._watch = FileWatch(file) if file else None
        self.grants: Mapping[str, Grant] = {}
        """The entries of the access file by name, including those that have expired."""
        self._members: dict[str, Member] = {}
        """The file's callers that have not expired, by name."""
        self._shared_token_pausing = Pausing()
        self.unsaved_pauses: dict[str, Pausing] = {}
        """The pauses that were made while the access file could not be written, by caller."""
        self.withdrawals: set[asyncio.Task[None]] = set()
        """The tasks that are deleting requests for approval, whose callers have lost the right to them."""
        self._next_expiry = math.inf
        self._shared_token_caller: dict[str, Caller] = {}
        """At most one caller, under the hash of its token."""
        self.file_error: str | None = None
        """Why the access file cannot be used now, or `None` if it can."""
        if token is not None:
            caller = Caller(SHARED_TOKEN_CALLER, read_only=read_only, limits=limits)
            caller.refresh_rights = self.refresh
            self._shared_token_caller[token_hash(_validated_token(token, token_variable))] = caller

    def start(self) -> None:
        """Read the access file for the first time. Raise `ConfigError` if no one could call."""
        if self._watch and self._watch.changed():
            document = read_access_file(self._watch.path)
            self._shared_token_pausing = document.shared_token
            self._apply(document.callers)
        if not (self._shared_token_caller or self.grants):
            raise ConfigError(
                f"{self.file} has no callers. Add one with aptl-mcp access add."
                if self.file
                else f"--http needs a token. Set {self._token_variable}, or give --access-file. "
                + _HOW_TO_MAKE_A_TOKEN
            )

    @property
    def callers(self) -> list[Caller]:
        return [*self._shared_token_caller.values(), *(member.caller for member in self._members.values())]

    def pauses(self, *, saved_only: bool = False) -> dict[str, Pausing]:
        """Return whether and how each caller is paused, in the order of the file."""
        shared = {SHARED_TOKEN_CALLER: self._shared_token_pausing} if self._shared_token_caller else {}
        return {**self.grants, **shared, **({} if saved_only else self.unsaved_pauses)}

    def is_instructor(self, name: str) -> bool:
        return name in self._members and self._members[name].caller.is_instructor

    def values_of(self, name: str) -> Mapping[str, str] | None:
        """Return the own values that a caller's calls now use, or `None` if it has none that can be used."""
        return member.values if (member := self._members.get(name)) else None

    def identify(self, token: bytes) -> Caller | None:
        """Return the caller that has this token, if any. Tokens are compared in constant time."""
        self.refresh()
        if len(token) < MIN_TOKEN_LENGTH:  # a short token is refused even if its hash is in the file
            return None
        given, found = token_hash(token), None
        for member in () if self.file_error else self._members.values():
            if hmac.compare_digest(member.grant.token_sha256, given):
                found = member.caller
        for known, caller in self._shared_token_caller.items():
            if hmac.compare_digest(known, given):
                found = caller
        return found

    def refresh(self) -> None:
        """Read the access file again if it has changed, and end the access that has expired."""
        if self._watch and self._watch.changed():
            self._read_again(self._watch.path)
        if time.time() >= self._next_expiry:
            self._apply(self.grants)

    def poll(self) -> None:
        """Do what `refresh` does, apply changes to env files, and keep the shells of paused callers open."""
        if self._watch and self.file_error:  # the cause may pass with no change to the file
            self._read_again(self._watch.path)
        self.refresh()
        for member in self._members.values():
            if member.env_file_changed():
                self._update(member, member.grant)
                self._hold_queued_work()
        for caller in self.callers:
            if self._is_held(caller):  # it cannot use its sessions, so they are not idle
                for _, session in self._runtime.catalog.sessions_of(caller.name):
                    session.restart_idle_timer()

    def set_unsaved_pauses(self, pauses: Mapping[str, Pausing]) -> None:
        """Keep exactly these callers paused, besides those that the file says are."""
        self.unsaved_pauses = dict(pauses)
        self._apply(self.grants)

    def revoke_all(self) -> None:
        """Revoke every caller, because the server is stopping."""
        self.unsaved_pauses.clear()
        for caller in self.callers:
            caller.server_is_stopping = True
            self._on_change(caller, caller.revoke(self._runtime.catalog))

    def _read_again(self, path: Path) -> None:
        try:
            document = read_access_file(path)
        except ConfigError as error:
            if self.file_error != str(error):
                logger.error("The access file's callers are refused until it is fixed. %s", error)
            self.file_error = str(error)
            self._hold_queued_work()
            return
        self.file_error = None
        if document.callers != self.grants:
            record_found_changes(self.grants, document.callers, self._runtime.recorder)
        before, self._shared_token_pausing = self._shared_token_pausing, document.shared_token
        # Only a server knows whether the shared token is in use. Whoever holds `pausing` records it by name.
        if (
            self._shared_token_caller
            and before.paused != document.shared_token.paused
            and not self.pausing.locked()
        ):
            event = "access.resume" if before.paused else "access.pause"
            self._runtime.recorder.event(event, None, {"name": SHARED_TOKEN_CALLER}, essential=True)
        self._apply(document.callers)

    def _apply(self, grants: Mapping[str, Grant]) -> None:
        self.grants = grants
        current = {name: grant for name, grant in grants.items() if not grant.has_expired}
        for name in self.unsaved_pauses.keys() & current.keys():
            current[name] = current[name].model_copy(update={"paused": True})
        expiries = (grant.expires.timestamp() for grant in current.values() if grant.expires)
        self._next_expiry = min(expiries, default=math.inf)
        # Removals come first, because a new caller may take over the name of an old one.
        for name, member in list(self._members.items()):
            if name not in current or current[name].token_sha256 != member.grant.token_sha256:
                self._remove(member, has_expired=name in grants and name not in current)
        for name, grant in current.items():
            if name not in self._members:
                assert self.file
                caller = Caller(name, tools=set(), limits=self._limits)
                caller.refresh_rights = self.refresh
                self._members[name] = Member(caller, grant, self._runtime, self.file)
                self._update(self._members[name], grant)
            elif grant != self._members[name].grant:
                self._update(self._members[name], grant)
        for caller in self._shared_token_caller.values():
            caller.refusal = _PAUSED if self.pauses()[caller.name].paused else None
        self._hold_queued_work()

    def _hold_queued_work(self) -> None:
        """Hold back the queued work of each caller whose calls are refused, and let the others' go on."""
        for caller in self.callers:
            caller.pause.switch(self._is_held(caller))

    def _is_held(self, caller: Caller) -> bool:
        return bool(caller.refusal or (self.file_error and caller.name in self._members))

    def _update(self, member: Member, grant: Grant) -> None:
        lost = member.apply(grant, read_only=self._read_only)
        self._on_change(member.caller, lost)
        if lost:
            self._withdraw_requests(member.caller.name, lost)

    def _remove(self, member: Member, *, has_expired: bool) -> None:
        caller = member.caller
        self._on_change(caller, caller.revoke(self._runtime.catalog))
        self._runtime.catalog.set_own_configs(caller.name, {})
        caller.pause.switch(False)  # its work is stopped, and must not wait for ever to find that out
        del self._members[caller.name]
        self.unsaved_pauses.pop(caller.name, None)
        self._withdraw_requests(caller.name, None)
        if has_expired:
            self._runtime.recorder.event("access.expire", None, {"name": caller.name}, essential=True)

    def _withdraw_requests(self, name: str, tools: Set[str] | None) -> None:
        task = in_background(asyncio.to_thread(Approvals().withdraw, name, tools, time.time()))
        self.withdrawals.add(task)
        task.add_done_callback(self.withdrawals.discard)


def _validated_token(token: str, variable: str) -> bytes:
    token = token.strip()
    if len(token) < MIN_TOKEN_LENGTH:
        raise ConfigError(
            f"{variable} must have at least {MIN_TOKEN_LENGTH} characters. {_HOW_TO_MAKE_A_TOKEN}"
        )
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError(
            f"{variable} may hold only ASCII letters, digits and punctuation. {_HOW_TO_MAKE_A_TOKEN}"
        )
    return token.encode()
