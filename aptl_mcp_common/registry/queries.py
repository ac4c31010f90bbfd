"""The five questions, each with its arguments. Every order ends on a unique key, so pages are stable."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from ..errors import ToolError
from ..knowledge.ids import cve_number, parse_id
from .parsing import SEVERITIES, STATUSES, Row, Tables, day

_NEWEST_SHOWN = 5

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Day = Annotated[str, AfterValidator(lambda text: text.strip() and day(text.strip()))]
Score = Annotated[float, Field(ge=0, le=10)]
Text = Annotated[str, Field(max_length=500)]

_ORDERS: dict[str, Callable[[Row], Any]] = {
    "published": lambda row: row["published"],
    "cvss_score": lambda row: row["cvss_score"],
    "severity": lambda row: (-SEVERITIES.index(row["severity"]), row["cvss_score"]),
    "cve_id": lambda row: cve_number(row["cve_id"]),
}


class Paged(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    offset: int = Field(0, ge=0)


class OneVulnerability(BaseModel):
    cve_id: Text


class OneVendor(BaseModel):
    vendor_id: Text


class Scope(BaseModel):
    vendor_id: Text | None = None
    from_published: Day | None = Field(None, description="YYYY-MM-DD, inclusive.")
    to_published: Day | None = Field(None, description="YYYY-MM-DD, inclusive.")

    @model_validator(mode="after")
    def _dates_in_order(self) -> Self:
        if self.from_published and self.to_published and self.from_published > self.to_published:
            raise ValueError("from_published is after to_published")
        return self


class VulnerabilitySearch(Paged, Scope):
    text: Text | None = Field(
        None, description="Words that all occur in its ids, title or affected versions."
    )
    vendor_name: Text | None = Field(None, description="A part of it.")
    severity: Annotated[Literal["critical", "high", "medium", "low"], AnyCase] | None = None
    status: Annotated[Literal["open", "patched"], AnyCase] | None = None
    min_cvss: Score | None = None
    max_cvss: Score | None = None
    sort_by: Literal["published", "cvss_score", "severity", "cve_id"] = "published"
    sort_order: Annotated[Literal["asc", "desc"], AnyCase] = "desc"

    @model_validator(mode="after")
    def _scores_in_order(self) -> Self:
        if self.max_cvss is not None and (self.min_cvss or 0) > self.max_cvss:
            raise ValueError("min_cvss is above max_cvss")
        return self


class VendorSearch(Paged):
    query: Text | None = Field(None, description="Words that all occur in its id or name.")
    category: Text | None = Field(None, description="A part of it.")
    hq: Text | None = Field(None, description="A part of it.")


def get_vulnerability(tables: Tables, given: OneVulnerability) -> Row:
    if not (row := tables.vulnerabilities.get(parse_id(given.cve_id) or "")):
        raise ToolError(f"The registry has no {given.cve_id.strip()}. Give a CVE id, or search for it.")
    return {"vulnerability": row, "vendor": _vendor(tables, row["vendor_id"])}


def get_vendor_overview(tables: Tables, given: OneVendor) -> Row:
    vendor = _vendor(tables, given.vendor_id)
    rows = _within(tables, Scope(vendor_id=vendor["id"]))
    newest = _sorted(rows, "published", "desc")[:_NEWEST_SHOWN]
    return {"vendor": vendor, "statistics": _statistics(rows), "newest_vulnerabilities": newest}


def search_vulnerabilities(tables: Tables, given: VulnerabilitySearch) -> Row:
    least, most = given.min_cvss or 0, 10 if given.max_cvss is None else given.max_cvss
    rows = [
        row
        for row in _within(tables, given)
        if given.severity in (None, row["severity"])
        and given.status in (None, row["status"])
        and least <= row["cvss_score"] <= most
        and _has_words(given.vendor_name, row, "vendor_name")
        and _has_words(given.text, row, "id", "cve_id", "title", "affected_versions")
    ]
    return _page(_sorted(rows, given.sort_by, given.sort_order), given)


def search_vendors(tables: Tables, given: VendorSearch) -> Row:
    counts = Counter((row["vendor_id"], row["status"]) for row in tables.vulnerabilities.values())
    rows = [
        {
            **row,
            "vulnerability_count": sum(counts[row["id"], status] for status in STATUSES),
            "open_count": counts[row["id"], "open"],
        }
        for row in tables.vendors.values()
        if _has_words(given.query, row, "id", "name")
        and _has_words(given.category, row, "category")
        and _has_words(given.hq, row, "hq")
    ]
    return _page(sorted(rows, key=lambda row: (row["name"].casefold(), row["id"])), given)


def get_vulnerability_statistics(tables: Tables, given: Scope) -> Row:
    return _statistics(_within(tables, given))


def _vendor(tables: Tables, vendor_id: str) -> Row:
    if not (vendor := tables.vendors.get(vendor_id.strip().casefold())):
        raise ToolError(
            f"The registry has no vendor with the id {vendor_id.strip()}. search_vendors gives ids."
        )
    return vendor


def _within(tables: Tables, scope: Scope) -> list[Row]:
    vendor_id = _vendor(tables, scope.vendor_id)["id"] if scope.vendor_id else None
    first, last = scope.from_published or "", scope.to_published or "9999-12-31"
    return [
        row
        for row in tables.vulnerabilities.values()
        if vendor_id in (None, row["vendor_id"]) and first <= row["published"] <= last
    ]


def _has_words(words: str | None, row: Row, *columns: str) -> bool:
    if not words:
        return True
    text = " ".join(row[column] for column in columns).casefold()
    return all(word in text for word in words.casefold().split())


def _sorted(rows: Iterable[Row], by: str, order: str) -> list[Row]:
    return sorted(sorted(rows, key=_ORDERS["cve_id"]), key=_ORDERS[by], reverse=order == "desc")


def _page(rows: Sequence[Row], paged: Paged) -> Row:
    results = rows[paged.offset : paged.offset + paged.limit]
    return {"total": len(rows), "offset": paged.offset, "limit": paged.limit, "results": results}


def _statistics(rows: Sequence[Row]) -> Row:
    counts = Counter((row["severity"], row["status"]) for row in rows)
    scores = [row["cvss_score"] for row in rows]
    return {
        "total": len(rows),
        "by_status": {status: sum(counts[one, status] for one in SEVERITIES) for status in STATUSES},
        "by_severity": {severity: sum(counts[severity, one] for one in STATUSES) for severity in SEVERITIES},
        "by_severity_and_status": {
            severity: {status: counts[severity, status] for status in STATUSES} for severity in SEVERITIES
        },
        "cvss": {"min": min(scores), "max": max(scores), "mean": round(fmean(scores), 2)} if scores else None,
    }
