"""What one ref may show: commits by ancestry, and CVEs by version.

A withheld CVE adds nothing to a view, so a reply is the same as if that CVE were unknown.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from aptl_mcp_common.concurrency.workers import with_pauses

from ..knowledge.snapshot.versions import Version
from ..knowledge.snapshot.withholding import SnapshotRule
from .advisories import Advisory, Evidence
from .changes import MAX_FILES, Changes, files_at
from .git import Clone
from .graph import Commit, Graph, Release


@dataclass
class Fix:
    """An ancestor of the ref that fixed, or may have fixed, a security flaw."""

    commit: Commit
    found_by: set[Evidence]
    cve_ids: list[str] = field(default_factory=list)
    """The shown CVEs that it fixed."""


@dataclass(frozen=True)
class Project:
    """Everything that is known about the project, including what came after the ref."""

    clone: Clone
    graph: Graph
    changes: Changes
    advisories: Mapping[str, Advisory]


class View:
    """The project as of one commit. Building one runs git, so do it in a thread.

    Args:
        rule: The snapshot rule for the product's version at that commit.
        ceiling: The view of the operator's ref. Whatever it withholds, an earlier ref withholds too,
            since a flaw that was fixed once may have come back.
    """

    def __init__(self, project: Project, sha: str, rule: SnapshotRule, ceiling: "View | None") -> None:
        self.project = project
        self.version = rule.version
        self.commit = project.graph.commits[sha]
        self.ancestors = project.graph.ancestors([sha])
        self._reverts = project.graph.reverted(self.ancestors)
        self.reverted: set[str] = self._reverts.keys() | (ceiling.reverted if ceiling else set())
        self.withheld: dict[str, str] = {**(ceiling.withheld if ceiling else {})}
        """The reason that each withheld CVE is withheld, for the operator."""
        for cve_id, advisory in project.advisories.items():
            if reason := self._reason_to_withhold(advisory, rule.parsed_version):
                self.withheld[cve_id] = reason
        for cve_id, absent in self._absent_fixes().items():
            self.withheld[cve_id] = "its fix is not in the code"
            self.reverted |= absent

    @cached_property
    def files(self) -> dict[str, str]:
        """The SHA of each file's content at this commit, by path."""
        return files_at(self.project.clone, self.commit.sha)

    @cached_property
    def cves(self) -> dict[str, Advisory]:
        """The product's CVEs that may be shown, by id."""
        return {
            cve_id: advisory
            for cve_id, advisory in self.project.advisories.items()
            if advisory.is_ours and cve_id not in self.withheld and "cve" in advisory.records
        }

    @cached_property
    def fixes(self) -> dict[str, Fix]:
        """The fixes among the ancestors, by SHA."""
        commits = self.project.graph.commits
        fixes = {
            sha: Fix(commits[sha], evidence)
            for sha in with_pauses(self.ancestors)
            if (evidence := set(_evidence_in_message(commits[sha])))
        }
        for cve_id, advisory in self.cves.items():
            for sha, found_by in advisory.fixes_among(self.ancestors).items():
                fix = fixes.setdefault(sha, Fix(commits[sha], set()))
                fix.found_by |= found_by
                fix.cve_ids.append(cve_id)
        return self.listable(fixes.values())

    @cached_property
    def pull_request_merges(self) -> dict[str, str]:
        """The merge commit of the pull request that brought in each ancestor, if one did."""
        return self.project.graph.pull_request_merges(self.commit.sha)

    def listable(self, candidates: Iterable[Fix]) -> dict[str, Fix]:
        """Keep the fixes that still stand and that changed source code, by SHA."""
        standing = [
            fix for fix in candidates if not (fix.commit.is_revert or fix.commit.sha in self.reverted)
        ]
        files = self.project.changes.files(fix.commit for fix in standing)
        return {
            fix.commit.sha: fix
            for fix in standing
            if (count := len(files[fix.commit.sha])) and (count <= MAX_FILES or fix.cve_ids)
        }

    def _reason_to_withhold(self, advisory: Advisory, version: Version | None) -> str | None:
        if advisory.is_ours and not (version and self._is_past(advisory, version)):
            return "this version is not provably past it"
        if advisory.links_to_project and not advisory.is_ours:
            return "it links to the project, but its versions may be another product's"
        commits = self.project.graph.commits
        landed = [commits[sha] for sha in advisory.fixes_among(self.ancestors)]
        dates = [commits[sha].committed_at for sha in advisory.fixes]
        if dates and not landed and min(dates) > self.commit.committed_at:
            return "all its known fixes are later"
        if reverts := [self._reverts[fix.sha].sha for fix in landed if fix.sha in self._reverts]:
            # A fix that was made again after the reverts still counts.
            before_reverts = self.project.graph.ancestors(reverts)
            if all(fix.sha in self._reverts or fix.sha in before_reverts for fix in landed):
                return "its fix was reverted"
        return None

    def _is_past(self, advisory: Advisory, version: Version) -> bool:
        graph, fixing = self.project.graph, advisory.fixing_release
        if not advisory.affected.is_passed_by(version):
            return bool(fixing and self._has_backport(advisory, version, fixing))
        if advisory.fixes_among(self.ancestors):
            return True
        # A higher version may be older than the fix, as 3.0a1 is if 2.11.3 came a year after it.
        if fixing and fixing.sha not in self.ancestors and graph.is_older(self.commit.sha, fixing.sha):
            return False
        return not advisory.affected.may_go_on

    def _has_backport(self, advisory: Advisory, version: Version, fixing: Release) -> bool:
        """Return whether this is an older branch that was given the fix in a release of its own."""
        graph, affected = self.project.graph, advisory.affected
        if affected.is_fixed_on_branch_of(version):
            # On the way to the later fix, the flaw may have come back.
            return self.commit.sha not in graph.ancestors([fixing.sha])
        if affected.names_branch_of(version):
            return False
        if not all(advisory.has_all_of(sha, self.ancestors) for sha in advisory.parts):
            return False

        # The record may be older than the backport. An earlier release may have had only part of the fix.
        def is_released_since(sha: str) -> bool:
            release = graph.first_releases.get(sha)
            if not (release and release.sha in self.ancestors):
                return False
            return not graph.is_older(release.sha, fixing.sha)

        parts = [part for sha in advisory.fixes for part in advisory.parts[sha]]
        return bool(parts) and all(any(map(is_released_since, part)) for part in parts)

    def _absent_fixes(self) -> dict[str, set[str]]:
        """Find, by CVE, the fixes that were undone without a revert, or that never reached this branch."""
        fixes_of = {
            cve_id: (advisory.fixes_among(self.ancestors) or advisory.fixes).keys() - self._reverts.keys()
            for cve_id, advisory in self.project.advisories.items()
            if advisory.is_ours and cve_id not in self.withheld
        }
        commits = [self.project.graph.commits[sha] for shas in fixes_of.values() for sha in shas]
        absent = self.project.changes.absent(commits, self.files) if commits else set()
        return {cve_id: shas & absent for cve_id, shas in fixes_of.items() if shas & absent}


def _evidence_in_message(commit: Commit) -> Iterator[Evidence]:
    if commit.cve_ids:
        yield "cve_id"
    if commit.ghsa_ids:
        yield "ghsa_id"
    if commit.is_advisory_merge:
        yield "advisory_merge"
    if commit.has_security_words:
        yield "security_words"
