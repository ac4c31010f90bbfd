"""The registry's five queries and their arguments. Every sort ends on a unique key, so pages are stable."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from aptl_mcp_common.concurrency.workers import with_pauses
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.catalogue_ids import cve_number, parse_id

from .parsing import SEVERITIES, STATUSES, Row, Tables, iso_date

_NEWEST_SHOWN = 5


def _date_or_empty(text: str) -> str:
    try:
        return text.strip() and iso_date(text.strip())
    except ValueError:
        raise ValueError("give a date as YYYY-MM-DD, such as 2025-01-31") from None


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
IsoDate = Annotated[str, AfterValidator(_date_or_empty)]
Score = Annotated[float, Field(ge=0, le=10)]
Text = Annotated[str, Field(max_length=500)]

_SORT_KEYS: dict[str, Callable[[Row], Any]] = {
    "published": lambda row: row["published"],
    "cvss_score": lambda row: row["cvss_score"],
    "severity": lambda row: (-SEVERITIES.index(row["severity"]), row["cvss_score"]),
    "cve_id": lambda row: cve_number(row["cve_id"]),
}


class Paged(BaseModel):
    """The arguments that select one page of results."""

    limit: int = Field(20, ge=1, le=100, description="Results on a page.")
    offset: int = Field(0, ge=0, description="Results to skip: the last reply's next_offset.")


class OneVulnerability(BaseModel):
    """The arguments of `get_vulnerability`."""

    cve_id: Text


class OneVendor(BaseModel):
    """The arguments of `get_vendor_overview`."""

    vendor_id: Text


class Scope(BaseModel):
    """The arguments that limit a query to one vendor or a range of dates."""

    vendor_id: Text | None = None
    from_published: IsoDate | None = Field(None, description="YYYY-MM-DD, inclusive.")
    to_published: IsoDate | None = Field(None, description="YYYY-MM-DD, inclusive.")

    @model_validator(mode="after")
    def _dates_in_order(self) -> Self:
        if self.from_published and self.to_published and self.from_published > self.to_published:
            raise ValueError("from_published is after to_published. Swap them, or leave one out")
        return self


class VulnerabilitySearch(Paged, Scope):
    """The arguments of `search_vulnerabilities`."""

    text: Text | None = Field(None, description="All words must be in the ids, title or affected versions.")
    vendor_name: Text | None = Field(None, description="Partial match.")
    severity: Annotated[Literal["critical", "high", "medium", "low"], AnyCase] | None = None
    status: Annotated[Literal["open", "patched"], AnyCase] | None = None
    min_cvss: Score | None = Field(None, description="Lowest CVSS score, from 0 to 10.")
    max_cvss: Score | None = Field(None, description="Highest CVSS score, from 0 to 10.")
    sort_by: Literal["published", "cvss_score", "severity", "cve_id"] = "published"
    sort_order: Annotated[Literal["asc", "desc"], AnyCase] = "desc"

    @model_validator(mode="after")
    def _scores_in_order(self) -> Self:
        if self.max_cvss is not None and (self.min_cvss or 0) > self.max_cvss:
            raise ValueError("min_cvss is above max_cvss. Swap them, or leave one out")
        return self


class VendorSearch(Paged):
    """The arguments of `search_vendors`."""

    query: Text | None = Field(None, description="All words must be in the id or name.")
    category: Text | None = Field(None, description="Partial match.")
    hq: Text | None = Field(None, description="Partial match.")


def get_vulnerability(tables: Tables, arguments: OneVulnerability) -> Row:
    """Return one vulnerability and its vendor. It is found by its CVE id, or by the registry's own id."""
    typed = arguments.cve_id.strip()
    by_own_id = (row for row in tables.vulnerabilities.values() if row["id"].casefold() == typed.casefold())
    if not (row := tables.vulnerabilities.get(parse_id(typed) or "") or next(by_own_id, None)):
        raise ToolError(f"The registry has no {typed}. Use search_vulnerabilities to find its id.")
    return {"vulnerability": row, "vendor": _vendor(tables, row["vendor_id"])}


def get_vendor_overview(tables: Tables, arguments: OneVendor) -> Row:
    """Return one vendor, with its statistics and its newest vulnerabilities."""
    vendor = _vendor(tables, arguments.vendor_id)
    rows = _rows_in_scope(tables, Scope(vendor_id=vendor["id"]))
    newest = _sorted(rows, "published", "desc")[:_NEWEST_SHOWN]
    return {"vendor": vendor, "statistics": _statistics(rows), "newest_vulnerabilities": newest}


