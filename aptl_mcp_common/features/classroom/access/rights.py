"""Converts the flags of `access` into a caller's entry, checks it against the configs, and shows it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from dateutil import parser

from aptl_mcp_common.cli.options import split_at_commas
from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.errors import ConfigError, suggestion
from aptl_mcp_common.logs import logger
from aptl_mcp_common.serving.access.file import read_grants
from aptl_mcp_common.serving.access.grants import Grant
from aptl_mcp_common.serving.access.values import (
    env_file_path,
    own_configs,
    own_values,
    require_no_secret,
    warn_of_unused,
)
from aptl_mcp_common.text.times import parse_deadline, parse_time

_TYPO = 0.75
"""How alike two names must be for one to count as a misspelling of the other."""
VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_MAX_LENGTH = 100
_DEFAULTS = datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1)
"""A part that a text lacks comes from the default, and so differs between these two."""


class RightsReader:
    """Makes the entries of one access file. It remembers the configs that it has read.

    A name may belong to a config or a tool that only the server has, so only a likely typo is an error.
    With `knows_all_servers`, so is any server that is not shipped, given by its path, or in the file already.
    """

    def __init__(self, access_file: Path, *, knows_all_servers: bool = False) -> None:
        self._access_file = access_file
        self._knows_all_servers = knows_all_servers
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
            changed["expires"] = read_expiry(given["expires"], datetime.now(UTC))
        if "env_file" in given:
            changed["env_file"] = self._stored_path(given["env_file"]) if given["env_file"] else None
        if "values" in given:
            values = {**entry.get("values", {}), **dict(map(assignment, given["values"]))}
            changed["values"] = {variable: value for variable, value in values.items() if value}
        if given.keys() & {"servers", "values", "env_file"}:
            self._check_values(name, changed)
        for key in "tools", "approve":
            if given.keys() & {"servers", key}:
                self._check_patterns(name, changed, key, is_new=key in given)
        return changed

    def variables_of(self, servers: Iterable[str]) -> set[str] | None:
        """Return the variables that these values of `--server` use, or `None` if a config is not at hand."""
        names = {self._server_name(one) for one in split_at_commas(servers)}
        drafts = self._drafts_at_hand(names)
        return (
            {one for draft in drafts.values() for one in draft.variables} if names == drafts.keys() else None
        )

    def values_of(self, entry: Mapping[str, Any]) -> dict[str, str]:
        """Return a caller's own values, with those of its env file."""
        env_file = entry.get("env_file")
        path = env_file_path(env_file, self._access_file) if env_file else None
        return own_values(entry.get("values", {}), path)

    def _drafts_at_hand(self, servers: Collection[str]) -> dict[str, Draft]:
        """Return the configs of those servers that are shipped, or that were given by their paths."""
        for server in servers:
            if server not in self._drafts and server in shipped_configs():
                self._drafts[server] = Draft.read(server, None)
        return {server: self._drafts[server] for server in servers if server in self._drafts}

    def _server_name(self, given: str) -> str:
        if given not in self._names:
            if not given.endswith(".json"):
                self._require_known_server(given)
                self._names[given] = given
            else:
                draft = Draft.read(given, None)
                self._names[given] = draft.load().server.name
                self._drafts[self._names[given]] = draft
        return self._names[given]

    def _require_known_server(self, given: str) -> None:
        known = {*shipped_configs(), *self._drafts, "*"}
        if given in known or given in self._other_known_servers:
            return
        if self._knows_all_servers:
            guess = _likely_meant(given.lower(), known | self._other_known_servers)
        else:  # wazuh-2 is more likely a config of the operator's own than a typo
            guess = _likely_meant(given.lower(), (one for one in shipped_configs() if one not in given))
        if guess or self._knows_all_servers:
            raise ConfigError(
                f"There is no server {given[:100]!r}.{guess} For a config of your own, give the path of "
                f"its .json file. The shipped servers are {', '.join(shipped_configs())}."
            )

    @cached_property
    def _other_known_servers(self) -> set[str]:
        """The `server.name` of each shipped server, and the servers that callers in the file have."""
        grants = read_grants(self._access_file).values() if self._access_file.exists() else ()
        own_names = {json.loads(path.read_bytes())["server"]["name"] for path in shipped_configs().values()}
        return own_names | {server for grant in grants for server in grant.servers}

    def _stored_path(self, given: str) -> str:
        """Return a path as the file stores it: relative if it is below the file, so that both can move."""
        path, folder = absolute(given), self._access_file.resolve().parent
        return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()

    def _check_values(self, name: str, entry: Mapping[str, Any]) -> None:
        """Try the values on those of the caller's configs that are at hand. The server checks the others."""
        plain, values = entry.get("values", {}), self.values_of(entry)
        if not values:
            return
        drafts = self._drafts_at_hand(entry["servers"])
        if drafts.keys() == set(entry["servers"]):
            used = {one for draft in drafts.values() for one in draft.variables}
            for variable in sorted(plain.keys() - used):
                if guess := _likely_meant(variable.upper(), used):  # it would be on the shared target
                    raise ConfigError(f"None of the configs of {name} uses {variable}.{guess}")
            warn_of_unused(name, values, drafts.values())
        own_configs(name, values, drafts)
        require_no_secret(plain, values, drafts.values())

    def _check_patterns(self, name: str, entry: Mapping[str, Any], key: str, *, is_new: bool) -> None:
        """Check `tools` or `approve`. A typo would leave the caller without a tool, or a tool ungated."""
        patterns = [one for one in entry.get(key, ()) if one != "*"]
        # An instructor has further tools, which only the server knows.
        if not patterns or entry.get("instructor"):
            return
        drafts = self._drafts_at_hand(entry["servers"])
        if drafts.keys() != set(entry["servers"]):
            return
        for server in drafts.keys() - self._catalogs.keys():
            self._catalogs[server] = Catalog([drafts[server].validate()])
        catalogs = [self._catalogs[server] for server in drafts]
        tools = [one for catalog in catalogs for one in catalog.entries.values()]
        for pattern in patterns:
            if any(one.matches(pattern) for one in tools):
                continue
            if key == "approve" and any(catalog.gated_by([pattern]) for catalog in catalogs):
                continue
            fault = f"{name} has {pattern[:100]} in {key}, but no tool of its servers matches that."
            guess = _likely_meant(
                pattern.lower(), {text for one in tools for text in (one.tool.name, one.name)}
            )
            if guess and is_new:
                raise ConfigError(fault + guess)
            logger.warning("%s", fault)


