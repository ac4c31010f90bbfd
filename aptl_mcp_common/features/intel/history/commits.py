"""What a commit's message says about security, reverts, backports and pull requests."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from aptl_mcp_common.concurrency.workers import with_pauses
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.catalogue_ids import cves_in

from .git import Clone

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


def read_commits(clone: Clone, tips: Iterable[str]) -> dict[str, Commit]:
    """Return the tips and all their ancestors by SHA, with each commit before its parents."""
    fields = "--format=%H%n%P%n%ct%n%at%n%s%n%b"
    limit = f"--max-count={MAX_COMMITS + 1}"
    log = clone.run("log", "--stdin", "--date-order", "-z", fields, limit, lines=tips)
    entries = log.split(b"\0")[:-1]
    if len(entries) > MAX_COMMITS:
        raise ToolError(f"history.clone has more than {MAX_COMMITS:,} commits, which is the limit.")
    commits = (_parse(entry[:_MAX_MESSAGE_CHARS].decode(errors="replace")) for entry in with_pauses(entries))
    return {commit.sha: commit for commit in commits}


def _without_number(subject: str) -> str:
    return re.sub(r" \(#\d+\)$", "", subject)


def _parse(entry: str) -> Commit:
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
