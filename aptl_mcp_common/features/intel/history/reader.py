"""Opens a `history` block's clone and store, and keeps the views that callers have asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import anyio
from anyio import to_thread

from aptl_mcp_common.errors import ToolError

from ..knowledge.config import Snapshot
from ..knowledge.snapshot.withholding import SnapshotRule, copy_without
from ..knowledge.store import Database, generation, open_for_reading
from .advisories import find_advisories
from .changes import Changes
from .config import History
from .git import Clone
from .graph import Graph
from .view import Project, View

T = TypeVar("T")

_VIEWS_KEPT = 8
_UNKNOWN_VERSION = "unknown"
"""The snapshot rule cannot read this as a version, so it withholds every CVE of the product."""


class HistoryReader:
    """The project of one `history` block. The clone is read once, and the store again when it changes."""

    def __init__(self, block: History) -> None:
        self.block = block
        self.product = block.product or block.repo.partition("/")[2]
        self._one_at_a_time = anyio.CapacityLimiter(1)
        self._clone: Clone | None = None
        self._project: Project | None = None
        self._generation = b""
        self._ceiling: View | None = None
        self._views: dict[tuple[str, str | None], View] = {}
        self._filtered_store: Database | None = None

    async def run(self, ref: str | None, work: Callable[[View], T]) -> T:
        """Call `work` with the view of `ref`, or else of the operator's ref, in a worker thread."""
        return await to_thread.run_sync(lambda: work(self._view(ref)), limiter=self._one_at_a_time)

    async def count_commits(self) -> int:
        """Read the clone and the store, and return how many commits the clone has."""
        project = await to_thread.run_sync(self._current_project, limiter=self._one_at_a_time)
        return len(project.graph.commits)

    async def close(self) -> None:
        """Delete the temporary files. A later call reads the clone again."""
        async with self._one_at_a_time:
            self._forget_store()
            if self._clone:
                self._clone.close()
            self._clone = self._project = None

    def rule(self, version: str | None) -> SnapshotRule:
        """Return the snapshot rule for the product at one version."""
        version = version or _UNKNOWN_VERSION
        return SnapshotRule(Snapshot(product=self.product, version=version, aliases=self.block.aliases))

    @contextmanager
    def open_store(self) -> Iterator[Database]:
        """Open the store as the operator's ref may see it. Call this inside `run`.

        The withheld CVEs are deleted from a private copy, so they have no effect on a search's ranking.
        """
        if not self.block.store:
            raise ToolError(
                "This server has no CVE records: the operator sets history.store. "
                "get_security_context still lists the past fixes."
            )
        with open_for_reading(self.block.store) as db:
            if self._ceiling and not self._filtered_store:
                if generation(db) != self._generation:
                    raise ToolError("The CVE records were updated during this call. Call again.")
                self._filtered_store = copy_without(db, self._ceiling.withheld, self.rule(None).product)
            yield self._filtered_store or db

    def withheld_in_store(self, view: View) -> int:
        """Return how many of the CVEs that `view` withholds may still be in `open_store`."""
        return len(view.withheld) - len(self._ceiling.withheld if self._ceiling else ())

    def _view(self, ref: str | None) -> View:
        project = self._current_project()
        if self._ceiling and ref in (None, self.block.ref):
            return self._ceiling
        if ref is None:
            raise ToolError("Give ref: a tag such as v1.2.0, or a commit's SHA.")
        # A later commit is looked for like one that does not exist, so the two cannot be told apart.
        allowed = self._ceiling.ancestors if self._ceiling else project.graph.commits
        if not (sha := project.graph.resolve(ref, allowed)):
            default = " Leave it out for the version under test." if self._ceiling else ""
            raise ToolError(f"That ref was not found. Give a tag, or 7 or more digits of a SHA.{default}")
        if self._ceiling and sha == self._ceiling.commit.sha:
            return self._ceiling
        version = project.graph.version_at(ref, sha)
        view = self._views.pop((sha, version), None) or View(project, sha, self.rule(version), self._ceiling)
        self._views[sha, version] = view
        if len(self._views) > _VIEWS_KEPT:
            del self._views[next(iter(self._views))]
        return view

    def _current_project(self) -> Project:
        store = self.block.store
        if store and not store.exists():
            raise ToolError(
                "The file that history.store names does not exist. The operator imports CVEs into it.",
                config_key="history.store",
            )
        with open_for_reading(store) if store else nullcontext() as db:
            current = generation(db) if db else b""
            if not self._project or current != self._generation:
                self._forget_store()
                project = self._read_project(db)
                self._ceiling = self._read_ceiling(project, self.block.ref) if self.block.ref else None
                self._project, self._generation = project, current
        return self._project

    def _read_project(self, db: Database | None) -> Project:
        clone = self._clone = self._clone or Clone(self.block.clone)
        known, self._project = self._project, None
        graph = known.graph if known else Graph(clone, also=self.block.ref)
        changes = known.changes if known else Changes(clone)
        return Project(
            clone, graph, changes, find_advisories(db, graph, changes, self.block.repo, self.rule(None))
        )

    def _read_ceiling(self, project: Project, ref: str) -> View:
        if not (sha := project.graph.resolve(ref, project.graph.commits)):
            raise ToolError(
                "history.ref is neither a tag nor a commit's SHA in the clone. The operator corrects it; "
                "a branch or an expression such as HEAD~1 is not accepted.",
                config_key="history.ref",
            )
        return View(project, sha, self.rule(self.block.version or project.graph.version_at(ref, sha)), None)

    def _forget_store(self) -> None:
        if self._filtered_store:
            self._filtered_store.close()
        self._filtered_store = None
        self._views.clear()
