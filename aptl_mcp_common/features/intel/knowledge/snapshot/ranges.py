"""Reads which versions a CVE affects, from its `affected` entries and from its description.

A range that is open-ended or unreadable is kept, as one that no version is past.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..records import Json
from .versions import SPACED_SUFFIX, Version, compare, parse_version

_BRANCH = re.compile(r"(.+?)(?:\.?\*|(?<![a-z])\.?x)")  # 1.0.2zx is a version, and no branch
_DOTTED_NUMBERS = re.compile(r"(?<![\w.])v?([0-9]{1,9}(?:\.[0-9]{1,9})+)")
_MAX_PROSE_CHARS = 10_000  # the record format allows 4,096
_PLACEHOLDERS = ("", "n/a", "unspecified", "unknown")
_FROM = r"(?:>=? ?[^\s,<]+,? ?)?(?:all )?(?:versions? )?"
_BELOW = re.compile(rf"{_FROM}(?:<(?!=)|before |prior to |earlier than ) ?(.+)")
_UP_TO = re.compile(rf"{_FROM}(?:<=|=|through |up to |\S+ (?:through|to|-) ) ?(.+)")
_AND_EARLIER = re.compile(r"(.+?),? (?:and|or) (?:prior|earlier|below|before|older)(?: versions?)?")

_NAMED = rf"(?<![\w.])v?[0-9]+(?:\.[0-9x](?:[\w.+~-]{{0,60}}\w)?)?(?:{SPACED_SUFFIX}\b)?(?!\w|\.\w)"
_IN_PROSE = re.compile(
    rf"(?:(?:versions? )?(?P<start>{_NAMED}),? (?=before|prior|earlier|through|up to|<))?"
    r"(?:(?:(?P<below>before|prior to|earlier than|older than|below|<(?!=))"
    r"|(?P<up_to>through|up to,?(?: and including,?)?|<=|=<)"
    r"|(?P<fixed>(?:fixed|patched|resolved|addressed) in|(?:upgrade|update) to)) ?)?"
    rf"(?:(?:versions?|releases?) )?(?P<version>{_NAMED})"
    r"(?P<and_earlier> (?:and|or) (?:prior|earlier|below|before|older)\b(?! to| than| v?[0-9]))?"
)
# The versions that follow a name, as in "1.x before 1.5, 2.0 and 3".
_CLAUSE = re.compile(
    rf"(?:[ ,;()<>=]|{_NAMED}|(?:before|through|prior|earlier|older|below|than|up|to|and|or|including"
    r"|from|all|versions?|releases?)\b){1,200}"
)
_OPEN_ENDED = re.compile(
    r"\b(?:and|or),? (?:\w+ )?(?:later|above|newer|higher|after|onwards?|beyond)\b|[0-9]\+(?!\w)"
    r"|\b(?:all|any|every|other|later|newer|current|latest) (?:\w+ )?(?:versions?|releases?)\b"
    r"(?! (?:before|prior|<))"
    r"|\b(?:before|through|prior to) (?:commit|build|revision|patch|(?:[0-9]+-|[0-9]*[a-z]+)[0-9])"
    r"|\b(?:and|or) (?:the |git )?(?:master|main|trunk)\b"
)
_SINCE = re.compile(rf"(?:since|from|starting (?:in|with|at)|>=?) ?(?:versions? )?({_NAMED})")
# After "before 2.0", these say that 2.0 itself is still affected.
_STILL_AFFECTED = re.compile(
    r"[ (\[-]{1,3}(?:inclu(?:sive|ded)\b|hotfix\b|[0-9]{4}|(?:[a-z]+ )?"
    r"(?:(?:fix)?pack|patch|update|fix|build|rev|revision|level|fp|sp|sr|cu|mr|hf)[ #.-]{0,2}[0-9])"
)
_NOT_VERSIONS = re.compile(r"\b(?:https?/|(?:tls|ssl|cvss:?) ?v?)[0-9.]+|https?://\S+|\b127\.0\.0\.1\b")


class Range(NamedTuple):
    """Some affected versions."""

    end: str = ""
    """The first fixed version, or else the last affected one, as the record spells it."""
    ends_at_fix: bool = False
    start: Version | None = None
    """The numbers of the first affected version."""

    @property
    def last(self) -> Version | None:
        """The end as a version. For a branch such as 6.1.*, that is 6.1."""
        branch = _BRANCH.fullmatch(self.end)
        parsed = parse_version(branch[1] if branch else self.end)
        return parsed if parsed and any(parsed.numbers) else None

    @property
    def fixed_in(self) -> Version | None:
        return self.last if self.ends_at_fix and not _BRANCH.fullmatch(self.end) else None

    def is_passed_by(self, version: Version) -> bool:
        """Return whether `version` is provably later than all of the range."""
        # A range's ends may be swapped, as in "4.0 - 2.4".
        if not (last := self.last) or (self.start and compare(Version(version.numbers), self.start) == -1):
            return False
        if self.fixed_in:
            return compare(version, last) in (0, 1)
        is_within = not last.suffix and version.numbers[: len(last.numbers)] == last.numbers  # 6.1 is 6.1.*
        return not is_within and compare(version, last) == 1


class Affected(NamedTuple):
    """The versions of one product that a CVE affects."""

    ranges: Sequence[Range] = ()
    may_go_on: bool = False
    """Whether the ranges may end only because no later version existed. Descriptions say "through 2.5" so."""

    def is_passed_by(self, version: Version) -> bool:
        """Return whether `version` is later than every range."""
        return bool(self.ranges) and all(one.is_passed_by(version) for one in self.ranges)

    def is_fixed_on_branch_of(self, version: Version) -> bool:
        """Return whether a fix is named on the version's own branch, and only later branches remain."""
        passed = [one for one in self.ranges if one.is_passed_by(version)]
        remaining = [one for one in self.ranges if not one.is_passed_by(version)]
        return any(one.fixed_in and one.fixed_in.branch == version.branch for one in passed) and all(
            one.start and one.start.branch > version.branch for one in remaining
        )

    def names_branch_of(self, version: Version) -> bool:
        """Return whether a range that `version` is not past ends on its branch."""
        remaining = (one.last for one in self.ranges if not one.is_passed_by(version))
        return any(last and last.branch == version.branch for last in remaining)


