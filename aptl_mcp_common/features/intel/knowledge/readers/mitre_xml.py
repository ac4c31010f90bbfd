"""Reads MITRE's weaknesses (CWE) and attack patterns (CAPEC) from XML whose tags have no namespace."""

import re
from collections.abc import Iterator
from typing import Any, Literal
from xml.etree.ElementTree import Element

from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.text.cleaning import clean_text

from ..records import Record, unique, utc_timestamp, without_empty


def read_cwe(catalogue: Element) -> Iterator[Record]:
    """Yield a record for each weakness, category and view."""
    for entry in _entries_of(catalogue, "Weaknesses/Weakness"):
        details = without_empty(
            abstraction=clean_text(entry.get("Abstraction", entry.tag)),
            also_called=_texts_of(entry, "Alternate_Terms/*/Term"),
            background=_text_of(entry.find("Extended_Description")),
            impacts=_texts_of(entry, "Common_Consequences/*/Impact"),
            mitigations=_texts_of(entry, "Potential_Mitigations/*/Description"),
            observed=[
                f"{_text_of(example.find('Reference'))}: {_text_of(example.find('Description'))}"
                for example in entry.iterfind("Observed_Examples/*")
            ],
        )
        links = without_empty(
            parent=_ids_of(entry, "Related_Weaknesses/*[@Nature='ChildOf']", "CWE"),
            member=_ids_of(entry, "*/Has_Member", "CWE"),
            attack_pattern=_ids_of(entry, "Related_Attack_Patterns/*", "CAPEC"),
        )
        yield _record("cwe", catalogue, entry, details, links, entry.get("Status") == "Deprecated")


def read_capec(catalogue: Element) -> Iterator[Record]:
    """Yield a record for each attack pattern, category and view."""
    for entry in _entries_of(catalogue, "Attack_Patterns/Attack_Pattern"):
        details = without_empty(
            abstraction=clean_text(entry.get("Abstraction")),
            also_called=_texts_of(entry, "Alternate_Terms/*/Term"),
            background=_text_of(entry.find("Extended_Description")),
            severity=_text_of(entry.find("Typical_Severity")),
            likelihood=_text_of(entry.find("Likelihood_Of_Attack")),
            prerequisites=_texts_of(entry, "Prerequisites/*"),
            indicators=_texts_of(entry, "Indicators/*"),
            mitigations=_texts_of(entry, "Mitigations/*"),
        )
        techniques = _texts_of(entry, "Taxonomy_Mappings/*[@Taxonomy_Name='ATTACK']/Entry_ID")
        links = without_empty(
            parent=_ids_of(entry, "Related_Attack_Patterns/*[@Nature='ChildOf']", "CAPEC"),
            member=_ids_of(entry, "*/Has_Member", "CAPEC"),
            weakness=_ids_of(entry, "Related_Weaknesses/*", "CWE"),
            technique=unique(parse_id(f"T{technique.removeprefix('T')}") or "" for technique in techniques),
        )
        is_retired = entry.get("Status") in ("Deprecated", "Obsolete")
        yield _record("capec", catalogue, entry, details, links, is_retired)


def _record(
    source: Literal["cwe", "capec"],
    catalogue: Element,
    entry: Element,
    details: dict[str, Any],
    links: dict[str, list[str]],
    is_retired: bool,
) -> Record:
    number, kind = int(entry.attrib["ID"]), source.upper()
    description_tag = {"Category": "Summary", "View": "Objective"}.get(entry.tag)
    description = _text_of(entry.find(description_tag or "Description"))
    if is_retired:  # MITRE names its successors only in the text of its notice
        named = unique(re.findall(rf"{kind}-\d+", description))
        links = without_empty(replaced_by=[one for one in named if one != f"{kind}-{number}"])
    history = entry.iterfind("Content_History/*/*")
    dates = [_text_of(found) for found in history if found.tag in ("Submission_Date", "Modification_Date")]
    return Record(
        source=source,
        id=f"{kind}-{number}",
        status="deprecated" if is_retired else "reference" if description_tag else "live",
        name=clean_text(entry.attrib["Name"]),
        description=description,
        url=f"https://{source}.mitre.org/data/definitions/{number}.html",
        version=clean_text(catalogue.attrib["Version"]),
        updated=utc_timestamp(max(dates, default="")[:10]),
        details=details,
        links=links,
    )


def _entries_of(catalogue: Element, path: str) -> Iterator[Element]:
    """Yield the entries at `path`, and the categories and views, which KEV and older CVEs also cite."""
    for pattern in path, "Categories/Category", "Views/View":
        yield from catalogue.iterfind(pattern)


def _text_of(element: Element | None) -> str:
    """Return an element's text, including that of its children, since some descriptions are XHTML."""
    return "" if element is None else clean_text(" ".join(element.itertext()))


def _texts_of(element: Element, path: str) -> list[str]:
    """Return the unique texts of the elements at `path`."""
    return unique(map(_text_of, element.iterfind(path)))


def _ids_of(element: Element, path: str, kind: str) -> list[str]:
    """Return the ids that the elements at `path` refer to. `kind` is CWE or CAPEC."""
    return unique(f"{kind}-{int(found.attrib[f'{kind}_ID'])}" for found in element.iterfind(path))
