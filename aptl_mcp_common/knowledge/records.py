"""What every reader yields, whichever catalogue it reads."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

Source = Literal["cve", "kev", "cwe", "capec", "attack", "asvs"]
Status = Literal["live", "reference", "rejected", "revoked", "deprecated"]
"""A search finds what is live. A reference, such as a category, is read by its id alone."""

CATALOGUES: tuple[Source, ...] = ("kev", "cwe", "capec", "attack", "asvs")
"""The sources that come as one document."""


class Publisher(NamedTuple):
    name: str
    licence: str
    trust_tier: str


PUBLISHERS: dict[Source, Publisher] = {
    # A CVE's text is written by one of hundreds of numbering authorities, and not by its publisher.
    "cve": Publisher("CVE Program", "CVE Terms of Use, (c) The MITRE Corporation", "contributed"),
    "kev": Publisher("CISA", "CC0-1.0", "authoritative"),
    "cwe": Publisher("MITRE", "CWE Terms of Use, (c) The MITRE Corporation", "authoritative"),
    "capec": Publisher("MITRE", "CAPEC Terms of Use, (c) The MITRE Corporation", "authoritative"),
    "attack": Publisher("MITRE", "ATT&CK Terms of Use, (c) The MITRE Corporation", "authoritative"),
    "asvs": Publisher("OWASP Foundation", "CC-BY-SA-4.0", "authoritative"),
}


@dataclass(frozen=True, kw_only=True)
class Record:
    """The store keeps these fields as JSON, so a change to them is a change of its format."""

    source: Source
    id: str
    status: Status = "live"
    name: str = ""
    description: str = ""
    url: str
    updated: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    links: dict[str, list[str]] = field(default_factory=dict)
    """Other ids, by their relation to this one."""
    examples: list[str] = field(default_factory=list)
    """Sentences that each tell of one case of it."""
    version: str
    """Of the catalogue, or for a CVE of its record format."""
    retrieved_from: str = ""
    retrieved_at: str = ""

    @property
    def is_retired(self) -> bool:
        return self.status not in ("live", "reference")


# Controls, and characters that a model reads and a person does not see.
_UNSEEN = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)


@lru_cache(maxsize=1024)  # most of a CVE's texts are a few words that every other has too
def tidy(text: str | None) -> str:
    """A text on one line, with nothing in it that cannot be seen."""
    return " ".join(_UNSEEN.sub("", text or "").split())


def distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def filled(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


def moment(given: str | None) -> str | None:
    """A time in one spelling, which sorts as text. One without an offset is in UTC."""
    if not given:
        return None
    parsed = datetime.fromisoformat(given.strip())
    in_utc = parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    return f"{in_utc.isoformat(timespec='milliseconds')}Z"


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
