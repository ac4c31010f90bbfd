"""The CVEs that may be about a project, each with the commits that are known to fix it.

Everything here is the whole truth, later commits included. `view.py` decides what a ref may show.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Literal

from aptl_mcp_common.concurrency.workers import with_pauses

from ..knowledge.records import Record, Source
from ..knowledge.snapshot.ranges import Affected, bound_positions, described_in, listed_in
from ..knowledge.snapshot.versions import compare
from ..knowledge.snapshot.withholding import SnapshotRule
from ..knowledge.store import Database, records_of, text_of
from .changes import Changes
from .graph import GHSA_ID, Graph, Release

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
_MAX_PARTS = 50
"""A merge of more commits than this joins two branches, and is not looked for as its parts."""


@dataclass
class Advisory:
    """A CVE that names the project, links to it, or is named in one of its commits."""

    records: Mapping[Source, Record]
    """Its records in the store. There are none if only a commit's message names it."""
    is_ours: bool = False
    """Whether it names the product, or links to the project and has the project's versions."""
    links_to_project: bool = False
    affected: Affected = field(default_factory=Affected)
    fixing_release: Release | None = None
    """The lowest release that is past every affected version."""
    fixes: dict[str, set[Evidence]] = field(default_factory=dict)
    """The commits that fix it, by SHA, with how each was found."""
    parts: dict[str, list[set[str]]] = field(default_factory=dict)
    """For each cited commit, the changes that it made, each as all its copies. A merge may have several."""
    cited: set[str] = field(default_factory=set)
    """Every commit that is connected with it, even one that brought the flaw in."""

    def fixes_among(self, commits: Set[str]) -> dict[str, set[Evidence]]:
        """Return its fixes among some commits. Where a merge is missing, all that it merged will do."""
        found = {sha: evidence for sha, evidence in self.fixes.items() if sha in commits}
        for sha in self.fixes.keys() - found.keys():
            if self.has_all_of(sha, commits):
                for copy in (copy for part in self.parts[sha] for copy in part if copy in commits):
                    found.setdefault(copy, {"backport"})
        return found

    def has_all_of(self, sha: str, commits: Set[str]) -> bool:
        """Return whether some commits include a copy of every part of a cited one."""
        return sha in self.parts and all(part & commits for part in self.parts[sha])


def find_advisories(
    db: Database | None, graph: Graph, changes: Changes, repo: str, rule: SnapshotRule
) -> dict[str, Advisory]:
    """Return the advisories by CVE id. `rule` says which records are about the product."""
    links = _Links(graph, repo)
    cve_ids = {*links.by_cve_id, *(_candidates(db, rule, links) if db else ())}
    advisories = {}
    for cve_id in sorted(cve_ids):
        records = records_of(db, cve_id) if db else {}
        urls = " ".join(records["cve"].details.get("references", [])).lower() if "cve" in records else ""
        advisory = Advisory(records, rule.concerns(records), links.point_here(urls))
        for commit, evidence in links.commits_of(cve_id, urls):
            advisory.fixes.setdefault(commit, set()).add(evidence)
        for copy in {copy for sha in advisory.fixes for copy in graph.copies.get(sha, ())}:
            advisory.fixes.setdefault(copy, {"backport"})
        advisory.cited = set(advisory.fixes)
        if advisory.is_ours:
            advisory = _with_versions(advisory, rule.affected(records), graph)
        if advisory.links_to_project and not advisory.affected.ranges:
            advisory = _with_confirmed_versions(advisory, graph, links.is_published_here(urls)) or advisory
        if advisory.is_ours or advisory.links_to_project or advisory.cited:
            advisories[cve_id] = advisory
    files = changes.files(graph.commits[sha] for advisory in advisories.values() for sha in advisory.cited)
    for advisory in advisories.values():
        advisory.fixes = {
            sha: evidence
            for sha, evidence in advisory.fixes.items()
            if files[sha] and _may_be_fix(sha, advisory.affected, graph)
        }
        if advisory.is_ours:
            advisory.parts = {sha: _parts_of(sha, graph, changes) for sha in advisory.cited if files[sha]}
    return advisories