def search_vulnerabilities(tables: Tables, arguments: VulnerabilitySearch) -> Row:
    """Return a page of the vulnerabilities that meet every condition."""
    lowest, highest = arguments.min_cvss or 0, 10 if arguments.max_cvss is None else arguments.max_cvss
    rows = [
        row
        for row in with_pauses(_rows_in_scope(tables, arguments))
        if arguments.severity in (None, row["severity"])
        and arguments.status in (None, row["status"])
        and lowest <= row["cvss_score"] <= highest
        and _has_words(arguments.vendor_name, row, "vendor_name")
        and _has_words(arguments.text, row, "id", "cve_id", "title", "affected_versions")
    ]
    return _page(_sorted(rows, arguments.sort_by, arguments.sort_order), arguments)


def search_vendors(tables: Tables, arguments: VendorSearch) -> Row:
    """Return a page of the matching vendors, sorted by name, with their vulnerability counts."""
    counts = Counter(
        (row["vendor_id"], row["status"]) for row in with_pauses(tables.vulnerabilities.values())
    )
    rows = [
        {
            **row,
            "vulnerability_count": sum(counts[row["id"], status] for status in STATUSES),
            "open_count": counts[row["id"], "open"],
        }
        for row in with_pauses(tables.vendors.values())
        if _has_words(arguments.query, row, "id", "name")
        and _has_words(arguments.category, row, "category")
        and _has_words(arguments.hq, row, "hq")
    ]
    return _page(sorted(rows, key=lambda row: (row["name"].casefold(), row["id"])), arguments)


def get_vulnerability_statistics(tables: Tables, arguments: Scope) -> Row:
    """Return counts and CVSS figures for the vulnerabilities in scope."""
    return _statistics(_rows_in_scope(tables, arguments))


def _vendor(tables: Tables, vendor_id: str) -> Row:
    if not (vendor := tables.vendors.get(vendor_id.strip().casefold())):
        raise ToolError(
            f"The registry has no vendor with the id {vendor_id.strip()}. Use search_vendors to find it."
        )
    return vendor


def _rows_in_scope(tables: Tables, scope: Scope) -> list[Row]:
    vendor_id = _vendor(tables, scope.vendor_id)["id"] if scope.vendor_id else None
    first, last = scope.from_published or "", scope.to_published or "9999-12-31"
    return [
        row
        for row in with_pauses(tables.vulnerabilities.values())
        if vendor_id in (None, row["vendor_id"]) and first <= row["published"] <= last
    ]


def _has_words(words: str | None, row: Row, *columns: str) -> bool:
    if not words:
        return True
    text = " ".join(row[column] for column in columns).casefold()
    return all(word in text for word in words.casefold().split())


def _sorted(rows: Iterable[Row], by: str, order: str) -> list[Row]:
    """Sort the rows. Those with equal keys are in the order of their CVE ids."""
    by_id = {cve_number(row["cve_id"]): row for row in with_pauses(rows)}
    keys = {number: _SORT_KEYS[by](by_id[number]) for number in with_pauses(sorted(by_id))}
    return [by_id[number] for number in sorted(keys, key=keys.__getitem__, reverse=order == "desc")]


def _page(rows: Sequence[Row], paged: Paged) -> Row:
    results = rows[paged.offset : paged.offset + paged.limit]
    return {"total": len(rows), "offset": paged.offset, "limit": paged.limit, "results": results}


def _statistics(rows: Sequence[Row]) -> Row:
    counts = Counter((row["severity"], row["status"]) for row in with_pauses(rows))
    scores = [row["cvss_score"] for row in rows]
    return {
        "total": len(rows),
        "by_status": {
            status: sum(counts[severity, status] for severity in SEVERITIES) for status in STATUSES
        },
        "by_severity": {
            severity: sum(counts[severity, status] for status in STATUSES) for severity in SEVERITIES
        },
        "by_severity_and_status": {
            severity: {status: counts[severity, status] for status in STATUSES} for severity in SEVERITIES
        },
        "cvss": {"min": min(scores), "max": max(scores), "mean": round(fmean(scores), 2)} if scores else None,
    }
