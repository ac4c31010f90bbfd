"""A store as an async library: every question runs in a thread, and through the snapshot if there is one."""

import shlex
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from anyio import to_thread

from ..config.knowledge import Knowledge
from ..errors import NotLoadedError, ToolError
from .records import Record
from .snapshot.withholding import FairView, Rule
from .store import Database, reading, records_of

P = ParamSpec("P")


class KnowledgeBase:
    def __init__(self, block: Knowledge) -> None:
        block.require_variables()
        self.store = block.store_path
        self._snapshot = block.snapshot
        self._view = FairView(self.store, block.snapshot) if block.snapshot else None

    @property
    def how_to_fill(self) -> str:
        store = f"--store {shlex.quote(str(self.store))}"
        return (
            f"The operator fills it with `aptl-mcp intel sync {store}`, "
            f"or offline with `aptl-mcp intel import {store} FILE...`."
        )

    async def ask(
        self, question: Callable[Concatenate[Database, P], dict[str, Any]], *given: P.args, **named: P.kwargs
    ) -> dict[str, Any]:
        """`question` is one of the functions in `answers`."""

        def answer() -> dict[str, Any]:
            with self._view.reading() if self._view else reading(self.store) as db:
                return question(db, *given, **named)

        try:
            return await to_thread.run_sync(answer)
        except NotLoadedError as error:
            raise ToolError(f"{error} {self.how_to_fill}") from None

    def would_withhold(self, cve: Record) -> bool:
        if not self._snapshot:
            return False
        with reading(self.store) as db:
            return Rule(self._snapshot).withholds({**records_of(db, cve.id), "cve": cve})

    async def close(self) -> None:
        if self._view:
            await to_thread.run_sync(self._view.close)
