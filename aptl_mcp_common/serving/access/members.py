"""Turns an entry of the access file into a caller's rights and targets on one server."""

from collections.abc import Set
from pathlib import Path

from ...config.models import Config
from ...dispatch.callers import Caller
from ...errors import ConfigError
from ...files.watching import FileWatch
from ...logs import logger
from ...runtime import Runtime
from .grants import Grant
from .values import (
    env_file_path,
    make_transfer_folders,
    own_configs,
    own_values,
    require_no_secret,
    warn_of_unused,
)

_PAUSED = "Your access is paused by the instructor. Your shells stay open. Call again later."
_UNUSABLE_VALUES = "Your own settings on this server cannot be used. The operator finds the cause in its log."


class Member:
    """A caller that the access file lists, with the grant and the values that it has now."""

    def __init__(self, caller: Caller, grant: Grant, runtime: Runtime, access_file: Path) -> None:
        self.caller = caller
        self.grant = grant
        self._runtime = runtime
        self._access_file = access_file
        self._env_file: FileWatch | None = None
        self._values: dict[str, str] = {}
        self._own_configs: dict[str, Config] = {}
        self._warnings: set[str] = set()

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
