"""The async interface to a knowledge store."""

import asyncio
import shlex
import sqlite3
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from anyio import from_thread

from aptl_mcp_common.concurrency.workers import run_in_thread
from aptl_mcp_common.diagnostics import Report
from aptl_mcp_common.errors import StepFailedError, ToolError

from .config import Knowledge
from .queries import NotLoadedError, index_status
from .records import Record
from .snapshot.withholding import SnapshotRule, SnapshotView
from .store import Database, open_for_reading, records_of

P = ParamSpec("P")

_STEPS_BETWEEN_CHECKS = 20_000  # of SQLite's virtual machine


class KnowledgeBase:
    """Runs queries on a store in a worker thread, through the block's snapshot if it has one."""

    def __init__(self, block: Knowledge) -> None:
        block.require_variables()
        self.store = block.store_path
        self._snapshot = block.snapshot
        self._view = SnapshotView(self.store, block.snapshot) if block.snapshot else None

    @property
    def how_to_fill(self) -> str:
        """A sentence that tells the reader which commands fill this store."""
        store = f"--store {shlex.quote(str(self.store))}"
        return (
            f"The operator fills it with `aptl-mcp intel sync {store}`, "
            f"or offline with `aptl-mcp intel import {store} FILE...`."
        )

    async def run_query(
        self, query: Callable[Concatenate[Database, P], dict[str, Any]], *args: P.args, **kwargs: P.kwargs
    ) -> dict[str, Any]:
        """Call `query` with the open store and the given arguments. See the `queries` module."""

        def run() -> dict[str, Any]:
            with self._view.open_for_reading() if self._view else open_for_reading(self.store) as db:
                db.set_progress_handler(from_thread.check_cancelled, _STEPS_BETWEEN_CHECKS)
                try:
                    return query(db, *args, **kwargs)
                except sqlite3.OperationalError:
                    from_thread.check_cancelled()  # SQLite reports a cancellation as an interrupted query
                    raise
                finally:
                    db.set_progress_handler(None, 0)

        try:
            return await run_in_thread(run)
        except NotLoadedError as error:
            raise ToolError(f"{error} {self.how_to_fill}") from None

    def with_advice(self, status: dict[str, Any]) -> dict[str, Any]:
        """Return the result of `index_status`, with a warning if the store was never filled."""
        is_empty = status["last_refresh_success"] is None
        return {**status, "warning": f"The store is empty. {self.how_to_fill}"} if is_empty else status

    def whole_status(self) -> dict[str, Any]:
        """Return the status of the whole store, unfiltered, and which CVEs the snapshot withholds from it."""
        with open_for_reading(self.store) as db:
            snapshot = {"snapshot": SnapshotRule(self._snapshot).report(db)} if self._snapshot else {}
            return self.with_advice({"store": str(self.store), **index_status(db), **snapshot})

    def would_withhold(self, cve: Record) -> bool:
        """Return whether the snapshot would hide this CVE once it is stored."""
        if not self._snapshot:
            return False
        with open_for_reading(self.store) as db:
            return SnapshotRule(self._snapshot).withholds({**records_of(db, cve.id), "cve": cve})

    async def close(self) -> None:
        """Delete the snapshot's copy of the store, if one was made."""
        if self._view:
            await asyncio.to_thread(self._view.close)


async def query_once(block: Knowledge, query: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """Run one query on a block's store, as an agent would see it."""
    base = KnowledgeBase(block)
    try:
        return await base.run_query(query, *args)
    finally:
        await base.close()


async def check_store(block: Knowledge, report: Report) -> None:
    """Check for `doctor` that the store opens and is not empty."""
    report.address = str(block.store_path)
    try:
        status = await query_once(block, index_status)
    except ToolError as error:
        raise StepFailedError("store", str(error), "knowledge.store") from None
    if status["last_refresh_success"] is None:
        raise StepFailedError("store", f"It is empty. {KnowledgeBase(block).how_to_fill}", "knowledge.store")
    report.note("store", ", ".join(f"{one['records']:,} {name}" for name, one in status["sources"].items()))
