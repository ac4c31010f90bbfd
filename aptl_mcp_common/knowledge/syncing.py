"""Downloads the catalogues, and the CVEs that have changed, from the configured addresses alone."""

import asyncio
import io
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from anyio import to_thread

from ..config.knowledge import Downloads
from ..errors import ToolError
from ..http.client import HTTPClient
from .ids import checked_cve_id
from .importing import Outcome, retrieved, save
from .records import Record, Source, moment
from .store import reading, writing
from .unpacking import MAX_CVE_BYTES, documents_in
from .writing import note_refresh

Progress = Callable[[str], Awaitable[None]]
Feed = Literal["delta.json", "deltaLog.json"]

_AT_ONCE = 8
_SAVED_EVERY = 1000
_MAX_FAILURES = 200
_SECONDS_FOR_A_CATALOGUE = 600


@dataclass
class CveSync:
    fetched: int = 0
    changed: int = 0
    waiting: int = 0
    """Those that the limit left for the next time."""
    failures: list[str] = field(default_factory=list)


class Syncer:
    def __init__(self, store: Path, downloads: Downloads, progress: Progress) -> None:
        self._store = store
        self._downloads = downloads
        self._progress = progress

    async def catalogue(self, source: Source) -> Outcome:
        """Replace one catalogue, or leave it whole."""
        url = getattr(self._downloads, source)
        await self._progress(f"Downloading {source}")
        try:
            async with self._client(url, self._downloads.max_bytes, _SECONDS_FOR_A_CATALOGUE) as client:
                content = await client.download("")
            await self._progress(f"Importing {source}")
            return await to_thread.run_sync(lambda: save(self._store, [_records_in(content, url, source)]))
        except ToolError as error:
            raise await self._failed(source, error) from None

    async def cves(
        self, feed: Feed, limit: int | None, is_hidden: Callable[[Record], bool] = lambda record: False
    ) -> CveSync:
        """Fetch what a feed lists and the store lacks, the latest first.

        A hidden record is stored too, but counts neither in the outcome nor towards `limit`.
        """
        base, cap = self._downloads.cve, self._downloads.max_bytes
        await self._progress(f"Downloading {feed}")
        try:
            async with self._client(base, cap, _SECONDS_FOR_A_CATALOGUE) as client:
                content = await client.download(feed)
            due = await to_thread.run_sync(self._due, content, f"{base}/{feed}")
            async with self._client(base, min(cap, MAX_CVE_BYTES), 60) as client:
                outcome = await self._fetch_all(client, due, limit or len(due), is_hidden)
        except ToolError as error:
            raise await self._failed("cve", error) from None
        await to_thread.run_sync(self._note, "cve", bool(outcome.failures))
        return outcome

    async def _fetch_all(
        self, client: HTTPClient, due: list[str], limit: int, is_hidden: Callable[[Record], bool]
    ) -> CveSync:
        outcome = CveSync()
        shown: list[Record] = []
        hidden: list[Record] = []

        def save_them() -> None:
            save(self._store, ([record] for record in hidden))
            outcome.changed += save(self._store, ([record] for record in shown)).changed["cve"]
            hidden.clear()
            shown.clear()

        while due and outcome.fetched < limit and len(outcome.failures) < _MAX_FAILURES:
            size = min(_AT_ONCE, limit - outcome.fetched)
            batch, due = due[:size], due[size:]
            results = await asyncio.gather(*(self._fetch(client, cve_id) for cve_id in batch))
            for result in results:
                if isinstance(result, ToolError):
                    outcome.failures.append(str(result))
                elif await to_thread.run_sync(is_hidden, result):
                    hidden.append(result)
                else:
                    shown.append(result)
                    outcome.fetched += 1
            # One missing record must not hold up the rest, but an origin that is down ends the sync.
            if all(
                isinstance(one, ToolError) and one.details.get("status") not in (200, 404) for one in results
            ):
                break
            if len(shown) >= _SAVED_EVERY:
                await to_thread.run_sync(save_them)
            await self._progress(f"Fetched {outcome.fetched:,} CVEs")
        await to_thread.run_sync(save_them)
        outcome.waiting = len(due)
        return outcome

    async def _fetch(self, client: HTTPClient, cve_id: str) -> Record | ToolError:
        # A feed has a link for each record. The path is built from the id, so no link can lead elsewhere.
        _, year, serial = cve_id.split("-")
        path = f"{year}/{int(serial) // 1000}xxx/{cve_id}.json"
        url = f"{self._downloads.cve}/{path}"
        try:
            content = await client.download(path)
        except ToolError as error:
            return error
        try:
            records = await to_thread.run_sync(_records_in, content, url, "cve")
        except ToolError as error:
            return ToolError(str(error), status=200)
        return records[0] if records[0].id == cve_id else ToolError(f"{url} is another CVE.", status=200)

    def _due(self, content: bytes, url: str) -> list[str]:
        try:
            listed = sorted(_changes(content), reverse=True)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise ToolError(f"{url} is not a list of changed CVEs.") from None
        latest: dict[str, str] = {}
        for updated, cve_id in listed:
            latest.setdefault(cve_id, updated)
        is_current = "SELECT 1 FROM records WHERE id = ? AND source = 'cve' AND updated >= ?"
        with reading(self._store) as db:
            return [change[0] for change in latest.items() if not db.execute(is_current, change).fetchone()]

    def _client(self, url: str, max_bytes: int, seconds: float) -> HTTPClient:
        return HTTPClient(
            url, ca_cert_path=self._downloads.ca_cert_path, timeout=seconds, max_response_bytes=max_bytes
        )

    async def _failed(self, source: Source, error: ToolError) -> ToolError:
        with suppress(ToolError):  # the store may be the very thing that failed
            await to_thread.run_sync(self._note, source, True)
        cause = str(error).replace("(max_response_bytes). Ask for fewer items or fields", "(max_bytes)")
        return ToolError(f"{source} was not refreshed, and its old data stands. {cause}")

    def _note(self, source: Source, failed: bool) -> None:
        with writing(self._store) as db:
            note_refresh(db, source, failed=failed)


def _changes(content: bytes) -> Iterator[tuple[str, str]]:
    feed = json.loads(content, object_hook=lambda parsed: parsed)
    for delta in feed if isinstance(feed, list) else [feed]:
        for change in (*delta["new"], *delta["updated"]):
            yield (
                moment(change.get("dateUpdated") or delta["fetchTime"]) or "",
                checked_cve_id(change["cveId"]),
            )


def _records_in(content: bytes, url: str, source: Source) -> list[Record]:
    first = next(documents_in(io.BytesIO(content), url))
    if (found := first.records[0].source) != source:
        raise ToolError(f"{url} holds {found}, not {source}.")
    return retrieved(first.records, url)
