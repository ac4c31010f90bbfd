"""Reads events from the indexer of a served SIEM, page by page."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from aptl_mcp_common.api.services import Services
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.queries import Query
from aptl_mcp_common.errors import ConfigError, ResponseTooLargeError, ToolError
from aptl_mcp_common.features.soc.closed_indices import (
    ONLY_OPEN,
    WITH_CLOSED,
    closed_during,
    closed_index_in,
    closed_index_warning,
)
from aptl_mcp_common.features.soc.faults import gaps_in_search

from .events import MIN_ALERT_LEVEL, Event, parse_event
from .sources import SourceStatus

PAGE_SIZE = 2000
_SEARCH_URL = re.compile(r"(?P<origin>.*)/(?P<index>[^/]+)/_search")
_DEFAULT_INDICES = {"alerts": "wazuh-alerts-4.x-*", "archives": "wazuh-archives-4.x-*"}
_FORBIDDEN = 403

_Period = tuple[float, float]


class Siem:
    """The indices that a config's search queries use, reached with that config's credentials and TLS."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.name = config.server.name
        self._searches = [
            (query, url)
            for query in config.queries.values()
            if (url := _SEARCH_URL.fullmatch(str(query.url)))
        ]
        if not (config.api and self._searches):
            raise ConfigError(
                f"{self.name} has no query whose url ends in /_search, so it is not a SIEM whose alerts can "
                "be read. Give wazuh, indexer, network, or a config like them."
            )

    def events(self, since: float, until: float, status: SourceStatus) -> Iterator[Event]:
        status.is_live = True
        try:
            yield from self._search("alerts", (since, until), {}, status)
        except ToolError as error:
            status.failures.append(f"The search for alerts failed. {error}")

    def archived_events(self, since: float, until: float, status: SourceStatus) -> Iterator[Event]:
        if status.failures:
            return
        alerts = {"range": {"rule.level": {"gte": MIN_ALERT_LEVEL}}}
        try:
            yield from self._search("archives", (since, until), {"must_not": alerts}, status)
        except ToolError as error:
            if error.details.get("status") == _FORBIDDEN:
                status.notes.append("This account may not read the archives, so a miss may have been logged.")
            else:
                status.failures.append(f"The search of the archives failed. {error}")

    def _search(
        self, kind: str, period: _Period, conditions: dict[str, Any], status: SourceStatus
    ) -> Iterator[Event]:
        unreadable = 0
        for hit in self._hits(kind, period, conditions, status):
            try:
                yield parse_event(hit, "", f"Suricata {self.name}")
            except ValueError:
                unreadable += 1
        if unreadable:
            status.failures.append(f"{unreadable:,} documents are neither Wazuh's nor Suricata's.")

    def _hits(
        self, kind: str, period: _Period, conditions: dict[str, Any], status: SourceStatus
    ) -> Iterator[Any]:
        body: dict[str, Any] = {
            "query": {"bool": {"filter": _within(*period), **conditions}},
            "size": PAGE_SIZE,
            "sort": [{"@timestamp": {"order": "asc", "unmapped_type": "date"}}, {"_id": "asc"}],
            "track_total_hits": True,
        }
        services, expected, received = Services(self._config), None, 0
        query, params = self._query_for(kind), WITH_CLOSED
        with asyncio.Runner() as runner:
            try:
                while True:
                    try:
                        page = runner.run(_fetch_page(services, query, params, body))
                    except ToolError as error:
                        if not (closed := closed_index_in(error)) or params is ONLY_OPEN:
                            raise
                        status.failures += runner.run(_gaps_from_closed(services, query, closed, period))
                        params = ONLY_OPEN
                        continue
                    if page["_shards"].get("total") == 0 and not status.failures:
                        if kind == "alerts":
                            raise ToolError("No index of alerts exists.")
                        status.notes.append("It keeps no archives, so what was only logged is not known.")
                    hits = page["hits"]["hits"]
                    expected = page["hits"]["total"]["value"] if expected is None else expected
                    if not hits:
                        break
                    if hits[-1]["sort"] == body.get("search_after"):
                        raise ToolError("The service sent the same page twice.")
                    received += len(hits)
                    yield from hits
                    body |= {"search_after": hits[-1]["sort"], "track_total_hits": False}
            except (AttributeError, LookupError, TypeError):
                raise ToolError("The response is not that of an OpenSearch search.") from None
            finally:
                runner.run(services.close())
        if received < expected:
            raise ToolError(f"Only {received:,} of {expected:,} documents were sent.")

    def _query_for(self, kind: str) -> Query:
        """Return the config's search of this kind of index, or else its first search, aimed at Wazuh's."""
        for query, url in self._searches:
            if kind in url["index"] and not re.search("[,{]", url["index"]):
                return query
        query, url = self._searches[0]
        is_own_index = kind == "alerts" and not re.search("[,{]|archives", url["index"])
        index = url["index"] if is_own_index else _DEFAULT_INDICES[kind]
        return query.model_copy(update={"url": f"{url['origin']}/{index}/_search"})


async def _gaps_from_closed(services: Services, query: Query, first: str, period: _Period) -> list[str]:
    """Return a warning if a closed index may have records of the period. `first` is known to be closed."""
    service, _, path = services.locate(query)
    base, pattern, _ = path.rsplit("/", 2)
    closed = [first]
    with suppress(ToolError):  # this account may not list them
        found = await service.request(
            "GET", f"{base}/_resolve/index/{pattern}", params=WITH_CLOSED, read_only=True
        )
        closed = list(closed_during(found.data, *period))
    return [services.secrets.redact(closed_index_warning(name)) for name in closed[:1]]


async def _fetch_page(services: Services, query: Query, params: dict[str, str], body: dict[str, Any]) -> Any:
    """Return one complete page. If it is over the size limit, `body` is changed to ask for smaller ones."""
    service, _, path = services.locate(query)
    while True:
        try:
            page = (await service.request("POST", path, params=params, body=body, read_only=True)).data
        except ResponseTooLargeError:
            if body["size"] == 1:
                raise
            body["size"] = max(1, body["size"] // 4)
            continue
        if gaps := list(gaps_in_search(page)):
            raise ToolError(f"{services.secrets.redact(' '.join(gaps)).rstrip('.:')}.")
        return page


def _within(since: float, until: float) -> dict[str, Any]:
    bounds = {"gte": int(since * 1000), "lte": int(until * 1000), "format": "epoch_millis"}
    return {"range": {"@timestamp": bounds}}


def siems_among(configs: Iterable[Config]) -> Iterator[Config]:
    """Yield the configs from which a `Siem` can read alerts."""
    for config in configs:
        with suppress(ConfigError):
            Siem(config)
            yield config
