"""Finds the sources of alerts that a user has named, and reads them. Ours and plug-ins' go the same way."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from aptl_mcp_common import plugins
from aptl_mcp_common.config.alerts import AlertSource
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.errors import AptlError, ConfigError
from aptl_mcp_common.redaction.secrets import Secrets, active_secrets, redact

from ..recognising import search_for
from .damage import Damage, Outcome, span_of, times_shown
from .events import SURICATA_SENSOR, Event
from .formats import formats_with
from .map_files import load_maps
from .parts import WHOLE, FilePart, file_parts
from .records import well_formed
from .values import as_object, text

_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_DETECTOR_SECONDS = 120
"""How often the standard detectors of Wazuh 5 run. Its map says so too."""


@dataclass(frozen=True)
class Source:
    """A source of alerts, under the name that the debrief shows. It can be sent to a worker process."""

    name: str
    settings: AlertSource
    config: Config | None = None
    maps: tuple[str, ...] = ()
    """The JSON texts of the operator's field maps, which have been checked."""
    part: FilePart = WHOLE

    @property
    def rule_interval(self) -> int:
        """The seconds between two runs of its rules, if its config shows that before any event does."""
        # A console with no exercise loads this module too, and needs no SOC feature.
        from aptl_mcp_common.features.soc.versions import WAZUH_5
        from aptl_mcp_common.features.soc.vocabulary import version_in

        return _DETECTOR_SECONDS if self.config and version_in(self.config.vocabulary) is WAZUH_5 else 0

    def parts(self, size: int) -> list["Source"]:
        """Return sources of about so many bytes each that together hold this one, if it is a plain file."""
        if self.settings.type != "file" or self.part != WHOLE:
            return [self]
        path: Path = self.settings.path  # type: ignore[attr-defined]
        return [replace(self, part=part) for part in file_parts(path, size, formats_with(self.maps))]


def file_source(path: Path, maps: tuple[str, ...] = ()) -> Source:
    """Return the source that `--alerts` names. `maps` are what `load_maps` gives for `--map`."""
    settings: AlertSource = plugins.load("alert_source", "file").model_construct(type="file", path=path)
    return Source(str(path), settings, maps=maps)


def config_source(config: Config, maps: tuple[str, ...] = ()) -> Source:
    """Return the source that `--siem` names: the config's `alerts` block, or else its indexer."""
    if not has_alerts(config):
        raise ConfigError(
            f"{config.server.name} has no query whose url ends in /_search, so it is not a SIEM whose alerts "
            "can be read. Give wazuh, indexer, network, a config like them, or one with an alerts block."
        )
    settings = config.blocks.get("alerts") or plugins.load("alert_source", "opensearch")(type="opensearch")
    return Source(config.server.name, settings, config, load_maps(settings.maps, maps))


def has_alerts(config: Config) -> bool:
    """Return whether alerts can be read through this config."""
    return "alerts" in config.blocks or bool(search_for(config, "alerts"))


def served_sources(configs: Iterable[Config], maps: tuple[str, ...] = ()) -> list[Source]:
    """Return the sources of a server: each `alerts` block, and the first indexer.

    The other indexers are left out, since the servers of one lab usually search the same one.
    """
    sources = [config_source(config, maps) for config in configs if has_alerts(config)]
    implied = [one for one in sources if one.config and "alerts" not in one.config.blocks]
    return [one for one in sources if one not in implied[1:]]


@dataclass
class Reading(Outcome):
    """The reading of one source, and how it went. The source gets it as its `AlertReading`."""

    source: Source
    take: Callable[[Event], None]
    """Gets each event of the period."""
    keep: Callable[[Any, str, str], None] | None = None
    """Gets the document of each such event, with the `fallback_id` and `sensor` that `add` needs for it."""

    def __post_init__(self) -> None:
        self._documents = 0
        self.formats = formats_with(self.source.maps)

    @property
    def outcome(self) -> Outcome:
        """How it went, without what cannot be pickled."""
        return Outcome(**{one.name: getattr(self, one.name) for one in fields(Outcome)})

    def run(self, since: float, until: float, *, archives: bool = False) -> None:
        """Read a period, whose ends are in seconds since the epoch. This blocks.

        Raises:
            ConfigError: The source cannot be read at all, and the operator must mend that.
        """
        if self.failures:  # no action can be called missed, so the archives would add little
            return
        self.period = since, until
        self.since, self.until = (
            datetime.fromtimestamp(min(max(0, end), _LAST_SECOND), UTC) for end in (since, until)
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

    @property
    def config(self) -> Config:
        assert self.source.config, "only a file is named without a config"
        return self.source.config

    def add(self, document: Any, *, fallback_id: str = "", sensor: str = "", strict: bool = False) -> None:
        self._documents += 1
        name = self.source.name
        given = fallback_id or f"{name}:{self._documents}", sensor or SURICATA_SENSOR + name
        try:
            document = well_formed(document)
            event = self.formats.read(document, *given)
        except (ValueError, RecursionError) as error:
            if strict:
                raise ValueError(str(error)) from None
            called = text(as_object(document).get("_id")) or fallback_id or self._documents
            reason = f"Document {called!s:.100} is in no format that a map describes, or has no time."
            self.damaged(*span_of(times_shown(document)), reason)
        else:
            self.deliver(event, document, *given)

    def deliver(self, event: Event | None, document: Any, fallback_id: str, sensor: str) -> None:
        """Hand on the event of a document, if it is of the period."""
        if event and self.period[0] <= event.time <= self.period[1]:
            self.events += 1
            if self.keep:
                self.keep(document, fallback_id, sensor)
            self.take(event)

    def damaged(self, since: float, until: float, reason: str) -> None:
        """Say why events of a span may be missing. Outside the period, that does no harm."""
        if since <= self.period[1] and until >= self.period[0]:
            self.add_damage([Damage(since, until, redact(reason))], 1)

    def incomplete(self, reason: str) -> None:
        self.failures.append(redact(reason))

    def note(self, text: str) -> None:
        self.notes.append(redact(text))
