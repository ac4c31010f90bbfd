"""Reads versions, and orders them as their ecosystems do. An order that cannot be proved is unknown.

Every ecosystem orders the leading numbers alike. They differ in what follows, and the form of that suffix
shows the ecosystem: `.Final` is Maven's, and `.post1` is Python's.
"""

import re
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

_MAX_CHARS = 100
SPACED_SUFFIX = (
    r" (?:(?:alpha|beta|rc|milestone|patch|sp|update|build|hotfix|final) ?[0-9]+|alpha|beta|final"
    r"|(?!v)[a-z]{1,3}[0-9]+)"
)
"""Matches a suffix that people write after a space, as in `2.0 SP1`."""

_VERSION = re.compile(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})*)(?![0-9])((?:[\w.+~-]*[a-z0-9])?)", re.ASCII)
# These end a branch or a range, such as 1.0.x, 1.0-2.0 or 1.0-latest.
_NOT_A_SUFFIX = re.compile(r"^x$|\.x\b|(?:-|~|to)v?[0-9]+\.[0-9]|late(?:r|st)|current|present|master|main")
_SUFFIX_OF_ONE_NUMBER = re.compile(r"(?:[-._]?(?:alpha|beta|rc|p)[-._]?[0-9]*|[a-z])?")

_MAVEN_WORD = r"(?:alpha|beta|milestone|rc|cr|snapshot|final|ga|sp|[abm](?=[0-9]))"
_ECOSYSTEMS = [
    (name, re.compile(f"(?:{suffix})?"))
    for name, suffix in [
        ("DebianVersion", r"z?[a-z]"),  # OpenSSL's 1.0.1g
        ("DebianVersion", r"p[0-9]+"),  # OpenSSH's 9.7p1
        (
            "PypiVersion",
            r"(?:[-._]?(?:alpha|beta|rc|[abc](?=[-._]?[0-9]))[-._]?[0-9]*)?"
            r"(?:[-._]?post[0-9]*)?(?:[-._]?dev[-._]?[0-9]*)?(?:\+[a-z0-9.]+)?",
        ),
        ("MavenVersion", rf"-{_MAVEN_WORD}(?:[-.]?[0-9]+)?(?:-redhat-[0-9]+)?|\.v[0-9]{{8}}"),
        ("SemverVersion", r"-(?:alpha|beta|rc|pre|dev|canary|next|nightly|insider)[a-z0-9.+-]*"),
        ("DebianVersion", r".*(?:~|deb|dfsg|ubuntu).*"),
        ("RpmVersion", r"-.*\.(?:el|fc)[0-9].*"),
    ]
]
_RESPELLINGS = [
    (re.compile(r"^[-._]p(?=[0-9]+$)"), "p"),
    (re.compile(r"^[._]?pre"), "-pre"),
    (re.compile(rf"^[._]?(?={_MAVEN_WORD})"), "-"),
    (re.compile(r"^[-.]release$"), "-final"),
    (re.compile(r"^[-.]build-snapshot$"), "-snapshot"),
]


class Version(NamedTuple):
    """A parsed version. 2.0-rc3 has the numbers (2, 0) and the suffix `-rc3`. Order two with `compare`."""

    numbers: tuple[int, ...]
    suffix: str = ""

    @property
    def branch(self) -> tuple[int, ...]:
        """The first two numbers, which a release shares with its patches."""
        return (*self.numbers, 0)[:2]

    @property
    def is_prerelease(self) -> bool:
        return _against_release(self.suffix) == -1

    @property
    def has_known_form(self) -> bool:
        """Whether it is plain, or has a suffix that some ecosystem defines."""
        return _against_release(self.suffix) is not None


@lru_cache(maxsize=4096)
def parse_version(text: str) -> Version | None:
    """Parse a version such as 2.0, 2.0-rc1, 9.7p1 or 1.2.3.Final. Returns None for anything else."""
    if len(text := text.strip().lower()) > _MAX_CHARS:
        return None
    joined = re.sub(SPACED_SUFFIX, lambda words: f"-{words[0].replace(' ', '')}", text)
    if not (found := _VERSION.fullmatch(joined)) or _NOT_A_SUFFIX.search(suffix := found[2]):
        return None
    # One number before an arbitrary suffix is more likely a date or a commit.
    if "." not in found[1] and not _SUFFIX_OF_ONE_NUMBER.fullmatch(suffix):
        return None
    for spelling, usual in _RESPELLINGS:
        suffix = spelling.sub(usual, suffix)
    return Version(tuple(map(int, found[1].split("."))), suffix)


def compare(version: Version, other: Version) -> int | None:
    """Return -1, 0 or 1 if `version` is before, equal to or after `other`, and None if that is unknown."""
    for left, right in zip_longest(version.numbers, other.numbers, fillvalue=0):
        if left != right:
            return 1 if left > right else -1
    if version.suffix == other.suffix:
        return 0
    # In any ecosystem, a pre-release comes before a patch.
    ours, theirs = _against_release(version.suffix), _against_release(other.suffix)
    if ours is not None and theirs is not None and ours != theirs:
        return 1 if ours > theirs else -1
    return _compare_suffixes(version.suffix, other.suffix)


def _against_release(suffix: str) -> int | None:
    return _compare_suffixes(suffix, "")


@lru_cache(maxsize=4096)
def _compare_suffixes(suffix: str, other: str) -> int | None:
    ours, theirs = re.split("([0-9]+)", suffix), re.split("([0-9]+)", other)
    if ours[::2] == theirs[::2]:  # only their numbers differ, as in -hotfix2 and -hotfix10
        left, right = [*map(int, ours[1::2])], [*map(int, theirs[1::2])]
        return (left > right) - (left < right)
    from univers import versions

    for name, form in _ECOSYSTEMS:
        if form.fullmatch(suffix) and form.fullmatch(other):
            try:
                first, second = (getattr(versions, name)(f"1.1.1{one}") for one in (suffix, other))
            except ValueError:
                continue
            return int(first > second) - int(first < second)
    return None
