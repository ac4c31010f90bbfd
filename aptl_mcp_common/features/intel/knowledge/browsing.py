"""Lists a catalogue's entries page by page, for a person who has no search words."""

from textwrap import shorten
from typing import Any

from .records import Source
from .store import Database, decode_record

_SUMMARY_CHARS = 300


def list_entries(db: Database, source: Source, offset: int, limit: int) -> dict[str, Any]:
    """Return live entries: those of CVE and KEV with the latest first, and the others in order of id."""
    order = {"cve": "updated DESC, key DESC", "kev": "updated DESC, id DESC", "cwe": "length(id), id"}
    order["capec"] = order["cwe"]
    sql = "SELECT body FROM records WHERE source = ? AND status = 'live' ORDER BY {} LIMIT ? OFFSET ?"
    rows = db.execute(sql.format(order.get(source, "id")), [source, limit, offset])
    results = [
        {
            "id": record.id,
            "source": record.source,
            "name": record.name,
            "description": shorten(record.description, _SUMMARY_CHARS, placeholder=" […]"),
            "cvss": record.details.get("cvss"),
        }
        for record in (decode_record(body) for (body,) in rows)
    ]
    return {"results": results}
