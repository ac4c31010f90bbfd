"""CVE JSON 5: one record, with what its numbering authority and later enrichers say."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..ids import checked_cve_id, cves_in, parse_id
from ..records import Record, distinct, filled, moment, tidy

Json = Mapping[str, Any]

_NEWEST_CVSS_FIRST = ("cvssV4_0", "cvssV3_1", "cvssV3_0", "cvssV2_0")
_NO_NAME = {"", "n/a", "na", "-", "*", "unknown", "unspecified"}
_SUCCESSOR = re.compile(r"(?:duplicate of|replaced by|please use|ConsultIDs:) ((?:CVE-[\d-]+,? ?)+)", re.I)
_VERSION_KEYS = ("version", "lessThan", "lessThanOrEqual", "versionType", "status")


def read_cve(document: Json) -> Record:
    metadata, containers = document["cveMetadata"], document.get("containers", {})
    cve_id = checked_cve_id(metadata["cveId"])
    common: dict[str, Any] = {
        "source": "cve",
        "id": cve_id,
        "url": f"https://www.cve.org/CVERecord?id={cve_id}",
        "version": tidy(document.get("dataVersion", "5")),
        "updated": moment(
            metadata.get("dateUpdated") or metadata.get("dateRejected") or metadata.get("datePublished")
        ),
    }
    cna = containers["cna"]
    if metadata["state"] == "REJECTED":
        reason = _in_english(cna.get("rejectedReasons", []))
        named = cna.get("replacedBy") or _SUCCESSOR.findall(reason)
        successors = [one for one in distinct(cves_in(" ".join(named))) if one != cve_id]
        return Record(**common, status="rejected", description=reason, links=filled(replaced_by=successors))
    if metadata["state"] != "PUBLISHED":
        raise ValueError(f"{cve_id} is neither PUBLISHED nor REJECTED")
    authors = [cna, *containers.get("adp", [])]
    return Record(
        **common,
        name=tidy(cna.get("title")),
        description=_in_english(cna["descriptions"]),
        details=filled(
            published_at=moment(metadata.get("datePublished")),
            cvss=next(_scores(authors), None),
            affected=[_affected(one) for author in authors for one in author.get("affected", [])],
            solutions=_in_english(cna.get("solutions", [])),
            workarounds=_in_english(cna.get("workarounds", [])),
            references=distinct(tidy(one.get("url")) for one in cna.get("references", [])),
        ),
        links=filled(weakness=distinct(_weaknesses(authors)), attack_pattern=distinct(_patterns(authors))),
    )


def _in_english(texts: Sequence[Json]) -> str:
    english = [one for one in texts if one.get("lang", "").lower().startswith("en")]
    return " ".join(distinct(tidy(one["value"]) for one in english or texts[:1]))


def _scores(authors: Sequence[Json]) -> Iterator[dict[str, Any]]:
    for author in authors:
        for key in _NEWEST_CVSS_FIRST:
            for cvss in filter(None, (metric.get(key) for metric in author.get("metrics", []))):
                if not 0 <= (score := float(cvss["baseScore"])) <= 10:
                    raise ValueError(f"{score} is not a CVSS score")
                yield filled(
                    score=score,
                    severity=tidy(cvss.get("baseSeverity")).upper(),
                    version=tidy(cvss.get("version")),
                    vector=tidy(cvss.get("vectorString")),
                )


def _weaknesses(authors: Sequence[Json]) -> Iterator[str]:
    for author in authors:
        for problem in author.get("problemTypes", []):
            for one in problem.get("descriptions", []):
                written = one.get("cweId") or one.get("description", "")
                yield from (parse_id(found) or "" for found in re.findall(r"CWE-\d+", written))


def _patterns(authors: Sequence[Json]) -> Iterator[str]:
    for author in authors:
        yield from (parse_id(one.get("capecId", "")) or "" for one in author.get("impacts", []))


def _affected(entry: Json) -> dict[str, Any]:
    return filled(
        vendor=_name(entry.get("vendor")),
        product=_name(entry.get("product")),
        package=_name(entry.get("packageName")),
        repo=_name(entry.get("repo")),
        cpes=distinct(map(_vendor_and_product, entry.get("cpes", []))),
        defaultStatus=tidy(entry.get("defaultStatus")),
        versions=[_version(one) for one in entry.get("versions", [])],
    )


def _version(one: Json) -> dict[str, Any]:
    version: dict[str, Any] = {key: tidy(one[key]) for key in _VERSION_KEYS if key in one}
    if changes := one.get("changes"):
        version["changes"] = [{key: tidy(change[key]) for key in ("at", "status")} for change in changes]
    return version


def _name(given: str | None) -> str:
    return "" if (name := tidy(given)).lower() in _NO_NAME else name


def _vendor_and_product(cpe: str) -> str:
    found = re.match(r"cpe:(?:2\.3:|/)[aoh]:([^:]+:[^:]+)", tidy(cpe))
    return found[1] if found else ""
