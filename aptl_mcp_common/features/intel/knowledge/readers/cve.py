"""Reads one record in the CVE JSON 5 format, and CISA's catalogue of Known Exploited Vulnerabilities."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from aptl_mcp_common.text.catalogue_ids import checked_cve_id, cves_in, parse_id
from aptl_mcp_common.text.cleaning import clean_text

from ..records import Json, Record, unique, utc_timestamp, without_empty

_NEWEST_CVSS_FIRST = ("cvssV4_0", "cvssV3_1", "cvssV3_0", "cvssV2_0")
_PLACEHOLDER_NAMES = {"", "n/a", "na", "-", "*", "unknown", "unspecified"}
_SUCCESSOR = re.compile(r"(?:duplicate of|replaced by|please use|ConsultIDs:) ((?:CVE-[\d-]+,? ?)+)", re.I)
_VERSION_KEYS = ("version", "lessThan", "lessThanOrEqual", "versionType", "status")
_CATALOGUE_URL = "https://www.cisa.gov/known-exploited-vulnerabilities-catalog"


def read_cve(document: Json) -> Record:
    """Build a record from what the CVE's numbering authority (CNA) and later data publishers (ADP) wrote."""
    metadata, containers = document["cveMetadata"], document.get("containers", {})
    cve_id = checked_cve_id(metadata["cveId"])
    common: dict[str, Any] = {
        "source": "cve",
        "id": cve_id,
        "url": f"https://www.cve.org/CVERecord?id={cve_id}",
        "version": clean_text(document.get("dataVersion", "5")),
        "updated": utc_timestamp(
            metadata.get("dateUpdated") or metadata.get("dateRejected") or metadata.get("datePublished")
        ),
    }
    cna = containers["cna"]
    if metadata["state"] == "REJECTED":
        reason = _in_english(cna.get("rejectedReasons", []))
        named = cna.get("replacedBy") or _SUCCESSOR.findall(reason)
        successors = [item for item in unique(cves_in(" ".join(named))) if item != cve_id]
        return Record(
            **common, status="rejected", description=reason, links=without_empty(replaced_by=successors)
        )
    if metadata["state"] != "PUBLISHED":
        raise ValueError(f"{cve_id} is neither PUBLISHED nor REJECTED")
    providers = [cna, *containers.get("adp", [])]
    impacts = (item for provider in providers for item in provider.get("impacts", []))
    patterns = (parse_id(item.get("capecId", "")) or "" for item in impacts)
    return Record(
        **common,
        name=clean_text(cna.get("title")),
        description=_in_english(cna["descriptions"]),
        details=without_empty(
            published_at=utc_timestamp(metadata.get("datePublished")),
            cvss=next(_scores(providers), None),
            affected=[_affected(item) for provider in providers for item in provider.get("affected", [])],
            solutions=_in_english(cna.get("solutions", [])),
            workarounds=_in_english(cna.get("workarounds", [])),
            references=unique(clean_text(item.get("url")) for item in cna.get("references", [])),
        ),
        links=without_empty(weakness=unique(_weaknesses(providers)), attack_pattern=unique(patterns)),
    )


def _in_english(texts: Sequence[Json]) -> str:
    """Join the English texts. If there are none, use the first text."""
    english = [item for item in texts if item.get("lang", "").lower().startswith("en")]
    return " ".join(unique(clean_text(item["value"]) for item in english or texts[:1]))


def _scores(providers: Sequence[Json]) -> Iterator[dict[str, Any]]:
    for provider in providers:
        for key in _NEWEST_CVSS_FIRST:
            for cvss in filter(None, (metric.get(key) for metric in provider.get("metrics", []))):
                if not 0 <= (score := float(cvss["baseScore"])) <= 10:
                    raise ValueError(f"{score} is not a CVSS score")
                yield without_empty(
                    score=score,
                    severity=clean_text(cvss.get("baseSeverity")).upper(),
                    version=clean_text(cvss.get("version")),
                    vector=clean_text(cvss.get("vectorString")),
                )


def _weaknesses(providers: Sequence[Json]) -> Iterator[str]:
    for provider in providers:
        for problem in provider.get("problemTypes", []):
            for item in problem.get("descriptions", []):
                text = item.get("cweId") or item.get("description", "")
                yield from (parse_id(found) or "" for found in re.findall(r"CWE-\d+", text))


def _affected(entry: Json) -> dict[str, Any]:
    return without_empty(
        vendor=_name(entry.get("vendor")),
        product=_name(entry.get("product")),
        package=_name(entry.get("packageName")),
        repo=_name(entry.get("repo")),
        cpes=unique(map(_vendor_and_product, entry.get("cpes", []))),
        defaultStatus=clean_text(entry.get("defaultStatus")),
        versions=[_version(item) for item in entry.get("versions", [])],
    )


def _version(span: Json) -> dict[str, Any]:
    version: dict[str, Any] = {key: clean_text(span[key]) for key in _VERSION_KEYS if key in span}
    if changes := span.get("changes"):
        version["changes"] = [
            {key: clean_text(change[key]) for key in ("at", "status")} for change in changes
        ]
    return version


def _name(text: str | None) -> str:
    return "" if (name := clean_text(text)).lower() in _PLACEHOLDER_NAMES else name


def _vendor_and_product(cpe: str) -> str:
    found = re.match(r"cpe:(?:2\.3:|/)[aoh]:([^:]+:[^:]+)", clean_text(cpe))
    return found[1] if found else ""


def read_kev(document: Json) -> Iterator[Record]:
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
