"""Downloads catalogues and changed CVEs into a store. It contacts only the configured URLs."""

import asyncio
import io
import json
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from aptl_mcp_common.concurrency.workers import run_in_worker
from aptl_mcp_common.errors import ResponseTooLargeError, ToolError
from aptl_mcp_common.http.client import HTTPClient
from aptl_mcp_common.text.catalogue_ids import checked_cve_id

from .config import Downloads
from .documents import MAX_CVE_BYTES, check_json, documents_in
from .importer import ImportCounts, mark_retrieved, note_refresh, save
from .records import CATALOGUES, Record, Source, utc_timestamp
from .store import open_for_reading, open_for_writing

T = TypeVar("T")
Progress = Callable[[str], Awaitable[None]]
Feed = Literal["delta.json", "deltaLog.json"]

_CONCURRENT_DOWNLOADS = 8
_SAVE_BATCH_SIZE = 1000
_MAX_FAILURES = 200
_CATALOGUE_TIMEOUT_SECONDS = 600
_CVE_TIMEOUT_SECONDS = 60
_KEV_ON_GITHUB = (
    "https://raw.githubusercontent.com/cisagov/kev-data/HEAD/known_exploited_vulnerabilities.json"
)


@dataclass
class CveSync:
    """The result of syncing CVEs."""

    fetched: int = 0
    changed: int = 0
    remaining: int = 0
    """How many CVEs were left for the next sync."""
    failures: list[str] = field(default_factory=list)


class _FetchFailure(NamedTuple):
    """Why one CVE could not be fetched."""

    message: str
    server_is_up: bool = True


class Syncer:
    """Refreshes one store from the URLs in a `downloads` block."""

    def __init__(self, store: Path, downloads: Downloads, progress: Progress) -> None:
        self._store = store
        self._downloads = downloads
        self._progress = progress

    async def sources(self, wanted: Collection[str], limit: int | None) -> tuple[list[str], list[str]]:
        """Sync these sources, or all, and return a line for each and the failures. One stops no other."""
        done, failures = [], []
        for source in (name for name in (*CATALOGUES, "cve") if not wanted or name in wanted):
            try:
                if source in CATALOGUES:
                    done.append(str(await self.catalogue(source)))
                    continue
                cves = await self.cves("deltaLog.json", limit)
                done.append(f"cve: {cves.fetched:,} read, {cves.changed:,} changed, {cves.remaining:,} left")
                failures += cves.failures
            except ToolError as error:
                failures.append(str(error))
        return done, failures

    async def catalogue(self, source: Source) -> ImportCounts:
        """Download one catalogue and replace the stored one. On failure, the stored one is kept."""
        url = getattr(self._downloads, source)
        await self._progress(f"Downloading {source}")
        try:
            async with self._client(url, self._downloads.max_bytes, _CATALOGUE_TIMEOUT_SECONDS) as client:
                content = await client.download("")
            await self._progress(f"Importing {source}")
            return await _in_worker(_import_catalogue, self._store, content, url, source)
        except ToolError as error:
            raise await self._record_failure(source, error) from None

    async def cves(
        self, feed: Feed, limit: int | None, is_hidden: Callable[[Record], bool] = lambda record: False
    ) -> CveSync:
        """Download the CVEs that a feed lists and that are missing or outdated in the store, latest first.

        A record for which `is_hidden` is true is stored too, but is not counted in the result or towards
        `limit`.
        """
        base, max_bytes = self._downloads.cve, self._downloads.max_bytes
        await self._progress(f"Downloading {feed}")
        try:
            async with self._client(base, max_bytes, _CATALOGUE_TIMEOUT_SECONDS) as client:
                content = await client.download(feed)
            pending = await _in_worker(_outdated_ids, self._store, content, f"{base}/{feed}")
            async with self._client(base, min(max_bytes, MAX_CVE_BYTES), _CVE_TIMEOUT_SECONDS) as client:
                outcome = await self._fetch_all(client, pending, limit or len(pending), is_hidden)
        except ToolError as error:
            raise await self._record_failure("cve", error) from None
        await asyncio.to_thread(self._note_refresh, "cve", bool(outcome.failures))
        return outcome

    async def _fetch_all(
        self, client: HTTPClient, pending: list[str], limit: int, is_hidden: Callable[[Record], bool]
    ) -> CveSync:
        outcome = CveSync()
        shown: list[Record] = []
        hidden: list[Record] = []

        def save_fetched() -> None:
            save(self._store, ([record] for record in hidden))
            outcome.changed += save(self._store, ([record] for record in shown)).changed["cve"]
            hidden.clear()
            shown.clear()

        while pending and outcome.fetched < limit and len(outcome.failures) < _MAX_FAILURES:
            size = min(_CONCURRENT_DOWNLOADS, limit - outcome.fetched)
            batch, pending = pending[:size], pending[size:]
            results = await asyncio.gather(*(self._fetch(client, cve_id) for cve_id in batch))
            for result in results:
                if isinstance(result, _FetchFailure):
                    outcome.failures.append(result.message)
                elif await asyncio.to_thread(is_hidden, result):
                    hidden.append(result)
                else:
                    shown.append(result)
                    outcome.fetched += 1
            # One missing record must not block the rest, but a server that is down ends the sync.
            if all(isinstance(result, _FetchFailure) and not result.server_is_up for result in results):
                break
            if len(shown) >= _SAVE_BATCH_SIZE:
                await asyncio.to_thread(save_fetched)
            await self._progress(f"Fetched {outcome.fetched:,} CVEs")
        await asyncio.to_thread(save_fetched)
        outcome.remaining = len(pending)
        return outcome

    async def _fetch(self, client: HTTPClient, cve_id: str) -> Record | _FetchFailure:
        # The feed's own link is ignored, so that a feed cannot send us to another server.
        _, year, serial = cve_id.split("-")
        path = f"{year}/{int(serial) // 1000}xxx/{cve_id}.json"
        url = f"{self._downloads.cve}/{path}"
        try:
            content = await client.download(path)
        except ToolError as error:
            return _FetchFailure(_cause_of(error), server_is_up=error.details.get("status") in (200, 404))
        try:
            records = await _in_worker(_records_in, content, url, "cve")
        except ToolError as error:
            return _FetchFailure(str(error))
        return records[0] if records[0].id == cve_id else _FetchFailure(f"{url} holds a different CVE.")

    def _client(self, url: str, max_bytes: int, seconds: float) -> HTTPClient:
        return HTTPClient(
            url, ca_cert_path=self._downloads.ca_cert_path, timeout=seconds, max_response_bytes=max_bytes
        )

    async def _record_failure(self, source: Source, error: ToolError) -> ToolError:
        """Note the failed refresh in the store, and return the error to raise."""
        with suppress(ToolError):  # the store itself may be what failed
            await asyncio.to_thread(self._note_refresh, source, True)
        message = f"{source} was not refreshed, and its old data was kept. {_cause_of(error)}"
        if error.details.get("status") == HTTPStatus.FORBIDDEN:
            message += f" {_way_around_refusal(source)}"
        return ToolError(message)

    def _note_refresh(self, source: Source, failed: bool) -> None:
        with open_for_writing(self._store) as db:
            note_refresh(db, source, failed=failed)


