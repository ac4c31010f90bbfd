"""Reads MITRE ATT&CK Enterprise from a STIX 2.0 or 2.1 bundle."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.text.cleaning import clean_text

from ..records import Record, Status, unique, utc_timestamp, without_empty

Stix = Mapping[str, Any]

# Old mitigations reuse the ids of techniques, so an id is accepted only if its prefix matches its type.
_ID_PREFIXES = {
    "attack-pattern": "T",
    "course-of-action": "M",
    "intrusion-set": "G",
    "malware": "S",
    "tool": "S",
    "campaign": "C",
    "x-mitre-tactic": "TA",
    "x-mitre-detection-strategy": "DET",
    "x-mitre-analytic": "AN",
    "x-mitre-data-component": "DC",
    "x-mitre-data-source": "DS",
}
_MARKUP = re.compile(r"\(Citation:[^)]{0,300}\)|</?code>|\[([^\[\]]*)\]\(https?://[^)\s]{0,500}\)")


def strip_markup(text: str | None) -> str:
    """Return ATT&CK text without its citations and markup."""
    return clean_text(_MARKUP.sub(lambda found: found[1] or "", text or ""))


def is_current(stix: Stix) -> bool:
    """Return whether a STIX object is neither revoked nor deprecated."""
    return not (stix.get("revoked") or stix.get("x_mitre_deprecated"))


def reference_of(stix: Stix) -> Stix:
    """Return the external reference that holds an object's ATT&CK id and URL, or an empty mapping."""
    references = (
        reference
        for reference in stix.get("external_references", [])
        if reference["source_name"] == "mitre-attack"
    )
    return next(references, {})


def read_attack(document: Stix) -> Iterator[Record]:
    """Yield a record for each object in the bundle that has an ATT&CK id."""
    bundle = _Bundle(document["objects"])
    phases = (phase for stix in bundle.objects.values() for phase in stix.get("kill_chain_phases", []))
    if not any(phase["kill_chain_name"] == "mitre-attack" for phase in phases):
        raise ValueError("it has no technique of ATT&CK Enterprise")
    return (bundle.record(key) for key in bundle.ids)


def _logs(analytic: Stix) -> list[dict[str, Any]]:
    logs = analytic.get("x_mitre_log_source_references", [])
    return [
        without_empty(name=clean_text(log["name"]), channel=clean_text(log.get("channel"))) for log in logs
    ]


class _Bundle:
    """A STIX bundle, with its objects and relationships indexed by STIX id."""

    def __init__(self, objects: list[Stix]) -> None:
        self.objects = {stix["id"]: stix for stix in objects if stix["type"] != "relationship"}
        self.ids: dict[str, str] = {}
        for key, stix in self.objects.items():
            external_id = reference_of(stix).get("external_id", "") if stix["type"] in _ID_PREFIXES else ""
            if (found := parse_id(external_id)) and external_id.startswith(_ID_PREFIXES[stix["type"]]):
                self.ids[key] = found
        self._incoming: defaultdict[tuple[str, str], list[Stix]] = defaultdict(list)
        self._outgoing: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for stix in objects:
            if stix["type"] == "relationship" and is_current(stix):
                self._incoming[stix["relationship_type"], stix["target_ref"]].append(stix)
                self._outgoing[stix["relationship_type"], stix["source_ref"]].append(stix["target_ref"])
        # Only STIX 2.1 states the release.
        releases = (stix["x_mitre_version"] for stix in objects if stix["type"] == "x-mitre-collection")
        self._version = clean_text(
            next(releases, max((stix.get("modified", "")[:10] for stix in objects), default=""))
        )

    def record(self, key: str) -> Record:
        stix = self.objects[key]
        is_technique = stix["type"] == "attack-pattern"
        status: Status = "live" if is_technique else "reference"
        if not is_current(stix):
            status = "revoked" if stix.get("revoked") else "deprecated"
        return Record(
            source="attack",
            id=self.ids[key],
            status=status,
            name=clean_text(stix["name"]),
            description=strip_markup(stix.get("description")),
            url=clean_text(reference_of(stix).get("url")),
            version=self._version,
            updated=utc_timestamp(stix.get("modified")),
            details=self._technique_details(key) if is_technique else self._reference_details(stix),
            links=without_empty(
                replaced_by=self._targets("revoked-by", key),
                parent=self._targets("subtechnique-of", key),
                mitigates=self._targets("mitigates", key),
                detects=self._targets("detects", key),
                uses=self._targets("uses", key),
                attributed_to=self._targets("attributed-to", key),
                member=self._techniques_of(stix),
            ),
            examples=unique(strip_markup(use.get("description")) for use in self._incoming["uses", key]),
        )

    def _reference_details(self, stix: Stix) -> dict[str, Any]:
        aliases = stix.get("aliases") or stix.get("x_mitre_aliases", [])
        return without_empty(
            also_called=[clean_text(alias) for alias in aliases if alias != stix["name"]],
            analytics=self._analytics(stix),
            logs=_logs(stix),
        )

    def _techniques_of(self, tactic: Stix) -> list[str]:
        if not (name := tactic.get("x_mitre_shortname")):
            return []
        return sorted(
            record_id
            for key, record_id in self.ids.items()
            if "." not in record_id
            and any(phase["phase_name"] == name for phase in self.objects[key].get("kill_chain_phases", []))
        )

    def _technique_details(self, key: str) -> dict[str, Any]:
        stix = self.objects[key]
        return without_empty(
            tactics=[clean_text(phase["phase_name"]) for phase in stix.get("kill_chain_phases", [])],
            platforms=[clean_text(platform) for platform in stix.get("x_mitre_platforms", [])],
            mitigations=[
                {**self._id_and_name(source), "how": strip_markup(relationship.get("description"))}
                for source, relationship in self._sources("mitigates", key)
            ],
            detections=[
                {**self._id_and_name(source), "analytics": self._analytics(self.objects[source])}
                for source, _ in self._sources("detects", key)
            ],
            detection_notes=strip_markup(stix.get("x_mitre_detection")),  # only releases before 18 have this
        )

    def _analytics(self, strategy: Stix) -> list[dict[str, Any]]:
        return [
            without_empty(
                platforms=[clean_text(platform) for platform in stix.get("x_mitre_platforms", [])],
                description=strip_markup(stix.get("description")),
                logs=_logs(stix),
            )
            for stix in filter(None, map(self.objects.get, strategy.get("x_mitre_analytic_refs", [])))
        ]

    def _id_and_name(self, key: str) -> dict[str, str]:
        return {"id": self.ids[key], "name": clean_text(self.objects[key]["name"])}

    def _targets(self, relation: str, key: str) -> list[str]:
        return sorted({self.ids[target] for target in self._outgoing[relation, key] if target in self.ids})

    def _sources(self, relation: str, key: str) -> Iterator[tuple[str, Stix]]:
        for relationship in self._incoming[relation, key]:
            if (source := relationship["source_ref"]) in self.ids and is_current(self.objects[source]):
                yield source, relationship
