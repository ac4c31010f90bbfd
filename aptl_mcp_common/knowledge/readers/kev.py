"""CISA's catalogue of known exploited vulnerabilities."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..ids import checked_cve_id, parse_id
from ..records import Record, distinct, filled, moment, tidy

_CATALOGUE = "https://www.cisa.gov/known-exploited-vulnerabilities-catalog"


def read_kev(document: Mapping[str, Any]) -> Iterator[Record]:
    entries = document["vulnerabilities"]
    if document["count"] != len(entries):
        raise ValueError(f"its count is {document['count']}, but it has {len(entries)} entries")
    for entry in entries:
        cve_id = checked_cve_id(entry["cveID"])
        yield Record(
            source="kev",
            id=cve_id,
            name=tidy(entry["vulnerabilityName"]),
            description=tidy(entry["shortDescription"]),
            url=f"{_CATALOGUE}?field_cve={cve_id}",
            version=tidy(document["catalogVersion"]),
            updated=moment(document["dateReleased"]),
            details=filled(
                vendor=tidy(entry["vendorProject"]),
                product=tidy(entry["product"]),
                date_added=tidy(entry["dateAdded"]),
                due_date=tidy(entry.get("dueDate")),
                required_action=tidy(entry.get("requiredAction")),
                ransomware_use=tidy(entry.get("knownRansomwareCampaignUse")).lower(),
                notes=distinct(map(tidy, entry.get("notes", "").split(";"))),
            ),
            links=filled(weakness=distinct(parse_id(one) or "" for one in entry.get("cwes", []))),
        )