def listed_in(entries: Iterable[Json], description: str) -> Affected:
    """Read the ranges of a product's `affected` entries. There are none if the entries say nothing."""
    entries = [entry for entry in entries if not _says_nothing(entry)]
    ranges = [one for entry in entries for one in _ranges_of(entry)]
    # Some descriptions name later affected versions than the entries do.
    bounds = [_prose_range(found) for found in _IN_PROSE.finditer(description.lower()) if _is_bound(found)]
    return Affected(ranges and ranges + bounds)


def described_in(description: str, clause_starts: Sequence[int]) -> Affected:
    """Read the ranges of a record that gives them only in words.

    A description may mix the versions of several products. So every version in it must be passed, but only
    one that follows the product's name, at one of `clause_starts`, can name the fix.
    """
    if len(description) > _MAX_PROSE_CHARS:
        return Affected()
    clauses = filter(None, (_CLAUSE.match(description[start:].lower()) for start in clause_starts))
    own = [_prose_range(found) for one in clauses for found in _IN_PROSE.finditer(one.string, 0, one.end())]
    prose = _NOT_VERSIONS.sub(" ", description.lower())
    if not own or _OPEN_ENDED.search(prose):
        return Affected()
    fixes = [one.fixed_in for one in own if one.fixed_in]
    named = [_prose_range(found) for found in _IN_PROSE.finditer(prose) if "." in found["version"]]
    # A fixed version may be named again, as in "Version 2.3 has a patch".
    others = [one for one in named if one.last not in fixes]
    starts = [*filter(None, map(parse_version, _SINCE.findall(prose)))]
    last_fixes = (fix for fix in fixes if all(compare(start, fix) != 1 for start in starts))
    return Affected(own + others, may_go_on=not any(map(Affected(own).is_passed_by, last_fixes)))


def bound_positions(description: str) -> list[int]:
    """Return where a description has words such as "before 2.0", whichever product they are about."""
    return [found.start() for found in _IN_PROSE.finditer(description.lower()) if _is_bound(found)]


def _is_bound(found: re.Match[str]) -> bool:
    # A bare < is more often about a platform, as in "on Python < 3.11".
    is_below = found["below"] not in (None, "<", "below")
    return "." in found["version"] and bool(is_below or found["up_to"] or found["and_earlier"])


def _prose_range(found: re.Match[str]) -> Range:
    is_affected = found["and_earlier"] or _STILL_AFFECTED.match(found.string, found.end())
    is_fix = bool(found["below"] or found["fixed"]) and not is_affected
    start = found["start"] or ""
    return Range(found["version"], is_fix, _start_in(start.removesuffix(".x")) if "." in start else None)


def _says_nothing(entry: Json) -> bool:
    spans = entry.get("versions", [])
    return entry.get("defaultStatus") != "affected" and all(
        span.keys() <= {"version", "status"} and span.get("version", "").lower() in _PLACEHOLDERS
        for span in spans
    )


def _ranges_of(entry: Json) -> Iterator[Range]:
    # Git commits cannot be ordered, so they are skipped and any ranges of releases decide.
    spans = [span for span in entry.get("versions", []) if span.get("versionType") != "git"]
    if entry.get("defaultStatus") == "affected":
        fixes = (span.get("version", "").lower() for span in spans if _is_unaffected_from_then_on(span))
        yield Range(next(fixes, ""), ends_at_fix=True)
    for span in spans:
        statuses = {span.get("status"), *(change["status"] for change in span.get("changes", []))}
        if statuses != {"unaffected"}:
            yield _range_of(span)


def _is_unaffected_from_then_on(span: Json) -> bool:
    return span.get("status") == "unaffected" and "*" in (span.get("lessThan"), span.get("lessThanOrEqual"))


def _range_of(span: Json) -> Range:
    text, below = span.get("version", "").lower(), span.get("lessThan", "").lower()
    if end := _last_fix(span.get("changes", [])) or (below != text and below):
        return Range(end, True, _start_in(text))
    if end := span.get("lessThanOrEqual", "").lower() or below:
        return Range(end, False, _start_in(text))
    if found := _BELOW.fullmatch(text) or _UP_TO.fullmatch(text) or _AND_EARLIER.fullmatch(text):
        return Range(found[1], found.re is _BELOW, _start_in(text[: found.start(1)]))
    return Range(text, False, _start_in(text))


def _start_in(text: str) -> Version | None:
    """Return the numbers of the version that a text is, or else of the highest that it names."""
    named = (Version(tuple(map(int, one.split(".")))) for one in _DOTTED_NUMBERS.findall(text))
    parsed = parse_version(text) or max(named, default=None)
    return parsed and Version(parsed.numbers)


def _last_fix(changes: Iterable[Json]) -> str | None:
    """Return the version of the latest status change, if that change is a fix. Changes come in any order."""
    last: tuple[Version, Json] | None = None
    for change in changes:
        if not (at := parse_version(change["at"])):
            return None
        if not last or (order := compare(at, last[0])) == 1:
            last = at, change
        elif order is None:
            return None
    return last[1]["at"].lower() if last and last[1]["status"] == "unaffected" else None
