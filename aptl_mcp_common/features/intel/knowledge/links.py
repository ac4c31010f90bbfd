"""Follows the links between catalogues: from CVE to CWE to CAPEC to ATT&CK, and in reverse."""

from collections.abc import Callable, Iterable, Sequence
from textwrap import shorten
from typing import Any

from aptl_mcp_common.text.catalogue_ids import cve_number

from .records import Record, Source, unique, without_empty
from .store import Database, records_of

CVES_FILED_UNDER = (
    "SELECT DISTINCT id FROM links WHERE target = ? "
    "AND relation IN ('weakness', 'attack_pattern') AND source IN ('cve', 'kev')"
)
_CVES_LISTED = 10
_MAX_DETAILED_PATTERNS = 12  # a broad weakness has sixty patterns, whose details would fill the reply
_MITIGATIONS_SHOWN = 2
_MITIGATION_CHARS = 240
_ATTACK_RELATIONS = ("mitigates", "detects", "uses", "attributed_to")

Linked = dict[str, tuple[Record, list[str]]]
"""The records found by following links. Each id maps to its record and the ids that linked to it."""


def successors_of(db: Database, record: Record) -> list[str]:
    """Return the ids that currently replace a retired record, or its own id if it is not retired.

    A replacement may itself have been replaced, so the whole chain is followed.
    """
    ids, current = [record.id], []
    for record_id in ids:  # The list grows as we go. No id is added twice, so a cycle ends.
        found = record if record_id == record.id else _primary_record(db, record_id)
        if found and found.is_retired:
            ids += [successor for successor in found.links.get("replaced_by", []) if successor not in ids]
        else:
            current.append(record_id)
    return current


def links_of(db: Database, records: Sequence[Record]) -> dict[str, Any]:
    """Return an entry's links, grouped by kind. `records` are all the records that share its id."""
    record = records[0]

    def patterns_of(origin: Record) -> list[str]:
        return [*origin.links.get("attack_pattern", []), *_ids_linking_to(db, origin.id, "weakness", "capec")]

    if record.source == "attack":
        patterns = _follow(db, records, lambda origin: _patterns_using(db, origin.id))
        weaknesses, techniques = _follow(db, _records_in(patterns), _targets_by("weakness")), {}
    else:
        weaknesses = _follow(db, records, _targets_by("weakness"))
        origins = [*records, *_records_in(weaknesses)] if record.source != "capec" else []
        patterns = _follow(db, origins, patterns_of)
        techniques = _follow(db, [*records, *_records_in(patterns)], _targets_by("technique"))
    # A technique does not list the groups and software that use it, since a common one has hundreds.
    # Its procedure examples name some of them.
    users = _ids_linking_to(db, record.id, "uses", "attack") if record.status != "live" else []
    return without_empty(
        weaknesses=_describe(weaknesses),
        attack_patterns=_describe(patterns, names_only=len(patterns) > _MAX_DETAILED_PATTERNS),
        techniques=_describe(techniques),
        parents=_ids_and_names(db, record.links.get("parent", [])),
        children=_ids_and_names(db, _ids_linking_to(db, record.id, "parent", record.source)),
        members=_ids_and_names(db, record.links.get("member", [])),
        **{relation: _ids_and_names(db, record.links.get(relation, [])) for relation in _ATTACK_RELATIONS},
        used_by=_ids_and_names(db, users),
        mentioned_by=_ids_and_names(db, _ids_linking_to(db, record.id, "mentions", "attack", "capec", "cwe")),
        cves=_cves_of(db, record),
    )


def _primary_record(db: Database, record_id: str) -> Record | None:
    """Return the record with this id. For a CVE, its own record is preferred to its KEV entry."""
    return next(iter(records_of(db, record_id).values()), None)


def _primary_records(db: Database, ids: Iterable[str]) -> list[Record]:
    """Return the primary record of each id, skipping ids that are not stored."""
    return [record for record_id in ids if (record := _primary_record(db, record_id))]


def _ids_linking_to(db: Database, target: str, relation: str, *sources: Source) -> list[str]:
    """Return the ids of the records in `sources` that link to `target` with this relation."""
    sql = "SELECT id FROM links WHERE target = ? AND relation = ? AND source = ? ORDER BY length(id), id"
    return unique(row[0] for source in sources for row in db.execute(sql, [target, relation, source]))


def _patterns_using(db: Database, technique: str) -> list[str]:
    """Return the CAPEC patterns that cite a technique. CAPEC may cite it by an id that is now revoked."""
    names = [technique, *_ids_linking_to(db, technique, "replaced_by", "attack")]
    return [pattern for name in names for pattern in _ids_linking_to(db, name, "technique", "capec")]


def _targets_by(relation: str) -> Callable[[Record], list[str]]:
    return lambda record: record.links.get(relation, [])


def _records_in(linked: Linked) -> list[Record]:
    return [record for record, _ in linked.values()]


def _follow(db: Database, origins: Iterable[Record], step: Callable[[Record], list[str]]) -> Linked:
    """Follow `step` from each origin. A retired target is swapped for its successors."""
    linked: Linked = {}
    for origin in origins:
        for target in _primary_records(db, unique(step(origin))):
            for record in _primary_records(db, successors_of(db, target)):
                _, via = linked.setdefault(record.id, (record, []))
                if origin.id not in via:
                    via.append(origin.id)
    return linked


def _describe(linked: Linked, *, names_only: bool = False) -> list[dict[str, Any]]:
    return [
        {"id": record.id, "name": record.name, "via": via}
        | ({} if names_only else without_empty(mitigations=_mitigations(record), logs=_logs(record)))
        for record, via in linked.values()
    ]


def _mitigations(record: Record) -> list[str]:
    mitigations = record.details.get("mitigations", [])
    if record.source == "attack":
        return [f"{mitigation['id']} {mitigation['name']}" for mitigation in mitigations]
    return [
        shorten(mitigation, _MITIGATION_CHARS, placeholder=" […]")
        for mitigation in mitigations[:_MITIGATIONS_SHOWN]
    ]


def _logs(record: Record) -> list[str]:
    analytics = (
        analytic for strategy in record.details.get("detections", []) for analytic in strategy["analytics"]
    )
    return unique(log.get("name", "") for analytic in analytics for log in analytic.get("logs", []))


def _ids_and_names(db: Database, ids: Iterable[str]) -> list[dict[str, str]]:
    records = _primary_records(db, ids)
    return [{"id": record.id, "name": record.name} for record in records if not record.is_retired]


def _cves_of(db: Database, record: Record) -> dict[str, Any]:
    """List the CVEs that are filed under a weakness or pattern, or that a technique's text mentions."""
    if record.source == "attack":
        sql = "SELECT target FROM links WHERE source = 'attack' AND id = ? AND relation = 'mentions'"
    else:
        sql = CVES_FILED_UNDER
    # KEV and ATT&CK keep citing a CVE after it is rejected.
    sql += " EXCEPT SELECT id FROM records WHERE source = 'cve' AND status = 'rejected'"
    ids = sorted((row[0] for row in db.execute(sql, [record.id])), key=cve_number, reverse=True)
    return {"count": len(ids), "latest": ids[:_CVES_LISTED]} if ids else {}
