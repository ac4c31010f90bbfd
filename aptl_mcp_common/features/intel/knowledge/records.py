"""The record type that every catalogue is read into, and helpers for building records."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Source = Literal["cve", "kev", "cwe", "capec", "attack", "asvs"]
Status = Literal["live", "reference", "rejected", "revoked", "deprecated"]
"""A text search finds only `live` records. A `reference`, such as a CWE category, is found only by its id."""

CATALOGUES: tuple[Source, ...] = ("kev", "cwe", "capec", "attack", "asvs")
"""The sources that are published as a single document, which is every source except CVE."""


class Publisher(NamedTuple):
    """Who publishes a source, under which licence, and how far its text can be trusted."""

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
    """One entry of a catalogue, or one CVE.

    The store saves these fields as JSON, so changing them changes the store's format.
    """

    source: Source
    id: str
    status: Status = "live"
    name: str = ""
    description: str = ""
    url: str
    updated: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    links: dict[str, list[str]] = field(default_factory=dict)
    """The ids that this record links to, grouped by relation, such as `parent` or `weakness`."""
    examples: list[str] = field(default_factory=list)
    """For an ATT&CK entry, its procedure examples: sentences that each describe one use of it."""
    version: str
    """The catalogue's version. For a CVE, this is the version of the record format."""
    retrieved_from: str = ""
    retrieved_at: str = ""

    @property
    def is_retired(self) -> bool:
        """Whether the publisher has rejected, revoked or deprecated this entry."""
        return self.status not in ("live", "reference")


def unique(texts: Iterable[str]) -> list[str]:
    """Return the non-empty texts in their original order, without duplicates."""
    return list(dict.fromkeys(filter(None, texts)))


def without_empty(**values: Any) -> dict[str, Any]:
    """Return the keyword arguments as a dict, leaving out those that are None or empty."""
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


def utc_timestamp(text: str | None) -> str | None:
    """Convert an ISO time to one UTC format that sorts as text. A time without an offset is read as UTC."""
    if not text:
        return None
    parsed = datetime.fromisoformat(text.strip())
    in_utc = parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    return f"{in_utc.isoformat(timespec='milliseconds')}Z"


def utc_now() -> str:
    """Return the current UTC time to the second, in ISO format."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
