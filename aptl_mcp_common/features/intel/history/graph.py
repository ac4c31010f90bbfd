"""A clone's commits and tags: what their messages and names say, and the questions about ancestry."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, cmp_to_key
from itertools import islice
from typing import NamedTuple

from aptl_mcp_common.concurrency.workers import with_pauses
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.catalogue_ids import cves_in

from ..knowledge.snapshot.versions import Version, compare, parse_version
from .git import Clone

_MAX_COPIES = 20
"""More commits than this with one subject and date come from an import or a bot, not from backports."""
_SHA = re.compile(r"[0-9a-f]{7,64}")
_TAG = re.compile(r"(.*?)(?<![0-9.])([0-9]+(?:[._][0-9]+)+[^/]*)")
_TAG_WITH_ONE_NUMBER = re.compile(r"([^0-9]*)([0-9]+[^/]*)")
_USUAL_PREFIX = re.compile(r"(?:.*[-_/@])?v?", re.IGNORECASE)
_HABIT = 3
"""A form of tag that is not usual names releases if the project has used it this often."""

MAX_COMMITS = 200_000
_MAX_MESSAGE_CHARS = 20_000

GHSA_ID = re.compile(r"ghsa(?:-[a-z0-9]{4}){3}\b")
"""Matches the id of a GitHub security advisory in lower-case text."""

_REVERT = re.compile(r"this reverts\s+(?:merge\s+)?commit\s+([0-9a-f]{7,64})\b")
_REVERT_SUBJECT = re.compile(r'Revert "(.+)"')
_CHERRY_PICK = re.compile(r"cherry[ -]picked from commit ([0-9a-f]{7,64})\b")
_PULL_REQUEST = re.compile(r"^Merge pull request #(\d{1,9})\b|\(#(\d{1,9})\)$")
# GitHub gives this subject, with no id, to the merge of an advisory's private fork.
_ADVISORY_MERGE = "merge commit from fork"
_RELEASE = re.compile(r"(?:(?:release|start|prepare|bump|version|to|for):? )*v?[0-9]+\.[0-9]\S*", re.I)
_SECURITY_WORDS = re.compile(
    r"""\b(?:security|vulnerab|exploit|insecure|sandbox|overflow|underflow|injection|smuggl|traversal
      | out.of.bounds|use.after.free|double.free|over.?read|null.(?:pointer.)?deref|denial.of.service
      | privilege.escalation|catastrophic.backtracking|billion.laughs
      | attack|malicious|untrusted|bypass|saniti[sz]|cross.(?:origin|site)|control.char|quadratic
      | (?:dos|xss|csrf|ssrf|xxe|rce|crlf|redos)\b)""",
    re.VERBOSE,
)
_NOT_ABOUT_SECURITY = re.compile(r"stack ?overflow\.com|https?://\S+")


@dataclass(frozen=True, slots=True)
class Commit:
    """One commit, with the facts that its message gives.

    It holds only tuples, which the garbage collector skips. A set for each commit would stall the server.
    """

    sha: str
    parents: tuple[str, ...]
    committed_at: int
    authored_at: int
    subject: str
    cve_ids: tuple[str, ...]
    ghsa_ids: tuple[str, ...]
    has_security_words: bool
    reverts: tuple[str, ...]
    """The commits that it says it reverts. Their SHAs may be abbreviated."""
    picked_from: tuple[str, ...]
    """The commits that it says it was cherry-picked from. Their SHAs may be abbreviated."""
    pull_request: int | None
    """The number of the pull request that it merged or squashed."""

    @property
    def title(self) -> str:
        """The subject, without the number that GitHub adds when it squashes a pull request."""
        return _without_number(self.subject)

    @property
    def reverted_title(self) -> str | None:
        """The title of the commit that it reverts, if its own subject quotes one."""
        quoted = _REVERT_SUBJECT.fullmatch(self.title) if self.subject.startswith("Revert") else None
        return _without_number(quoted[1]) if quoted else None

    @property
    def is_revert(self) -> bool:
        return bool(self.reverts or self.reverted_title)

    @property
    def is_release(self) -> bool:
        """Whether its subject says only that it sets the project's version."""
        return bool(_RELEASE.fullmatch(self.title))

    @property
    def is_advisory_merge(self) -> bool:
        return self.subject.lower().startswith(_ADVISORY_MERGE)


class Release(NamedTuple):
    """A tag whose name holds a version."""

    parsed: Version
    version: str
    sha: str


