"""Rebuilds the debrief's table of ATT&CK techniques from a STIX bundle of ATT&CK Enterprise.

Example: python scripts/attack_table.py enterprise-attack-18.1.json 18.1
"""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any

from aptl_mcp_common.features.exercise.debrief.attack import TABLE_FILE

LICENCE = (
    "The MITRE Corporation (MITRE) hereby grants you a non-exclusive, royalty-free license to use ATT&CK® "
    "for research, development, and commercial purposes. Any copy you make for such purposes is authorized "
    "provided that you reproduce MITRE's copyright designation and this license in any such copy."
)
COPYRIGHT = (
    "© {year} The MITRE Corporation. This work is reproduced and distributed with the permission of "
    "The MITRE Corporation."
)

Stix = dict[str, Any]


def attack_id(stix: Stix) -> str:
    references = stix["external_references"]
    return str(next(one["external_id"] for one in references if one["source_name"] == "mitre-attack"))


def table_of(objects: list[Stix], version: str) -> dict[str, Any]:
    by_id = {one["id"]: one for one in objects}
    (matrix,) = [one for one in objects if one["type"] == "x-mitre-matrix"]
    tactics = {by_id[key]["x_mitre_shortname"]: by_id[key]["name"] for key in matrix["tactic_refs"]}
    revoked_by = {
        one["source_ref"]: by_id[one["target_ref"]]
        for one in objects
        if one.get("relationship_type") == "revoked-by"
    }
    techniques, successors = {}, {}
    for technique in sorted((one for one in objects if one["type"] == "attack-pattern"), key=attack_id):
        latest = technique
        while latest.get("revoked"):  # a successor may have been replaced in its turn
            latest = revoked_by[latest["id"]]
        if latest is technique:
            phases = {one["phase_name"] for one in technique["kill_chain_phases"]}
            own_tactics = [name for phase, name in tactics.items() if phase in phases]
            techniques[attack_id(technique)] = [technique["name"], *own_tactics[:1]]
        else:
            successors[attack_id(technique)] = attack_id(latest)
    return {
        "version": version,
        "copyright": COPYRIGHT.format(year=matrix["modified"][:4]),
        "licence": LICENCE,
        "tactics": list(tactics.values()),
        "techniques": techniques,
        "successors": successors,
    }


def as_text(table: dict[str, Any]) -> str:
    """Return JSON with each technique on one line, so that a new release is a readable diff."""

    def encode(value: object) -> str:
        if not isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False)
        return "{\n" + ",\n".join(f'"{key}": {encode(one)}' for key, one in value.items()) + "\n}"

    return encode(table) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="The bundle, plain or gzipped.")
    parser.add_argument("version", help="Its release, which a bundle of STIX 2.0 does not state.")
    parser.add_argument("--output", type=Path, default=TABLE_FILE)
    arguments = parser.parse_args()
    with (gzip.open if arguments.bundle.suffix == ".gz" else open)(arguments.bundle, "rb") as file:
        table = table_of(json.load(file)["objects"], arguments.version)
    arguments.output.write_text(as_text(table), encoding="utf-8")