async def _in_worker(function: Callable[..., T], *arguments: object) -> T:
    """Run the function in a worker. Parsing a large file in a thread would hold the GIL for seconds."""
    try:
        return await run_in_worker(function, *arguments, seconds=_CATALOGUE_TIMEOUT_SECONDS, lane="long")
    except TimeoutError:
        raise ToolError(f"Reading the download took over {_CATALOGUE_TIMEOUT_SECONDS} s.") from None


def _import_catalogue(store: Path, content: bytes, url: str, source: Source) -> ImportCounts:
    return save(store, [_records_in(content, url, source)])


def _outdated_ids(store: Path, content: bytes, url: str) -> list[str]:
    """Return the ids in a feed whose stored record is missing or older, most recently changed first."""
    try:
        listed = sorted(_changes(content), reverse=True)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ToolError(f"{url} is not a list of changed CVEs.") from None
    latest: dict[str, str] = {}
    for updated, cve_id in listed:
        latest.setdefault(cve_id, updated)
    is_current = "SELECT 1 FROM records WHERE id = ? AND source = 'cve' AND updated >= ?"
    with open_for_reading(store) as db:
        return [change[0] for change in latest.items() if not db.execute(is_current, change).fetchone()]


def _cause_of(error: ToolError) -> str:
    """Return an error's message. A size error is reworded to name `max_bytes`, the key in `downloads`."""
    if isinstance(error, ResponseTooLargeError):
        return f"The reply to {error.request} is larger than {error.limit} bytes (max_bytes)."
    return str(error)


def _way_around_refusal(source: Source) -> str:
    """Return what the operator can do about a 403, which some publishers send to whole cloud networks."""
    mirror = (
        f"CISA's own copy, cisagov/kev-data on GitHub ({_KEV_ON_GITHUB})" if source == "kev" else "a mirror"
    )
    return (
        f"The site may refuse this network. Set knowledge.downloads.{source} in the config to {mirror}, "
        "or download the file elsewhere and load it with `aptl-mcp intel import`."
    )


def _changes(content: bytes) -> Iterator[tuple[str, str]]:
    """Yield the update time and the id of each CVE in a feed."""
    check_json(text := content.decode(json.detect_encoding(content)))
    feed = json.loads(text)
    for delta in feed if isinstance(feed, list) else [feed]:
        for change in (*delta["new"], *delta["updated"]):
            yield (
                utc_timestamp(change.get("dateUpdated") or delta["fetchTime"]) or "",
                checked_cve_id(change["cveId"]),
            )


def _records_in(content: bytes, url: str, source: Source) -> list[Record]:
    first = next(documents_in(io.BufferedReader(io.BytesIO(content)), url))
    if (found := first.records[0].source) != source:
        raise ToolError(f"{url} holds {found}, not {source}.")
    return mark_retrieved(first.records, url)
