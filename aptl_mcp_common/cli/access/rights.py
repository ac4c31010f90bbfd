"""Converts the flags of `access` into a caller's entry, and checks its values against the configs."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ...access.values import env_file_path, own_configs, own_values, require_no_secret, warn_of_unused
from ...config.files import absolute
from ...config.loading import Draft
from ...config.shipped import shipped_configs
from ...dispatch.catalog import Catalog
from ...errors import ConfigError, suggestion
from ...util.logs import logger
from ...util.times import parse_deadline

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class RightsReader:
    """Makes the entries of one access file. It remembers the configs that it has read."""

    def __init__(self, access_file: Path) -> None:
        self._access_file = access_file
        self._names: dict[str, str] = {}
        """The name that the file stores, for each value of `--server` so far."""
        self._drafts: dict[str, Draft] = {}
        self._catalogs: dict[str, Catalog] = {}

    def changed(self, name: str, entry: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
        """Return a caller's entry with the flags applied. A flag that is `None` or `()` was not given."""
        given = {key: value for key, value in flags.items() if value not in (None, ())}
        changed = {**entry, **given}
        if "servers" in given:
            changed["servers"] = [self._server_name(one) for one in split_at_commas(given["servers"])]
        if "tools" in given:
            changed["tools"] = split_at_commas(given["tools"])
        if "approve" in given:
            changed["approve"] = split_at_commas(given["approve"])
        if "expires" in given:
            changed["expires"] = _expiry(given["expires"])
        if "env_file" in given:
            changed["env_file"] = self._stored_path(given["env_file"]) if given["env_file"] else None
        if "values" in given:
            values = {**entry.get("values", {}), **dict(map(_assignment, given["values"]))}
            changed["values"] = {variable: value for variable, value in values.items() if value}
        if given.keys() & {"servers", "values", "env_file"}:
            self._check_values(name, changed)
        if given.keys() & {"servers", "approve"}:
            self._check_approve(name, changed)
        return changed

    def variables_of(self, servers: Iterable[str]) -> set[str] | None:
        """Return the variables that these values of `--server` use, or `None` if a config is not at hand."""
        names = {self._server_name(one) for one in split_at_commas(servers)}
        drafts = self._drafts_at_hand(names)
        return (
            {one for draft in drafts.values() for one in draft.variables} if names == drafts.keys() else None
        )

    def _drafts_at_hand(self, servers: Collection[str]) -> dict[str, Draft]:
        """Return the configs of those servers that are shipped, or that were given by their paths."""
        for server in servers:
            if server not in self._drafts and server in shipped_configs():
                self._drafts[server] = Draft.read(server, None)
        return {server: self._drafts[server] for server in servers if server in self._drafts}

    def _server_name(self, given: str) -> str:
        if given not in self._names:
            self._names[given] = given
            if given.endswith(".json"):
                draft = Draft.read(given, None)
                self._names[given] = draft.load().server.name
                self._drafts[self._names[given]] = draft
            warn_of_typos([self._names[given]])
        return self._names[given]

    def _stored_path(self, given: str) -> str:
        """Return a path as the file stores it: relative if it is below the file, so that both can move."""
        path, folder = absolute(given), self._access_file.resolve().parent
        return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()

    def _check_values(self, name: str, entry: Mapping[str, Any]) -> None:
        """Try the values on those of the caller's configs that are at hand. The server checks the others."""
        plain, env_file = entry.get("values", {}), entry.get("env_file")
        values = own_values(plain, env_file_path(env_file, self._access_file) if env_file else None)
        if not values:
            return
        drafts = self._drafts_at_hand(entry["servers"])
        if drafts.keys() == set(entry["servers"]):
            warn_of_unused(name, values, drafts.values())
        own_configs(name, values, drafts)
        require_no_secret(plain, values, drafts.values())

    def _check_approve(self, name: str, entry: Mapping[str, Any]) -> None:
        """Warn of a pattern that gates nothing, since a typo would let the calls run without approval."""
        patterns, drafts = entry.get("approve"), self._drafts_at_hand(entry["servers"])
        # An instructor has further tools, which only the server knows.
        if not patterns or drafts.keys() != set(entry["servers"]) or entry.get("instructor"):
            return
        for server in drafts.keys() - self._catalogs.keys():
            self._catalogs[server] = Catalog([drafts[server].validate()])
        catalogs = [self._catalogs[server] for server in drafts]
        for pattern in patterns:
            if not any(catalog.gated_by([pattern]) for catalog in catalogs):
                tools = (one.tool.name for catalog in catalogs for one in catalog.entries.values())
                message = "%s needs approval for %s, but no tool of its servers matches that.%s"
                logger.warning(message, name, pattern, suggestion(pattern, tools))


def split_at_commas(options: Iterable[str]) -> list[str]:
    """Return the distinct values of a flag that may be repeated, or may hold a list with commas."""
    items = (item.strip() for option in options for item in option.split(","))
    return list(dict.fromkeys(filter(None, items)))


def warn_of_typos(servers: Iterable[str]) -> None:
    """Warn of each name that is close to a shipped server's.

    This is not an error, because the name may belong to a config on another machine.
    """
    for name in dict.fromkeys(servers):
        if name not in shipped_configs() and (guess := suggestion(name.lower(), shipped_configs())):
            logger.warning("%r is not a shipped server, so it must be a config's server.name.%s", name, guess)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and VARIABLE_NAME.fullmatch(name.strip())):
        raise ConfigError("--set takes NAME=VALUE, such as RED_SSH_PORT=2101.")
    return name.strip(), value


def _expiry(given: str) -> datetime | None:
    if given.strip().lower() in ("", "never"):
        return None
    try:
        return parse_deadline(given, datetime.now(UTC))
    except ValueError as error:
        raise ConfigError(f"{given[:100]!r} is no time at which access can expire: {error}.") from None
