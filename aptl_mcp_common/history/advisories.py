"""The CVEs that may be about a project, each with the commits that are known to fix it.

Everything here is the whole truth, later commits included. `view.py` decides what a ref may show.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..knowledge.records import Record, Source
from ..knowledge.snapshot.versions import is_past_any_range
from ..knowledge.snapshot.withholding import SnapshotRule
from ..knowledge.store import Database, records_of, text_of
from .changes import Changes
from .commits import GHSA_ID, Commit
from .graph import Graph

Evidence = Literal[
    "cve_id",
    "ghsa_id",
    "commit_link",
    "pull_request_link",
    "backport",
    "advisory_merge",
    "upstream",
    "security_words",
]
"""The ways in which a fix is found, from the strongest to the weakest."""

# Old links use a project's old names, so a commit link counts on any site if the clone has that commit.
_COMMIT_LINK = re.compile(r"(?:/commits?/|[?;&](?:id|h)=)([0-9a-f]{7,64})\b")


@dataclass
class Advisory:
    """A CVE that names the project, links to it, or is named in one of its commits."""

    records: Mapping[Source, Record]
    """Its records in the store. There are none if only a commit's message names it."""
    names_product: bool = False
    links_to_project: bool = False
    fixes: dict[str, set[Evidence]] = field(default_factory=dict)
    """The commits that fix it, by SHA, with how each was found."""
    cited: set[str] = field(default_factory=set)
    """Every commit that is connected with it, even one that brought the flaw in."""


def find_advisories(
    db: Database | None, graph: Graph, changes: Changes, repo: str, rule: SnapshotRule
) -> dict[str, Advisory]:
    """Return the advisories by CVE id. `rule` says which records are about the product."""
    links = _Links(graph, repo)
    cve_ids = {*links.by_cve_id, *(_candidates(db, rule, links) if db else ())}
    advisories = {}
    for cve_id in sorted(cve_ids):
        records = records_of(db, cve_id) if db else {}
        references = " ".join(records["cve"].details.get("references", [])) if "cve" in records else ""
        advisory = Advisory(records, rule.concerns(records), links.point_here(references.lower()))
        for commit, evidence in links.commits_of(cve_id, references.lower()):
            advisory.fixes.setdefault(commit, set()).add(evidence)
        for copy in {copy for sha in advisory.fixes for copy in graph.copies.get(sha, ())}:
            advisory.fixes.setdefault(copy, {"backport"})
        advisory.cited = set(advisory.fixes)
        if advisory.names_product or advisory.links_to_project or advisory.cited:
            advisories[cve_id] = advisory
    files = changes.files(graph.commits[sha] for advisory in advisories.values() for sha in advisory.cited)
    for advisory in advisories.values():
        advisory.fixes = {
            sha: evidence
            for sha, evidence in advisory.fixes.items()
            if files[sha] and _may_be_fix(graph.commits[sha], advisory, graph, rule)
        }
    return advisories


def commit_links(text: str) -> list[str]:
    """Return the SHAs, perhaps abbreviated, that the URLs in a lower-case text link to."""
    return _COMMIT_LINK.findall(text)


def _may_be_fix(commit: Commit, advisory: Advisory, graph: Graph, rule: SnapshotRule) -> bool:
    """Rule out a commit that was released in a version that is still affected.

    Some records cite the commit that brought the flaw in, or an earlier fix that was incomplete.
    """
    release, cve = graph.first_releases.get(commit.sha), advisory.records.get("cve")
    if not (release and cve and advisory.names_product):
        return True
    return is_past_any_range(release, rule.own_entries(cve))


class _Links:
    """Finds the commits that a CVE's id and references lead to."""

    def __init__(self, graph: Graph, repo: str) -> None:
        self._graph = graph
        self._repo_link = re.compile(rf"github\.com/{re.escape(repo.lower())}(?:\.git)?(?![\w.-])")
        self._pull_link = re.compile(rf"{self._repo_link.pattern}/pull/([0-9]{{1,9}})")
        self.by_cve_id: defaultdict[str, list[str]] = defaultdict(list)
        self._by_ghsa_id: defaultdict[str, list[str]] = defaultdict(list)
        self._by_pull_request: defaultdict[int, list[str]] = defaultdict(list)
        for commit in graph.commits.values():
            if commit.pull_request:
                self._by_pull_request[commit.pull_request].append(commit.sha)
            if commit.is_revert:  # its message only quotes that of the commit which it reverts
                continue
            for cve_id in commit.cve_ids:
                self.by_cve_id[cve_id].append(commit.sha)
            for ghsa_id in commit.ghsa_ids:
                self._by_ghsa_id[ghsa_id].append(commit.sha)

    def point_here(self, text: str) -> bool:
        """Return whether a lower-case text links to the repository or to one of its commits."""
        return bool(self._repo_link.search(text) or self._linked_commits(text))

    def commits_of(self, cve_id: str, references: str) -> Iterator[tuple[str, Evidence]]:
        yield from ((sha, "cve_id") for sha in self.by_cve_id.get(cve_id, ()))
        for ghsa_id in GHSA_ID.findall(references):
            yield from ((sha, "ghsa_id") for sha in self._by_ghsa_id.get(ghsa_id, ()))
        yield from ((sha, "commit_link") for sha in self._linked_commits(references))
        for number in self._pull_link.findall(references):
            yield from ((sha, "pull_request_link") for sha in self._by_pull_request.get(int(number), ()))

    def _linked_commits(self, text: str) -> list[str]:
        return [*filter(None, (self._graph.expand(sha, self._graph.commits) for sha in commit_links(text)))]


def _candidates(db: Database, rule: SnapshotRule, links: _Links) -> Iterator[str]:
    for cve_id, body in db.execute("SELECT id, body FROM records WHERE source IN ('cve', 'kev')"):
        text = text_of(body)
        if rule.product.may_be_in(text) or links.point_here(text.lower()):
            yield cve_id
