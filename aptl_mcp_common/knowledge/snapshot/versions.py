"""Decides whether a version is provably later than every version that a CVE affects.

Whenever a range is missing, open-ended or unreadable, the answer is no.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

Json = Mapping[str, Any]

_VERSION = re.compile(
    r"""v?(?P<numbers>[0-9]{1,9}(?:\.[0-9]{1,9})*)(?:
        [-._ ]?(?P<before>dev|alpha|beta|milestone|rc|pre|(?:a|b|m)(?=[0-9]))[-._]?(?P<attempt>[0-9]{0,9})
      | [-._ ]?p(?P<patch>[0-9]{1,9})
      | (?P<letters>z?[a-z])
    )?""",
    re.VERBOSE,
)
_STAGES = {"dev": 0, "a": 1, "alpha": 1, "b": 2, "beta": 2, "m": 3, "milestone": 3, "pre": 4, "rc": 5}
_RELEASE, _PATCHED, _LETTERED = 6, 7, 8

_BRANCH = re.compile(r"(.+?)(?:\.?\*|(?<!z)\.?x)")  # 1.0.2zx is a version, and no branch
_DOTTED_NUMBERS = re.compile(r"(?<![\w.])v?([0-9]{1,9}(?:\.[0-9]{1,9})+)")
_ALL = r"(?:all )?(?:versions? )?"
_BELOW = re.compile(rf"(?:>=? ?[^\s,<]+,? ?)?{_ALL}(?:<(?!=)|before |prior to |earlier than ) ?(.+)")
_UP_TO = re.compile(rf"(?:>=? ?[^\s,<]+,? ?)?{_ALL}(?:<=|=|through |up to |\S+ (?:through|to|-) ) ?(.+)")
_AND_EARLIER = re.compile(r"(.+?),? (?:and|or) (?:prior|earlier|below|before|older)(?: versions?)?")
_DOTTED = r"(?:versions? )?(v?\d+(?:\.\d+)+(?:-?[a-z]+\d*)?)"
_PROSE_UP_TO = re.compile(
    rf"(?:through|up to,?(?: and including,?)?|<=) ?{_DOTTED}"
    rf"|(?<![\d.]){_DOTTED} (?:and|or) (?:prior|earlier|below)"
)
_PROSE_BELOW = re.compile(rf"(?:before|prior to|earlier than) {_DOTTED}")


class Version(NamedTuple):
    """A parsed version. 2.0-rc3 has the numbers (2, 0), the stage `rc`, and step 3 within that stage."""

    numbers: tuple[int, ...]
    stage: int
    step: tuple[int, str]

    @property
    def is_prerelease(self) -> bool:
        return self.stage < _RELEASE


def parse_version(text: str) -> Version | None:
    """Parse a version such as 2.0, 2.0-rc1, 9.7p1 or 1.0.1g. Returns None for any other form."""
    if not (found := _VERSION.fullmatch(text.strip().lower())):
        return None
    numbers = tuple(map(int, found["numbers"].split(".")))
    if found["before"]:
        return Version(numbers, _STAGES[found["before"]], (int(found["attempt"] or 0), ""))
    if found["patch"]:
        return Version(numbers, _PATCHED, (int(found["patch"]), ""))
    if letters := found["letters"]:
        return Version(numbers, _LETTERED, (len(letters), letters))
    return Version(numbers, _RELEASE, (0, ""))


def _compare(version: Version, other: Version) -> int | None:
    """Return -1, 0 or 1 if `version` is before, equal to or after `other`, and None if that is unknown."""
    for left, right in zip_longest(version.numbers, other.numbers, fillvalue=0):
        if left != right:
            return 1 if left > right else -1
    if {version.stage, other.stage} == {_PATCHED, _LETTERED}:
        return None
    return (version[1:] > other[1:]) - (version[1:] < other[1:])


def is_at_or_after(version: Version, bound: str) -> bool:
    """Return whether `version` is `bound` or later, where `bound` is the first fixed version."""
    parsed = parse_version(bound) if not _BRANCH.fullmatch(bound) else None
    if not parsed:
        return is_after(version, bound)
    return any(parsed.numbers) and _compare(version, parsed) in (0, 1)


def is_after(version: Version, bound: str) -> bool:
    """Return whether `version` is later than `bound`, the last affected version. 6.1 is read as 6.1.*."""
    branch = _BRANCH.fullmatch(bound)
    if not (parsed := parse_version(branch[1] if branch else bound)) or not any(parsed.numbers):
        return False
    is_within = parsed.stage == _RELEASE and version.numbers[: len(parsed.numbers)] == parsed.numbers
    return not is_within and _compare(version, parsed) == 1


def is_past(version: Version, entries: Sequence[Json], description: str) -> bool:
    """Return whether `version` is past every affected range, in both the entries and the description.

    `entries` are a CVE's `affected` entries for one product.
    """
    results = [result for entry in entries for result in _range_results(version, entry)]
    # Some descriptions name later affected versions than the record's ranges do.
    prose = description.lower()
    return (
        bool(results)
        and all(results)
        and all(is_after(version, first or second) for first, second in _PROSE_UP_TO.findall(prose))
        and all(is_at_or_after(version, bound) for bound in _PROSE_BELOW.findall(prose))
    )


def is_past_any_range(version: Version, entries: Sequence[Json]) -> bool:
    """Return whether `version` is past at least one affected range, as a release with a backport is."""
    return any(result for entry in entries for result in _range_results(version, entry))


def _range_results(version: Version, entry: Json) -> Iterator[bool]:
    """Yield, for each affected range of an entry, whether `version` is past it."""
    listed = entry.get("versions", [])
    # Git commits cannot be ordered, so they are skipped and any ranges of releases decide.
    ranges = [span for span in listed if span.get("versionType") != "git"]
    if entry.get("defaultStatus") == "affected":
        yield any(_is_in_open_unaffected_range(version, span) for span in ranges)
    elif not listed and entry.get("defaultStatus") != "unaffected":
        yield False
    for span in ranges:
        statuses = {span.get("status"), *(change["status"] for change in span.get("changes", []))}
        if statuses != {"unaffected"}:
            yield _is_past_range(version, span)


def _is_in_open_unaffected_range(version: Version, span: Json) -> bool:
    is_open = "*" in (span.get("lessThan"), span.get("lessThanOrEqual"))
    return span.get("status") == "unaffected" and is_open and is_at_or_after(version, span.get("version", ""))


def _is_past_range(version: Version, span: Json) -> bool:
    start = span.get("version", "").lower()
    if (lower := parse_version(start)) and _compare(version, lower) in (-1, None):
        return False
    # A range in words may have its ends swapped, as in "4.0 - 2.4".
    named = () if lower else filter(None, map(parse_version, _DOTTED_NUMBERS.findall(start)))
    if any(_compare(version._replace(stage=_RELEASE, step=(0, "")), one) == -1 for one in named):
        return False
    if (fixed := _last_fix(span.get("changes", []))) and is_at_or_after(version, fixed):
        return True
    if (below := span.get("lessThan", "").lower()) and below != start:
        return is_at_or_after(version, below)
    if last := span.get("lessThanOrEqual", "").lower() or below:
        return is_after(version, last)
    if found := _BELOW.fullmatch(start):
        return is_at_or_after(version, found[1])
    found = _UP_TO.fullmatch(start) or _AND_EARLIER.fullmatch(start)
    return is_after(version, found[1] if found else start)


def _last_fix(changes: Iterable[Json]) -> str | None:
    """Return the version of the latest status change, if that change is a fix. Changes come in any order."""
    last: tuple[Version, Json] | None = None
    for change in changes:
        if not (at := parse_version(change["at"])):
            return None
        if not last or _compare(at, last[0]) == 1:
            last = at, change
    return last[1]["at"].lower() if last and last[1]["status"] == "unaffected" else None
