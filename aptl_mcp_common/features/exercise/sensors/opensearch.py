"""The source of alerts that reads the indexer of a served SIEM, page by page."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from aptl_mcp_common.api.services import Services
from aptl_mcp_common.config.alerts import AlertReading, AlertSource
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.queries import Query
from aptl_mcp_common.errors import ResponseTooLargeError, ToolError
from aptl_mcp_common.features.soc.faults import (
    ONLY_OPEN,
    WITH_CLOSED,
    closed_during,
    closed_index_in,
    closed_index_warning,
    gaps_in_search,
)
from aptl_mcp_common.features.soc.versions import WAZUH_4
from aptl_mcp_common.features.soc.vocabulary import WazuhVocabulary, version_in

from ..recognising import SEARCH_URL, search_for
from .formats import MIN_ALERT_LEVEL

PAGE_SIZE = 2000
_FORBIDDEN = 403


class OpenSearchAlerts(AlertSource):
    """The indices that the config's queries search, reached with that config's credentials and TLS."""

    async def read(self, reading: AlertReading) -> None:
        try:
            await _search(reading, "alerts", {})
        except ToolError as error:
            reading.incomplete(f"The search for alerts failed. {error}")

    async def read_archives(self, reading: AlertReading) -> None:
        # Wazuh 4 archives a copy of each alert. Wazuh 5's event has no rule, whatever finding it leads to.
        copies = {"must_not": {"range": {"rule.level": {"gte": MIN_ALERT_LEVEL}}}}
        try:
            await _search(
                reading, "archives", copies if version_in(reading.config.vocabulary) is WAZUH_4 else {}
            )
        except ToolError as error:
            if error.details.get("status") == _FORBIDDEN:
                reading.note("This account may not read the archives, so a miss may have been logged.")
            else:
                reading.incomplete(f"The search of the archives failed. {error}")


def _query_for(config: Config, kind: str) -> Query:
    search = search_for(config, kind)
    if not (search and (url := SEARCH_URL.fullmatch(search.query.url))):
        raise ToolError(f"The config has no query that finds {kind}, with a url that ends in /INDEX/_search.")
    if search.names_the_index:
        return search.query
    index = version_in(config.vocabulary).indices[kind]
    return search.query.model_copy(update={"url": f"{url['origin']}/{index}/_search"})


async def _search(reading: AlertReading, kind: str, conditions: dict[str, Any]) -> None:
    services = Services(reading.config)
    try:
        async for hits in _pages(services, reading, kind, conditions):
            for hit in hits:
                reading.add(hit)
    finally:
        await services.close()


async def _pages(
    services: Services, reading: AlertReading, kind: str, conditions: dict[str, Any]
) -> AsyncIterator[list[Any]]:
    since, until = period = reading.since.timestamp(), reading.until.timestamp()
    bounds = {"gte": int(since * 1000), "lte": int(until * 1000), "format": "epoch_millis"}
    body: dict[str, Any] = {
        "query": {"bool": {"filter": {"range": {"@timestamp": bounds}}, **conditions}},
        "size": PAGE_SIZE,
        "sort": [{"@timestamp": {"order": "asc", "unmapped_type": "date"}}, {"_id": "asc"}],
        "track_total_hits": True,
    }
    query, params = _query_for(reading.config, kind), WITH_CLOSED
    expected, received, gap = None, 0, None
    try:
        while True:
            try:
                page = await _fetch_page(services, query, params, body)
            except ToolError as error:
                if not (closed := closed_index_in(error)) or params is ONLY_OPEN:
                    raise
                if gap := await _gap_from_closed(services, query, closed, period):
                    reading.incomplete(gap)
                params = ONLY_OPEN
                continue
            if kind == "alerts" and not (received or page["hits"]["hits"]):
                await _require_right_version(services, query)
            if page["_shards"].get("total") == 0 and not gap:
                if kind == "alerts":
                    raise ToolError("No index of alerts exists.")
                reading.note("It keeps no archives, so what was only logged is not known.")
            hits = page["hits"]["hits"]
            expected = page["hits"]["total"]["value"] if expected is None else expected
            if not hits:
                break
            if hits[-1]["sort"] == body.get("search_after"):
                raise ToolError("The service sent the same page twice.")
            received += len(hits)
            yield hits
            body |= {"search_after": hits[-1]["sort"], "track_total_hits": False}
        if received < expected:
            raise ToolError(f"Only {received:,} of {expected:,} documents were sent.")
    except (AttributeError, LookupError, TypeError):
        raise ToolError("The response is not that of an OpenSearch search.") from None


async def _require_right_version(services: Services, query: Query) -> None:
    """Raise `ToolError` if there are no alerts because the indexer is that of another version of Wazuh."""
    service, _, _ = services.locate(query)

    async def read(path: str, body: Mapping[str, Any]) -> Any:
        return (await service.request("POST", path, body=body, read_only=True)).data

    if services.vocabulary:
        await WazuhVocabulary(version_in(services.vocabulary)).require_fit(read)


async def _gap_from_closed(
    services: Services, query: Query, first: str, period: tuple[float, float]
) -> str | None:
    """Return a warning if a closed index may have records of the period. `first` is known to be closed."""
    service, _, path = services.locate(query)
    base, pattern, _ = path.rsplit("/", 2)
    closed = [first]
    with suppress(ToolError):  # this account may not list them
        found = await service.request(
            "GET", f"{base}/_resolve/index/{pattern}", params=WITH_CLOSED, read_only=True
        )
        if not found.data.get("data_streams"):  # the name of a stream's index does not tell its period
            closed = list(closed_during(found.data, *period))
    return closed_index_warning(closed[0]) if closed else None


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