class Graph:
    """Every commit that a ref of the clone reaches, including those after the operator's ref."""

    def __init__(self, clone: Clone, also: str | None = None) -> None:
        """`also` is a SHA to include even if no ref reaches it."""
        refs = clone.refs()
        tips = {*refs.values()}
        if also and _SHA.fullmatch(also.lower()):
            check = clone.run("cat-file", "--batch-check=%(objectname) %(objecttype)", lines=[also])
            tips.update(re.findall(r"(\w+) commit", check.decode()))
        self.commits = _read_commits(clone, tips)
        self._sorted_shas = sorted(self.commits)
        self._tags = {
            name.removeprefix("refs/tags/"): sha
            for name, sha in refs.items()
            if name.startswith("refs/tags/") and sha in self.commits
        }
        self._releases = _releases_among(self._tags)

    def resolve(self, ref: str, among: Container[str]) -> str | None:
        """Return the commit that a tag or a SHA names, as if the clone had only the commits in `among`."""
        if (tagged := self._tags.get(ref)) and tagged in among:
            return tagged
        return self.expand(ref.lower(), among)

    def expand(self, prefix: str, among: Container[str]) -> str | None:
        """Return the one commit in `among` whose SHA starts with these seven or more digits."""
        if not _SHA.fullmatch(prefix):
            return None
        start, end = (bisect_left(self._sorted_shas, bound) for bound in (prefix, f"{prefix}g"))
        matches = [sha for sha in self._sorted_shas[start:end] if sha in among]
        return matches[0] if len(matches) == 1 else None

    def ancestors(self, tips: Iterable[str], skip: Container[str] = ()) -> set[str]:
        """Return the tips and their ancestors. The walk stops at the commits in `skip`."""
        found: set[str] = set()
        pending = list(tips)
        for sha in with_pauses(pending):  # which grows as it is walked
            if sha not in found and sha not in skip:
                found.add(sha)
                pending += self.commits[sha].parents
        return found

    def version_at(self, ref: str, sha: str) -> str | None:
        """Return the version in the ref's own tag, or else that of the latest release before it."""
        if (own := self._releases.get(ref)) and own.sha == sha:
            return own.version
        ancestors = self.ancestors([sha])
        releases = [release for release in self._releases.values() if release.sha in ancestors]
        # A release that a later one contains does not count, as a project may have restarted its numbering.
        superseded = self.ancestors(parent for one in releases for parent in self.commits[one.sha].parents)
        latest = _in_order(release for release in releases if release.sha not in superseded)
        return latest[-1].version if latest else None

    def is_older(self, sha: str, other: str) -> bool:
        return self.commits[sha].committed_at < self.commits[other].committed_at

    @cached_property
    def final_releases(self) -> list[Release]:
        """The releases that are no pre-releases, from the lowest version."""
        return _in_order(one for one in self._releases.values() if not one.parsed.is_prerelease)

    @cached_property
    def first_releases(self) -> Mapping[str, Release]:
        """The lowest final release that contains each commit. An unreleased commit has none."""
        first: dict[str, Release] = {}
        for release in self.final_releases:
            first |= dict.fromkeys(self.ancestors([release.sha], skip=first), release)
        return first

    @cached_property
    def copies(self) -> Mapping[str, set[str]]:
        """For each commit that was backported or is a backport, its other copies.

        A cherry-pick may name its original. It also keeps the original's subject and author date.
        """
        groups: defaultdict[object, set[str]] = defaultdict(set)
        first_seen: dict[tuple[int, str], str] = {}
        for commit in with_pauses(self.commits.values()):
            key = commit.authored_at, commit.subject
            if (first := first_seen.setdefault(key, commit.sha)) != commit.sha:
                groups[key] |= {first, commit.sha}
            for original in filter(None, (self.expand(one, self.commits) for one in commit.picked_from)):
                groups[original] |= {original, commit.sha}
        copies: defaultdict[str, set[str]] = defaultdict(set)
        for group in groups.values():
            if 1 < len(group) <= _MAX_COPIES:
                for sha in group:
                    copies[sha] |= group - {sha}
        return dict(copies)

    def pull_request_merges(self, tip: str) -> dict[str, str]:
        """Map each ancestor that a pull request brought in to that pull request's merge commit."""
        merges: dict[str, str] = {}
        seen: set[str] = set()
        pending: list[tuple[str, str | None]] = [(tip, None)]
        while pending:
            sha, merge = pending.pop()
            if sha in seen:
                continue
            seen.add(sha)
            if merge:
                merges[sha] = merge
            commit = self.commits[sha]
            # The first parent is walked first, so the others reach only what this merge brought in.
            own_merge = sha if commit.pull_request or commit.is_advisory_merge else merge
            pending += [(parent, own_merge) for parent in commit.parents[1:]]
            pending += [(parent, merge) for parent in commit.parents[:1]]
        return merges

    def reverted(self, ancestors: Container[str]) -> dict[str, Commit]:
        """Map each reverted commit to its revert. A revert that was itself reverted has no effect."""
        reverts: dict[str, Commit] = {}
        for commit in with_pauses(self.commits.values()):  # newest first
            if commit.is_revert and commit.sha in ancestors and commit.sha not in reverts:
                for target in self._reverted_by(commit, ancestors):
                    reverts |= dict.fromkeys(self.with_merged_commits(target), commit)
        return reverts

    def _reverted_by(self, revert: Commit, ancestors: Container[str]) -> list[str]:
        """Return the commits that a revert names, or else the latest before it with the title that it quotes.

        A squashed revert names no commit, and a rebased or backported one names another branch's copy.
        """
        if named := [*filter(None, (self.expand(one, ancestors) for one in revert.reverts))]:
            return named
        title = revert.reverted_title
        earlier = (
            commit.sha
            for commit in self._by_title.get(title or "", ())
            if commit.sha in ancestors and commit.committed_at <= revert.committed_at
        )
        return [*islice(earlier, 1)] if title else []

    @cached_property
    def _by_title(self) -> Mapping[str, list[Commit]]:
        by_title = defaultdict(list)
        for commit in self.commits.values():  # newest first
            by_title[commit.title].append(commit)
        return by_title

    def with_merged_commits(self, sha: str) -> set[str]:
        """Return a commit and, if it is a merge, the commits that it brought in."""
        parents = self.commits[sha].parents
        return self.ancestors([sha], skip=self.ancestors(parents[:1])) if len(parents) > 1 else {sha}


