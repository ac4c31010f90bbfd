"""MITRE's Common Weakness Enumeration."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from ..records import Record, Status, filled, tidy
from .mitre_xml import description_of, entries_of, ids_of, last_change, successors, text_of, texts_of


def read_cwe(catalogue: Element) -> Iterator[Record]:
    for entry in entries_of(catalogue, "Weaknesses/Weakness"):
        number, description = int(entry.attrib["ID"]), description_of(entry)
        status: Status = "live" if entry.tag == "Weakness" else "reference"
        links = filled(
            parent=ids_of(entry, "Related_Weaknesses/*[@Nature='ChildOf']", "CWE"),
            member=ids_of(entry, "*/Has_Member", "CWE"),
            attack_pattern=ids_of(entry, "Related_Attack_Patterns/*", "CAPEC"),
        )
        if entry.get("Status") == "Deprecated":
            status, links = "deprecated", filled(replaced_by=successors(f"CWE-{number}", description))
        yield Record(
            source="cwe",
            id=f"CWE-{number}",
            status=status,
            name=tidy(entry.attrib["Name"]),
            description=description,
            url=f"https://cwe.mitre.org/data/definitions/{number}.html",
            version=tidy(catalogue.attrib["Version"]),
            updated=last_change(entry),
            details=filled(
                abstraction=tidy(entry.get("Abstraction", entry.tag)),
                also_called=texts_of(entry, "Alternate_Terms/*/Term"),
                background=text_of(entry.find("Extended_Description")),
                impacts=texts_of(entry, "Common_Consequences/*/Impact"),
                mitigations=texts_of(entry, "Potential_Mitigations/*/Description"),
                observed=[
                    f"{text_of(one.find('Reference'))}: {text_of(one.find('Description'))}"
                    for one in entry.iterfind("Observed_Examples/*")
                ],
            ),
            links=links,
        )
