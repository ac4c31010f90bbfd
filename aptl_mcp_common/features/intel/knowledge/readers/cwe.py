"""Reads MITRE's Common Weakness Enumeration (CWE) from XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from aptl_mcp_common.text.cleaning import clean_text

from ..records import Record, Status, without_empty
from .mitre_xml import description_of, entries_of, ids_of, last_change, successors, text_of, texts_of


def read_cwe(catalogue: Element) -> Iterator[Record]:
    """Yield a record for each weakness, category and view."""
    for entry in entries_of(catalogue, "Weaknesses/Weakness"):
        number, description = int(entry.attrib["ID"]), description_of(entry)
        status: Status = "live" if entry.tag == "Weakness" else "reference"
        links = without_empty(
            parent=ids_of(entry, "Related_Weaknesses/*[@Nature='ChildOf']", "CWE"),
            member=ids_of(entry, "*/Has_Member", "CWE"),
            attack_pattern=ids_of(entry, "Related_Attack_Patterns/*", "CAPEC"),
        )
        if entry.get("Status") == "Deprecated":
            status, links = "deprecated", without_empty(replaced_by=successors(f"CWE-{number}", description))
        yield Record(
            source="cwe",
            id=f"CWE-{number}",
            status=status,
            name=clean_text(entry.attrib["Name"]),
            description=description,
            url=f"https://cwe.mitre.org/data/definitions/{number}.html",
            version=clean_text(catalogue.attrib["Version"]),
            updated=last_change(entry),
            details=without_empty(
                abstraction=clean_text(entry.get("Abstraction", entry.tag)),
                also_called=texts_of(entry, "Alternate_Terms/*/Term"),
                background=text_of(entry.find("Extended_Description")),
                impacts=texts_of(entry, "Common_Consequences/*/Impact"),
                mitigations=texts_of(entry, "Potential_Mitigations/*/Description"),
                observed=[
                    f"{text_of(example.find('Reference'))}: {text_of(example.find('Description'))}"
                    for example in entry.iterfind("Observed_Examples/*")
                ],
            ),
            links=links,
        )
