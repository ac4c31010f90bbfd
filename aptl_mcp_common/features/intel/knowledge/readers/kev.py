"""Reads CISA's catalogue of Known Exploited Vulnerabilities (KEV) from JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

from aptl_mcp_common.text.catalogue_ids import checked_cve_id, parse_id
from aptl_mcp_common.text.cleaning import clean_text

from ..records import Record, unique, utc_timestamp, without_empty

_CATALOGUE_URL = "https://www.cisa.gov/known-exploited-vulnerabilities-catalog"


def read_kev(document: Mapping[str, Any]) -> Iterator[Record]:
    """Yield a record for each entry. Raises `ValueError` if the document's own count does not match."""
    entries = document["vulnerabilities"]
    if document["count"] != len(entries):
        raise ValueError(f"its count is {document['count']}, but it has {len(entries)} entries")
    for entry in entries:
        cve_id = checked_cve_id(entry["cveID"])
        yield Record(
            source="kev",
            id=cve_id,
            name=clean_text(entry["vulnerabilityName"]),
            description=clean_text(entry["shortDescription"]),
            url=f"{_CATALOGUE_URL}?field_cve={cve_id}",
            version=clean_text(document["catalogVersion"]),
            updated=utc_timestamp(document["dateReleased"]),
            details=without_empty(
                vendor=clean_text(entry["vendorProject"]),
                product=clean_text(entry["product"]),
                date_added=clean_text(entry["dateAdded"]),
                due_date=clean_text(entry.get("dueDate")),
                required_action=clean_text(entry.get("requiredAction")),
                ransomware_use=clean_text(entry.get("knownRansomwareCampaignUse")).lower(),
                notes=unique(map(clean_text, entry.get("notes", "").split(";"))),
            ),
            links=without_empty(weakness=unique(parse_id(cwe) or "" for cwe in entry.get("cwes", []))),
        )
