"""Helpers for the XML that CWE and CAPEC share. They expect tags without a namespace."""

import re
from xml.etree.ElementTree import Element

from aptl_mcp_common.text.cleaning import clean_text

from ..records import unique, utc_timestamp


def text_of(element: Element | None) -> str:
    """Return an element's text, including that of its children, since some descriptions are XHTML."""
    return "" if element is None else clean_text(" ".join(element.itertext()))


def texts_of(element: Element, path: str) -> list[str]:
    """Return the unique texts of the elements at `path`."""
    return unique(map(text_of, element.iterfind(path)))


def ids_of(element: Element, path: str, kind: str) -> list[str]:
    """Return the ids that the elements at `path` refer to. `kind` is CWE or CAPEC."""
    return unique(f"{kind}-{int(found.attrib[f'{kind}_ID'])}" for found in element.iterfind(path))


def entries_of(catalogue: Element, path: str) -> list[Element]:
    """Return the entries at `path`, plus the categories and views, which KEV and older CVEs also cite."""
    return [
        found
        for pattern in (path, "Categories/Category", "Views/View")
        for found in catalogue.iterfind(pattern)
    ]


def description_of(entry: Element) -> str:
    """Return an entry's description. Categories and views keep it under other tags."""
    return text_of(entry.find({"Category": "Summary", "View": "Objective"}.get(entry.tag, "Description")))


def last_change(element: Element) -> str | None:
    """Return the date on which an entry was last submitted or modified."""
    history = element.iterfind("Content_History/*/*")
    dates = [text_of(found) for found in history if found.tag in ("Submission_Date", "Modification_Date")]
    return utc_timestamp(max(dates, default="")[:10])


def successors(own_id: str, notice: str) -> list[str]:
    """Return the ids that replace a deprecated entry. MITRE gives them only in the text of its notice."""
    kind = own_id.partition("-")[0]
    return [found for found in unique(re.findall(rf"{kind}-\d+", notice)) if found != own_id]