def commit_links(text: str) -> list[str]:
    """Return the SHAs, perhaps abbreviated, that the URLs in a lower-case text link to."""
    return _COMMIT_LINK.findall(text)


def _with_versions(advisory: Advisory, affected: Affected, graph: Graph) -> Advisory:
    passing = (release for release in graph.final_releases if affected.is_passed_by(release.parsed))
    return replace(advisory, is_ours=True, affected=affected, fixing_release=next(passing, None))


def _with_confirmed_versions(advisory: Advisory, graph: Graph, is_published_here: bool) -> Advisory | None:
    """Take a record's versions for the project's under whatever name, if the clone bears them out.

    A product that only uses the project may link to it too, and has versions of its own. So the record's
    fixed version must be a release, and either the first with a linked commit or in the project's advisory.
    """
    cve = advisory.records["cve"]
    affected = listed_in(cve.details.get("affected", []), cve.description)
    if not affected.ranges:
        affected = described_in(cve.description, bound_positions(cve.description))
    claimed = _with_versions(advisory, affected, graph)
    if not (release := claimed.fixing_release):
        return None
    is_named = any(one.fixed_in and compare(one.fixed_in, release.parsed) == 0 for one in affected.ranges)
    has_fix = any(graph.first_releases.get(sha) == release for sha in advisory.cited)
    return claimed if is_named and (has_fix or is_published_here) else None


def _may_be_fix(sha: str, affected: Affected, graph: Graph) -> bool:
    """Rule out a commit that was released in a version that is still affected, unless it is a backport.

    Some records cite the commit that brought the flaw in, or an earlier fix that was incomplete.
    """
    if not (affected.ranges and (release := graph.first_releases.get(sha))):
        return True
    if any(one.is_passed_by(release.parsed) for one in affected.ranges):
        return True
    originals = filter(None, map(graph.first_releases.get, graph.copies.get(sha, ())))
    fixed = (one for one in originals if affected.is_passed_by(one.parsed))
    return any(not graph.is_older(release.sha, one.sha) for one in fixed)


def _parts_of(sha: str, graph: Graph, changes: Changes) -> list[set[str]]:
    merged = [graph.commits[one] for one in graph.with_merged_commits(sha)]
    edits = [commit for commit in merged if len(commit.parents) < 2 and not commit.is_release]
    files = changes.files(edits) if len(edits) <= _MAX_PARTS else {}
    parts = [commit.sha for commit in edits if files.get(commit.sha)] or [sha]
    return [{one, *graph.copies.get(one, ())} for one in parts]


class _Links:
    """Finds the commits that a CVE's id and references lead to."""

    def __init__(self, graph: Graph, repo: str) -> None:
        self._graph = graph
        self._repo_link = re.compile(rf"github\.com/{re.escape(repo.lower())}(?:\.git)?(?![\w.-])")
        self._pull_link = re.compile(rf"{self._repo_link.pattern}/pull/([0-9]{{1,9}})")
        self._advisory_link = re.compile(rf"{self._repo_link.pattern}/security/advisories/")
        self.by_cve_id: defaultdict[str, list[str]] = defaultdict(list)
        self._by_ghsa_id: defaultdict[str, list[str]] = defaultdict(list)
        self._by_pull_request: defaultdict[int, list[str]] = defaultdict(list)
        for commit in with_pauses(graph.commits.values()):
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

    def is_published_here(self, text: str) -> bool:
        """Return whether a lower-case text links to one of the repository's own security advisories."""
        return bool(self._advisory_link.search(text))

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
    for cve_id, body in with_pauses(
        db.execute("SELECT id, body FROM records WHERE source IN ('cve', 'kev')")
    ):
        text = text_of(body)
        if rule.product.may_be_in(text) or links.point_here(text.lower()):
            yield cve_id
