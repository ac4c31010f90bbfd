"""Tells which of a clone's tags are releases, and which version each has."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cmp_to_key
from typing import NamedTuple

from ..knowledge.snapshot.versions import Version, compare, parse_version

_TAG = re.compile(r"(.*?)(?<![0-9.])([0-9]+(?:[._][0-9]+)+[^/]*)")
_TAG_WITH_ONE_NUMBER = re.compile(r"([^0-9]*)([0-9]+[^/]*)")
_USUAL_PREFIX = re.compile(r"(?:.*[-_/@])?v?", re.IGNORECASE)
_HABIT = 3
"""A form of tag that is not usual names releases if the project has used it this often."""


class Release(NamedTuple):
    """A tag whose name holds a version."""

    parsed: Version
    version: str
    sha: str


def releases_among(tags: Mapping[str, str]) -> dict[str, Release]:
    """Return the releases by tag. `tags` maps names such as v2.0rc1, R_2_6_0 or 1.2.3.Final to commits."""
    # Beside dotted versions, a single number is a date or a build, as in V20000512.
    return _read(tags, _TAG) or _read(tags, _TAG_WITH_ONE_NUMBER)


def in_order(releases: Iterable[Release]) -> list[Release]:
    """Return releases from the lowest version to the highest."""

    def order(one: Release, other: Release) -> int:
        return compare(one.parsed, other.parsed) or 0

    return sorted(releases, key=cmp_to_key(order))


def _read(tags: Mapping[str, str], pattern: re.Pattern[str]) -> dict[str, Release]:
    candidates = {}
    for tag, sha in tags.items():
        if (found := pattern.fullmatch(tag)) and (parsed := parse_version(found[2].replace("_", "."))):
            form = found[1], re.sub("[0-9]+", "0", parsed.suffix)
            is_usual = pattern is _TAG and parsed.has_known_form and _USUAL_PREFIX.fullmatch(found[1])
            candidates[tag] = Release(parsed, found[2].replace("_", "."), sha), form, is_usual
    uses = Counter(form for _, form, _ in candidates.values())
    # A tag such as 3.0-branchpoint or py3.8 would otherwise pass for a later version than its code is.
    return {tag: one for tag, (one, form, is_usual) in candidates.items() if is_usual or uses[form] >= _HABIT}
