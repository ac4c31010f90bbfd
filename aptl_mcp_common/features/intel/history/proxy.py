"""Filters what Security Context says through a view, so that it shows no more than the clone would."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from aptl_mcp_common.text.catalogue_ids import cves_in, parse_id

from ..knowledge.records import without_empty
from ..knowledge.snapshot.product import Product
from ..knowledge.snapshot.withholding import without_mentions
from .advisories import commit_links
from .replies import Json
from .view import Fix, View

if TYPE_CHECKING:
    from .upstream import Context

_ROW_KEYS = ("id", "severity", "cvss", "cwes")


def fixes_with(context: "Context", view: View) -> list[Fix]:
    """Return the view's fixes, and the service's that the clone confirms as ancestors of the ref."""
    graph = view.project.graph

    def ancestors_among(prefixes: Iterable[str]) -> set[str]:
        return {*filter(None, (graph.expand(prefix.lower(), view.ancestors) for prefix in prefixes))}

    listed = ancestors_among(fingerprint.commit_sha or "" for fingerprint in context.fingerprints)
    # An ancestor that a withheld CVE cites is likely the commit that brought that flaw in.
    for cve in context.known_cves:
        if parse_id(cve.id) not in view.cves:
            listed -= ancestors_among(commit_links(" ".join(cve.references or ()).lower()))
    for cve_id in view.withheld:
        listed -= view.project.advisories[cve_id].cited
    # The view's own fixes are not marked as the service's, since a missing mark would point at such a commit.
    added = view.listable(Fix(graph.commits[sha], {"upstream"}) for sha in listed - view.fixes.keys())
    return [*view.fixes.values(), *added.values()]


def filtered_record(record: Json, view: View, product: Product) -> Json | None:
    """Return what a caller may read of the service's record, or `None` if it is withheld.

    The service gives no version ranges, so a record about the product is shown only if the store's is.
    """
    record_id = parse_id(record["id"]) or record["id"]
    prose = " ".join([record["id"], *(value for value in record.values() if isinstance(value, str))])
    may_be_ours = product.is_named_in(prose) or any(map(product.resembles, record["affected"]))
    if record_id in view.withheld or (may_be_ours and record_id not in view.cves):
        return None
    # We cannot tell which other ids are the product's, so only those known to be shown may stay.
    unchecked = set(cves_in(prose)) - {record_id, *view.cves}
    return without_empty(**without_mentions(record, unchecked))


def search_row(record: Json) -> Json:
    """Summarise a filtered record as a search result."""
    return without_empty(**{key: record.get(key) for key in _ROW_KEYS}, summary=record.get("title"))
