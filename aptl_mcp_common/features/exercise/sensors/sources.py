"""Finds the sources of alerts that a user has named, and reads them. Ours and plug-ins' go the same way."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from aptl_mcp_common import plugins
from aptl_mcp_common.config.alerts import AlertSource
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.errors import AptlError, ConfigError
from aptl_mcp_common.redaction.secrets import Secrets, active_secrets, redact

from ..recognising import search_for
from .events import Event
from .formats import parse_event

_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Source:
    """A source of alerts, under the name that the debrief shows. It can be sent to a worker process."""

    name: str
    settings: AlertSource
    config: Config | None = None


def file_source(path: Path) -> Source:
    """Return the source that `--alerts` names."""
    settings: AlertSource = plugins.load("alert_source", "file").model_construct(type="file", path=path)
    return Source(str(path), settings)


def config_source(config: Config) -> Source:
    """Return the source that `--siem` names: the config's `alerts` block, or else its indexer."""
    if not has_alerts(config):
        raise ConfigError(
            f"{config.server.name} has no query whose url ends in /_search, so it is not a SIEM whose alerts "
            "can be read. Give wazuh, indexer, network, a config like them, or one with an alerts block."
        )
    settings = config.blocks.get("alerts") or plugins.load("alert_source", "opensearch")(type="opensearch")
    return Source(config.server.name, settings, config)


def has_alerts(config: Config) -> bool:
    """Return whether alerts can be read through this config."""
    return "alerts" in config.blocks or bool(search_for(config, "alerts"))


def served_sources(configs: Iterable[Config]) -> list[Source]:
    """Return the sources of a server: each `alerts` block, and the first indexer.

    The other indexers are left out, since the servers of one lab usually search the same one.
    """
    sources = [config_source(config) for config in configs if has_alerts(config)]
    implied = [one for one in sources if one.config and "alerts" not in one.config.blocks]
    return [one for one in sources if one not in implied[1:]]


@dataclass
class Reading:
    """The reading of one source, and how it went. The source gets it as its `AlertReading`."""

    source: Source
    take: Callable[[Event], None]
    """Gets each event of the period."""
    events: int = 0
    failures: list[str] = field(default_factory=list)
    """Why events may be missing. While there is a reason, no action can be called missed."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._documents = self._unreadable = 0

    def run(self, since: float, until: float, *, archives: bool = False) -> None:
        """Read a period, whose ends are in seconds since the epoch. This blocks.

        Raises:
            ConfigError: The source cannot be read at all, and the operator must mend that.
        """
        if self.failures:  # no action can be called missed, so the archives would add little
            return
        self._period, self._unreadable = (since, until), 0
        self.since, self.until = (
            datetime.fromtimestamp(min(max(0, end), _LAST_SECOND), UTC) for end in self._period
        )
        settings, config = self.source.settings, self.source.config
        secrets = [config.secrets, config.variable_secrets] if config else []
        with Secrets.union([active_secrets(), *secrets]).activate():
            try:
                settings.require_variables()
                with settings.blamed(), redirect_stdout(sys.stderr):  # stdout may carry the debrief
                    if unfinished := (settings.read_archives if archives else settings.read)(self):
                        asyncio.run(unfinished)
            except ConfigError as error:
                raise ConfigError(redact(str(error))) from None
            except AptlError as error:
                self.incomplete(str(error))
        if self._unreadable:
            self.incomplete(f"{self._unreadable:,} documents are neither Wazuh's nor Suricata's.")

    @property
    def config(self) -> Config:
        assert self.source.config, "only a file is named without a config"
        return self.source.config

    def add(self, document: Any, *, fallback_id: str = "", sensor: str = "", strict: bool = False) -> None:
        self._documents += 1
        name = self.source.name
        try:
            event = parse_event(
                document, fallback_id or f"{name}:{self._documents}", sensor or f"Suricata {name}"
            )
        except ValueError:
            if strict:
                raise
            self._unreadable += 1
            return
        if self._period[0] <= event.time <= self._period[1]:
            self.events += 1
            self.take(event)

    def incomplete(self, reason: str) -> None:
        self.failures.append(redact(reason))

    def note(self, text: str) -> None:
        self.notes.append(redact(text))