def describe_grants(grants: Mapping[str, Grant]) -> str:
    """Format the grants as a table, with a row for each caller."""
    rows = [("CALLER", "SERVERS", "TOOLS")]
    for name, grant in grants.items():
        notes = "; ".join(_notes(grant))
        tools = ",".join(grant.tools) + (f" ({notes})" if notes else "")
        rows.append((name, ",".join(grant.servers) or "-", tools))
    names, servers = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{row[0]:{names}}  {row[1]:{servers}}  {row[2]}" for row in rows)


def _notes(grant: Grant) -> Iterator[str]:
    marks = {"read-only": grant.read_only, "instructor": grant.instructor, "paused": grant.paused}
    yield from (mark for mark, applies in marks.items() if applies)
    if grant.expires:
        yield f"{'expired' if grant.has_expired else 'expires'} {grant.expires:%Y-%m-%d %H:%M %Z}"
    if grant.approve:
        yield f"approve {','.join(grant.approve)}"
    yield from (f"{name}={value}" for name, value in grant.values.items())
    if grant.env_file:
        yield f"env file {grant.env_file}"


def warn_of_typos(servers: Iterable[str]) -> None:
    """Warn of each name that is close to a shipped server's.

    In a file, this is not an error, because the name may belong to a config on another machine.
    """
    for name in dict.fromkeys(servers):
        if name not in shipped_configs() and (guess := suggestion(name.lower(), shipped_configs())):
            logger.warning("%r is not a shipped server, so it must be a config's server.name.%s", name, guess)


def assignment(text: str) -> tuple[str, str]:
    """Return the variable and the value of one `--set`."""
    name, equals, value = text.partition("=")
    if not (equals and VARIABLE_NAME.fullmatch(name.strip())):
        raise ConfigError("--set takes NAME=VALUE, such as RED_SSH_PORT=2101.")
    return name.strip(), value


def _likely_meant(given: str, known: Iterable[str]) -> str:
    """Return what `suggestion` does, but only for a name that is very close to a known one."""
    close = get_close_matches(given[:100], sorted(known), n=1, cutoff=_TYPO)
    return f" Did you mean {close[0]}?" if close else ""


def read_expiry(given: str, now: datetime) -> datetime | None:
    """Return when access ends, or `None` for never, from a form that people type or spreadsheets save.

    A date means the end of that day in UTC.
    """
    if given.strip().lower() in ("", "never"):
        return None
    try:
        return parse_deadline(_as_iso(given, now), now)
    except ValueError as error:
        shown = given[:_MAX_LENGTH]
        raise ConfigError(f"{shown!r} is no time at which access can expire: {error}.") from None


def _as_iso(given: str, now: datetime) -> str:
    """Rewrite a date of any local form in ISO 8601. Other text is returned as it is."""
    with suppress(ValueError):
        parse_time(given, now)
        return given
    if len(given) > _MAX_LENGTH:
        return given
    # dateutil would read UTC+2 as POSIX does, which is two hours behind UTC.
    text = re.sub(r"(?i)(?:UTC|GMT)(?=[+-]\d)", "", " ".join(given.split()))
    readings = {_reading(text)}
    if not re.match(r"\d{4}", text):  # no one writes the day between the year and the month
        readings.add(_reading(text, dayfirst=True))
        # 17/03/31 is not about 2017, but 31/03/17 may be about 2031.
        if (year_first := _reading(text, yearfirst=True)) and year_first.year >= now.year:
            readings.add(year_first)
    found = sorted(one.isoformat() for one in readings if one)
    if len(found) > 1:
        raise ValueError(f"it is ambiguous. Write {' or '.join(found)}")
    return found[0] if found else given


def _reading(text: str, *, dayfirst: bool = False, yearfirst: bool = False) -> date | None:
    """Return a `datetime` or a whole day, or `None` unless the text has a year, a month and a day."""
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=dayfirst, yearfirst=yearfirst, tzinfos=_offset)
            for default in _DEFAULTS
        )
    except (parser.ParserError, OverflowError):
        return None
    if one.date() != other.date():
        return None
    return one.replace(tzinfo=one.tzinfo or UTC) if one.hour == other.hour else one.date()


def _offset(name: str | None, seconds: int | None) -> int:
    if name and seconds is None:  # CST and IST each stand for several zones
        raise ConfigError(f"Give the time zone {name} as an offset, as in 2031-01-31 17:00 +01:00.")
    return seconds or 0
