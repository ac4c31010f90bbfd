"""Reads MITRE's Common Attack Pattern Enumeration and Classification (CAPEC) from XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.text.cleaning import clean_text

from ..records import Record, unique, without_empty
from .mitre_xml import description_of, entries_of, ids_of, last_change, successors, text_of, texts_of


def read_capec(catalogue: Element) -> Iterator[Record]:
    """Yield a record for each attack pattern, category and view."""
    for entry in entries_of(catalogue, "Attack_Patterns/Attack_Pattern"):
        number, description = int(entry.attrib["ID"]), description_of(entry)
        is_retired = entry.get("Status") in ("Deprecated", "Obsolete")
        techniques = texts_of(entry, "Taxonomy_Mappings/*[@Taxonomy_Name='ATTACK']/Entry_ID")
        links = without_empty(
            parent=ids_of(entry, "Related_Attack_Patterns/*[@Nature='ChildOf']", "CAPEC"),
            member=ids_of(entry, "*/Has_Member", "CAPEC"),
            weakness=ids_of(entry, "Related_Weaknesses/*", "CWE"),
            technique=unique(parse_id(f"T{technique.removeprefix('T')}") or "" for technique in techniques),
        )
        yield Record(
            source="capec",
            id=f"CAPEC-{number}",
            status="deprecated" if is_retired else "live" if entry.tag == "Attack_Pattern" else "reference",
            name=clean_text(entry.attrib["Name"]),
            description=description,
            url=f"https://capec.mitre.org/data/definitions/{number}.html",
            version=clean_text(catalogue.attrib["Version"]),
            updated=last_change(entry),
            details=without_empty(
                abstraction=clean_text(entry.get("Abstraction")),
                also_called=texts_of(entry, "Alternate_Terms/*/Term"),
                background=text_of(entry.find("Extended_Description")),
                severity=text_of(entry.find("Typical_Severity")),
                likelihood=text_of(entry.find("Likelihood_Of_Attack")),
                prerequisites=texts_of(entry, "Prerequisites/*"),
                indicators=texts_of(entry, "Indicators/*"),
                mitigations=texts_of(entry, "Mitigations/*"),
            ),
            links=without_empty(replaced_by=successors(f"CAPEC-{number}", description))
            if is_retired
            else links,
        )
