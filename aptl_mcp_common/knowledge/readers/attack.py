"""MITRE ATT&CK Enterprise, as a STIX 2.0 or 2.1 bundle."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ..ids import parse_id
from ..records import Record, Status, distinct, filled, moment, tidy

Stix = Mapping[str, Any]

# Old mitigations bear the ids of techniques, so an id counts only with its own type.
_ID_STARTS = {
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


def prose(text: str | None) -> str:
    """Without citations and markup."""
    return tidy(_MARKUP.sub(lambda found: found[1] or "", text or ""))


def is_current(stix: Stix) -> bool:
    return not (stix.get("revoked") or stix.get("x_mitre_deprecated"))


def reference_of(stix: Stix) -> Stix:
    ours = (one for one in stix.get("external_references", []) if one["source_name"] == "mitre-attack")
    return next(ours, {})


def read_attack(document: Stix) -> Iterator[Record]:
    bundle = _Bundle(document["objects"])
    phases = (phase for one in bundle.objects.values() for phase in one.get("kill_chain_phases", []))
    if not any(phase["kill_chain_name"] == "mitre-attack" for phase in phases):
        raise ValueError("it has no technique of ATT&CK Enterprise")
    return (bundle.record(key) for key in bundle.ids)


def _logs(analytic: Stix) -> list[dict[str, Any]]:
    logs = analytic.get("x_mitre_log_source_references", [])
    return [filled(name=tidy(log["name"]), channel=tidy(log.get("channel"))) for log in logs]


class _Bundle:
    def __init__(self, objects: list[Stix]) -> None:
        self.objects = {one["id"]: one for one in objects if one["type"] != "relationship"}
        self.ids: dict[str, str] = {}
        for key, one in self.objects.items():
            written = reference_of(one).get("external_id", "") if one["type"] in _ID_STARTS else ""
            if (found := parse_id(written)) and written.startswith(_ID_STARTS[one["type"]]):
                self.ids[key] = found
        self._to: defaultdict[tuple[str, str], list[Stix]] = defaultdict(list)
        self._from: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for one in objects:
            if one["type"] == "relationship" and is_current(one):
                self._to[one["relationship_type"], one["target_ref"]].append(one)
                self._from[one["relationship_type"], one["source_ref"]].append(one["target_ref"])
        # Only STIX 2.1 states the release.
        releases = (one["x_mitre_version"] for one in objects if one["type"] == "x-mitre-collection")
        self._version = tidy(
            next(releases, max((one.get("modified", "")[:10] for one in objects), default=""))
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
            name=tidy(stix["name"]),
            description=prose(stix.get("description")),
            url=tidy(reference_of(stix).get("url")),
            version=self._version,
            updated=moment(stix.get("modified")),
            details=self._technique(key) if is_technique else self._reference(stix),
            links=filled(
                replaced_by=self._targets("revoked-by", key),
                parent=self._targets("subtechnique-of", key),
                mitigates=self._targets("mitigates", key),
                detects=self._targets("detects", key),
                uses=self._targets("uses", key),
                attributed_to=self._targets("attributed-to", key),
                member=self._techniques_of(stix),
            ),
            examples=distinct(prose(one.get("description")) for one in self._to["uses", key]),
        )

    def _reference(self, stix: Stix) -> dict[str, Any]:
        aliases = stix.get("aliases") or stix.get("x_mitre_aliases", [])
        return filled(
            also_called=[tidy(one) for one in aliases if one != stix["name"]],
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

    def _technique(self, key: str) -> dict[str, Any]:
        stix = self.objects[key]
        return filled(
            tactics=[tidy(phase["phase_name"]) for phase in stix.get("kill_chain_phases", [])],
            platforms=[tidy(one) for one in stix.get("x_mitre_platforms", [])],
            mitigations=[
                {**self._named(source), "how": prose(relationship.get("description"))}
                for source, relationship in self._sources("mitigates", key)
            ],
            detections=[
                {**self._named(source), "analytics": self._analytics(self.objects[source])}
                for source, _ in self._sources("detects", key)
            ],
            detection_notes=prose(stix.get("x_mitre_detection")),  # before release 18
        )

    def _analytics(self, strategy: Stix) -> list[dict[str, Any]]:
        return [
            filled(
                platforms=[tidy(platform) for platform in one.get("x_mitre_platforms", [])],
                description=prose(one.get("description")),
                logs=_logs(one),
            )
            for one in filter(None, map(self.objects.get, strategy.get("x_mitre_analytic_refs", [])))
        ]

    def _named(self, key: str) -> dict[str, str]:
        return {"id": self.ids[key], "name": tidy(self.objects[key]["name"])}

    def _targets(self, relation: str, key: str) -> list[str]:
        return sorted({self.ids[target] for target in self._from[relation, key] if target in self.ids})

    def _sources(self, relation: str, key: str) -> Iterator[tuple[str, Stix]]:
        for relationship in self._to[relation, key]:
            if (source := relationship["source_ref"]) in self.ids and is_current(self.objects[source]):
                yield source, relationship