def _releases_among(tags: Mapping[str, str]) -> dict[str, Release]:
    """Return the releases by tag. `tags` maps names such as v2.0rc1, R_2_6_0 or 1.2.3.Final to commits."""
    # Beside dotted versions, a single number is a date or a build, as in V20000512.
    return _releases_matching(tags, _TAG) or _releases_matching(tags, _TAG_WITH_ONE_NUMBER)


def _in_order(releases: Iterable[Release]) -> list[Release]:
    """Return releases from the lowest version to the highest."""

    def order(one: Release, other: Release) -> int:
        return compare(one.parsed, other.parsed) or 0

    return sorted(releases, key=cmp_to_key(order))


def _releases_matching(tags: Mapping[str, str], pattern: re.Pattern[str]) -> dict[str, Release]:
    candidates = {}
    for tag, sha in tags.items():
        if (found := pattern.fullmatch(tag)) and (parsed := parse_version(found[2].replace("_", "."))):
            form = found[1], re.sub("[0-9]+", "0", parsed.suffix)
            is_usual = pattern is _TAG and parsed.has_known_form and _USUAL_PREFIX.fullmatch(found[1])
            candidates[tag] = Release(parsed, found[2].replace("_", "."), sha), form, is_usual
    uses = Counter(form for _, form, _ in candidates.values())
    # A tag such as 3.0-branchpoint or py3.8 would otherwise pass for a later version than its code is.
    return {tag: one for tag, (one, form, is_usual) in candidates.items() if is_usual or uses[form] >= _HABIT}


def _read_commits(clone: Clone, tips: Iterable[str]) -> dict[str, Commit]:
    """Return the tips and all their ancestors by SHA, with each commit before its parents."""
    fields = "--format=%H%n%P%n%ct%n%at%n%s%n%b"
    limit = f"--max-count={MAX_COMMITS + 1}"
    log = clone.run("log", "--stdin", "--date-order", "-z", fields, limit, lines=tips)
    entries = log.split(b"\0")[:-1]
    if len(entries) > MAX_COMMITS:
        raise ToolError(f"history.clone has more than {MAX_COMMITS:,} commits, which is the limit.")
    commits = (
        _parse_commit(entry[:_MAX_MESSAGE_CHARS].decode(errors="replace")) for entry in with_pauses(entries)
    )
    return {commit.sha: commit for commit in commits}


def _without_number(subject: str) -> str:
    return re.sub(r" \(#\d+\)$", "", subject)


def _parse_commit(entry: str) -> Commit:
    sha, parents, committed_at, authored_at, message = entry.split("\n", 4)
    subject, text = message.partition("\n")[0], message.lower()
    pull_request = _PULL_REQUEST.search(subject)
    return Commit(
        sha,
        tuple(parents.split()),
        int(committed_at or 0),
        int(authored_at or 0),
        subject,
        cve_ids=tuple(cves_in(text) if "cve" in text else ()),
        ghsa_ids=tuple(GHSA_ID.findall(text)),
        has_security_words=bool(_SECURITY_WORDS.search(_NOT_ABOUT_SECURITY.sub(" ", text))),
        reverts=tuple(_REVERT.findall(text)),
        picked_from=tuple(_CHERRY_PICK.findall(text)),
        pull_request=int(pull_request[1] or pull_request[2]) if pull_request else None,
    )
