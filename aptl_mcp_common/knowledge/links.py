"""Follows the links between the catalogues: CVE to CWE to CAPEC to ATT&CK, and back."""

from collections.abc import Callable, Iterable, Sequence
from textwrap import shorten
from typing import Any

from .ids import cve_number
from .records import Record, Source, distinct, filled
from .store import Database, records_of

_CVES_LISTED = 10
_PATTERNS_IN_FULL = 12  # a broad weakness has sixty, which would fill the reply
_MITIGATIONS_SHOWN = 2
_MITIGATION_CHARS = 240

Reached = dict[str, tuple[Record, list[str]]]
"""Records by id, each with the ids that led to it."""


def successors_of(db: Database, record: Record) -> list[str]:
    """What stands in its place today, as a replacement may have been replaced in its turn."""
    ids, last = [record.id], []
    for one in ids:  # grows, and holds each id once, so that a circle ends
        found = record if one == record.id else _first(db, one)
        if found and found.is_retired:
            ids += [later for later in found.links.get("replaced_by", []) if later not in ids]
        else:
            last.append(one)
    return last


def links_of(db: Database, records: Sequence[Record]) -> dict[str, Any]:
    """`records` are those of one id."""
    record = records[0]

    def patterns_of(one: Record) -> list[str]:
        return [*one.links.get("attack_pattern", []), *_pointing_at(db, one.id, "weakness", "capec")]

    if record.source == "attack":
        patterns = _reach(db, records, lambda one: _patterns_using(db, one.id))
        weaknesses, techniques = _reach(db, _of(patterns), _along("weakness")), {}
    else:
        weaknesses = _reach(db, records, _along("weakness"))
        leads = [*records, *_of(weaknesses)] if record.source != "capec" else []
        patterns = _reach(db, leads, patterns_of)
        techniques = _reach(db, [*records, *_of(patterns)], _along("technique"))
    return filled(
        weaknesses=_described(weaknesses),
        attack_patterns=_described(patterns, briefly=len(patterns) > _PATTERNS_IN_FULL),
        techniques=_described(techniques),
        parents=_names(db, record.links.get("parent", [])),
        children=_names(db, _pointing_at(db, record.id, "parent", record.source)),
        members=_names(db, record.links.get("member", [])),
        mitigates=_names(db, record.links.get("mitigates", [])),
        detects=_names(db, record.links.get("detects", [])),
        uses=_names(db, record.links.get("uses", [])),
        attributed_to=_names(db, record.links.get("attributed_to", [])),
        # A common technique has hundreds of users, and its examples name some.
        used_by=_names(db, _pointing_at(db, record.id, "uses", "attack") if record.status != "live" else []),
        mentioned_by=_names(db, _pointing_at(db, record.id, "mentions", "attack", "capec", "cwe")),
        cves=_cves_of(db, record),
    )


def _first(db: Database, record_id: str) -> Record | None:
    records = records_of(db, record_id)
    return records[min(records)] if records else None


def _pointing_at(db: Database, target: str, relation: str, *sources: Source) -> list[str]:
    sql = "SELECT id FROM links WHERE target = ? AND relation = ? AND source = ? ORDER BY length(id), id"
    return distinct(row[0] for source in sources for row in db.execute(sql, [target, relation, source]))


def _patterns_using(db: Database, technique: str) -> list[str]:
    """CAPEC is older than ATT&CK's latest ids."""
    names = [technique, *_pointing_at(db, technique, "replaced_by", "attack")]
    return [pattern for name in names for pattern in _pointing_at(db, name, "technique", "capec")]


def _along(relation: str) -> Callable[[Record], list[str]]:
    return lambda record: record.links.get(relation, [])


def _of(reached: Reached) -> list[Record]:
    return [record for record, _ in reached.values()]


def _reach(db: Database, origins: Iterable[Record], step: Callable[[Record], list[str]]) -> Reached:
    reached: Reached = {}
    for origin in origins:
        for found in filter(None, (_first(db, target) for target in distinct(step(origin)))):
            for record in filter(None, (_first(db, one) for one in successors_of(db, found))):
                via = reached.setdefault(record.id, (record, []))[1]
                via += [] if origin.id in via else [origin.id]
    return reached


def _described(reached: Reached, *, briefly: bool = False) -> list[dict[str, Any]]:
    return [
        {"id": record.id, "name": record.name, "via": via}
        | ({} if briefly else filled(mitigations=_mitigations(record), logs=_logs(record)))
        for record, via in reached.values()
    ]


def _mitigations(record: Record) -> list[str]:
    mitigations = record.details.get("mitigations", [])
    if record.source == "attack":
        return [f"{one['id']} {one['name']}" for one in mitigations]
    return [shorten(one, _MITIGATION_CHARS, placeholder=" […]") for one in mitigations[:_MITIGATIONS_SHOWN]]


def _logs(record: Record) -> list[str]:
    analytics = (one for strategy in record.details.get("detections", []) for one in strategy["analytics"])
    return distinct(log.get("name", "") for analytic in analytics for log in analytic.get("logs", []))


def _names(db: Database, ids: Iterable[str]) -> list[dict[str, str]]:
    found = filter(None, (_first(db, one) for one in ids))
    return [{"id": record.id, "name": record.name} for record in found if not record.is_retired]


def _cves_of(db: Database, record: Record) -> dict[str, Any]:
    """The CVEs that are filed under a weakness or pattern, or that a technique's text tells of."""
    if record.source == "attack":
        sql = "SELECT target FROM links WHERE source = 'attack' AND id = ? AND relation = 'mentions'"
    else:
        sql = (
            "SELECT DISTINCT id FROM links WHERE target = ? "
            "AND relation IN ('weakness', 'attack_pattern') AND source IN ('cve', 'kev')"
        )
    # KEV and ATT&CK go on citing a CVE after it is rejected.
    sql += " EXCEPT SELECT id FROM records WHERE source = 'cve' AND status = 'rejected'"
    ids = sorted((row[0] for row in db.execute(sql, [record.id])), key=cve_number, reverse=True)
    return {"count": len(ids), "latest": ids[:_CVES_LISTED]} if ids else {}
