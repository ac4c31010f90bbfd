"""Decides whether a version is provably past what a CVE affects. Whatever is in doubt is not."""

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

_BRANCH = re.compile(r"(.+?)\.?[x*]")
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
    numbers: tuple[int, ...]
    stage: int
    step: tuple[int, str]


def parse_version(text: str) -> Version | None:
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


def _order(one: Version, other: Version) -> int | None:
    for left, right in zip_longest(one.numbers, other.numbers, fillvalue=0):
        if left != right:
            return 1 if left > right else -1
    if {one.stage, other.stage} == {_PATCHED, _LETTERED}:
        return None
    return (one[1:] > other[1:]) - (one[1:] < other[1:])


def reaches(version: Version, bound: str) -> bool:
    """It is the first version that is free of the flaw, or a later one."""
    parsed = parse_version(bound) if not _BRANCH.fullmatch(bound) else None
    if not parsed:
        return passes(version, bound)
    return any(parsed.numbers) and _order(version, parsed) in (0, 1)


def passes(version: Version, bound: str) -> bool:
    """It is later than the last affected version. A bare 6.1 may mean all of 6.1.*."""
    branch = _BRANCH.fullmatch(bound)
    if not (parsed := parse_version(branch[1] if branch else bound)) or not any(parsed.numbers):
        return False
    is_within = parsed.stage == _RELEASE and version.numbers[: len(parsed.numbers)] == parsed.numbers
    return not is_within and _order(version, parsed) == 1


def is_past(version: Version, entries: Sequence[Json], description: str) -> bool:
    """`entries` are a CVE's `affected` entries for one product."""
    verdicts = [verdict for entry in entries for verdict in _verdicts(version, entry)]
    # Some records' prose reaches further than their ranges.
    prose = description.lower()
    return (
        bool(verdicts)
        and all(verdicts)
        and all(passes(version, first or second) for first, second in _PROSE_UP_TO.findall(prose))
        and all(reaches(version, bound) for bound in _PROSE_BELOW.findall(prose))
    )


def _verdicts(version: Version, entry: Json) -> Iterator[bool]:
    listed = entry.get("versions", [])
    # Commits have no order. They say nothing, and so leave it to any range of releases beside them.
    ranges = [one for one in listed if one.get("versionType") != "git"]
    if entry.get("defaultStatus") == "affected":
        yield any(_is_clear_from_here_on(version, one) for one in ranges)
    elif not listed and entry.get("defaultStatus") != "unaffected":
        yield False
    for one in ranges:
        statuses = {one.get("status"), *(change["status"] for change in one.get("changes", []))}
        if statuses != {"unaffected"}:
            yield _is_past_range(version, one)


def _is_clear_from_here_on(version: Version, span: Json) -> bool:
    is_open = "*" in (span.get("lessThan"), span.get("lessThanOrEqual"))
    return span.get("status") == "unaffected" and is_open and reaches(version, span.get("version", ""))


def _is_past_range(version: Version, span: Json) -> bool:
    start = span.get("version", "").lower()
    if (lower := parse_version(start)) and _order(version, lower) in (-1, None):
        return False
    if (fixed := _last_fix(span.get("changes", []))) and reaches(version, fixed):
        return True
    if (below := span.get("lessThan", "").lower()) and below != start:
        return reaches(version, below)
    if last := span.get("lessThanOrEqual", "").lower() or below:
        return passes(version, last)
    if found := _BELOW.fullmatch(start):
        return reaches(version, found[1])
    found = _UP_TO.fullmatch(start) or _AND_EARLIER.fullmatch(start)
    return passes(version, found[1] if found else start)


def _last_fix(changes: Iterable[Json]) -> str | None:
    """Where the last of the changes stands, if it is a fix. They may be listed in any order."""
    last: tuple[Version, Json] | None = None
    for change in changes:
        if not (at := parse_version(change["at"])):
            return None
        if not last or _order(at, last[0]) == 1:
            last = at, change
    return last[1]["at"].lower() if last and last[1]["status"] == "unaffected" else None
