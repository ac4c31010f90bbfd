"""The terms with which the shipped configs serve Wazuh 4 and 5, and the check of which one an indexer has."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

from aptl_mcp_common.config.vocabulary import Read, Vocabulary
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.times import iso

from .conversions.opensearch import Clause
from .conversions.wazuh import ADDRESSES, in_line
from .versions import LEVELS, VERSIONS, WAZUH_4, Version, version_named

_NUMBERS = {"signature_id", "severity", "src_port", "dest_port", "bytes_sent", "bytes_received", "seconds"}
_NEWEST = {"size": 0, "track_total_hits": False, "aggs": {"newest": {"max": {"field": "@timestamp"}}}}
_NO_INDEX = "No such index is open, so nothing was searched."


def version_in(vocabulary: Vocabulary | None) -> Version:
    """Return the version of Wazuh that a config is set for. One that does not say is written for 4."""
    return version_named(vocabulary.version) if vocabulary else WAZUH_4


@dataclass(frozen=True)
class WazuhVocabulary:
    """The vocabulary `wazuh`, for one version."""

    version: Version

    @classmethod
    def of(cls, version: str) -> Self:
        return cls(version_named(version))

    @cached_property
    def terms(self) -> dict[str, Any]:
        version = self.version
        own = _terms_of_4(version) if version is WAZUH_4 else _terms_of_5(version)
        columns = _columns(version)
        return {
            **version.indices,
            **{f"field.{name}": fields[0] for name, fields in version.fields.items()},
            **{f"column.{name}": f"{name}: {value}" for name, value in columns.items()},
            **{f"kind.{name}": clause for name, clause in version.kinds.items()},
            **{f"filter.{name}": clause for name, clause in _filters(version, own.pop("in_log")).items()},
            "excerpt": version.columns["excerpt"],
            **own,
        }

    async def version_seen(self, read: Read) -> str | None:
        await self.require_fit(read)
        newest = await _newest_alert(read, self.version)
        return None if newest is None else f"Wazuh {self.version.number}: {_holding(self.version, newest)}"

    async def require_fit(self, read: Read) -> None:
        """Raise `ToolError` if the indexer holds another version's alerts, and none of this one's as new."""
        for other in VERSIONS.values():
            if other is self.version or (theirs := await _newest_alert(read, other)) is None:
                continue
            ours = await _newest_alert(read, self.version)
            if ours is None or ours < theirs:
                own = f"there is no {self.version.indices['alerts']}"
                raise ToolError(
                    f"The indexer is that of Wazuh {other.number}, but the config is set for "
                    f"{self.version.number}, so its searches miss the alerts: {_holding(other, theirs)}, and "
                    f"{own if ours is None else _holding(self.version, ours)}. The operator sets "
                    f"WAZUH_VERSION={other.number}, and restarts any running server.",
                    step="version",
                )


async def _newest_alert(read: Read, version: Version) -> float | None:
    """Return the time of the newest alert in milliseconds: 0 in empty indices, and `None` if none is seen."""
    with suppress(ToolError):  # this account may not search them
        match await read(f"/{version.indices['alerts']}/_search", _NEWEST):
            case {"aggregations": {"newest": {"value": int() | float() | None as newest}}}:
                return newest or 0
    return None


def _holding(version: Version, newest: float) -> str:
    pattern = version.indices["alerts"]
    if not newest:
        return f"{pattern} has no alerts yet"
    return f"{pattern} has alerts up to {iso(datetime.fromtimestamp(newest / 1000, UTC))}"


def _columns(version: Version) -> dict[str, str]:
    """Return the JMESPath of each column of a row."""
    firsts = {name: " || ".join(fields) for name, fields in version.counted.items()} | dict(version.columns)
    # Wazuh 4 stores Suricata's numbers as text.
    return {name: f"to_number({one})" if name in _NUMBERS else one for name, one in firsts.items()}


def _filters(version: Version, in_log: list[Clause]) -> dict[str, Clause]:
    """Return the clauses that differ only in their fields, each by the argument that it takes."""
    fields = version.fields

    def equals(name: str, value: str, **options: Any) -> Clause:
        return {"multi_match": {"query": value, "fields": list(fields[name]), **options}}

    def in_any_case(query: str, value: str, *among: str) -> list[Clause]:
        return [{query: {field: {"value": value, "case_insensitive": True}}} for field in among]

    def contains(argument: str, *among: str) -> list[Clause]:
        return in_any_case("wildcard", f"{{{argument}|contains}}", *among)

    alternatives = {
        "agent": [equals("agent", "{agent|text}", lenient=True), equals("agent_id", "{agent|pad3}")],
        "mitre_id": in_any_case("prefix", "{mitre_id|technique}", *fields["mitre_id"]),
        "protocol": in_any_case("term", "{protocol}", *fields["protocol"]),
        **{name: contains(name, *fields[name]) for name in ("signature", "name", "url")},
        "text": [*contains("text", *fields["description"], *version.traffic), *in_log],
        "ids_text": contains("text", *fields["signature"], *version.traffic),
        "web_text": [*contains("text", *fields["description"], *fields["url"], *fields["host"]), *in_log],
    }
    return {
        **{name: {"bool": {"should": clauses}} for name, clauses in alternatives.items()},
        **{name: equals(name, f"{{{name}}}") for name in ("group", "user", "record_type", "rcode")},
        "port": equals("port", "{port|text}"),
        "signature_id": equals("signature_id", "{signature_id|signature_id}"),
    }


def _by_short_names(prefix: str) -> dict[str, Any]:
    """Return the terms that take the caller's own fields, whose conversions have this prefix."""
    wanted = {"filter": f"{{where|{prefix}_clauses}}", "must_not": f"{{exclude|{prefix}_clauses}}"}
    by = {f"by.{part}": f"{{by|{prefix}_{part}}}" for part in ("field", "script", "without")}
    return {"filter.where": {"bool": wanted}, **by}


def _terms_of_4(version: Version) -> dict[str, Any]:
    fields = version.fields
    (log,), (level,), (severity,) = fields["log"], fields["level"], fields["severity"]
    return {
        **_by_short_names("wazuh"),
        **{
            f"filter.{name}": {
                "query_string": {"query": f"{{{name}|address_query}}", "fields": list(fields[name])}
            }
            for name in ADDRESSES
        },
        "filter.min_level": {"range": {level: {"gte": "{min_level}"}}},
        "filter.rule_id": {"term": {fields["rule_id"][0]: "{rule_id|text}"}},
        # It is compared as text, in which 10 comes before 2.
        "filter.max_severity": {
            "bool": {
                "filter": {"range": {severity: {"lte": "{max_severity|text}"}}},
                "must_not": {"wildcard": {severity: "??*"}},
            }
        },
        "in_log": [
            {"match": {log: {"query": "{text}", "operator": "and"}}},
            {"wildcard": {log: {"value": "{text|contains}", "case_insensitive": True}}},
        ],
        "timeout": None,
        "talker": fields["src_ip"][1],  # Suricata's
        "max_level.count": {"max": {"field": level}},
        "max_level.value": "max_level.value && floor(max_level.value)",
        "level.type": "integer",
        "level.help": "Rule level.",
        "rule_id.pattern": r"^\d*$",
        "rule_id.hint": 'one rule id, such as 5501. For several, use where={"rule.id": [5501, 5502]}',
        "group.help": "Rule group, such as sshd.",
        "where.example": '{"rule.id":[5501,5502]}',
        "where.traffic_example": '{"data.proto":"TCP"}',
        "no_index": f"{_NO_INDEX} The archive indices exist only if logall_json is enabled, and Wazuh 5 "
        "needs WAZUH_VERSION=5",
        "about.levels": "Levels run from 0 to 15; those under 3 are only in query_logs. Times are UTC, and "
        "events appear after 5 s.",
        "about.fields": "Every text field but full_log is a keyword, with no .keyword suffix and no CIDR.",
        "about.suricata": "Suricata's alerts all have Wazuh level 3, so judge by severity. Its numbers are "
        "stored as text, and compare as text in a raw body.",
        "about.manager": " Agent 000 is the manager itself.",
        "absent.wazuh": [],
        "absent.indexer": [],
    }


def _terms_of_5(version: Version) -> dict[str, Any]:
    fields = version.fields
    (level,) = fields["level"]
    worst_first = ", ".join(f"max_level.buckets[?key == '{word}'].key" for word in reversed(LEVELS))
    decoded = ("message", *fields["command"], *fields["file"])
    return {
        **_by_short_names("wazuh5"),
        **{
            f"filter.{name}": {
                "multi_match": {
                    "query": f"{{{name}|plain_address}}",
                    "fields": list(fields[name]),
                    "lenient": True,
                }
            }
            for name in ADDRESSES
        },
        "filter.min_level": {"terms": {level: "{min_level|wazuh5_levels}"}},
        "filter.rule_id": {"term": {fields["rule_id"][0]: "{rule_id|wazuh5_rule}"}},
        "filter.max_severity": {"range": {fields["severity"][0]: {"lte": "{max_severity}"}}},
        "in_log": [
            *({"wildcard": {one: {"value": "{text|contains}", "case_insensitive": True}}} for one in decoded),
            in_line("{text}"),
        ],
        "timeout": "20s",  # a search of the log lines reads each of them, and is partial if that takes longer
        "talker": fields["src_ip"][0],
        "max_level.count": {"terms": {"field": level}},
        "max_level.value": f"([{worst_first}][] | [0])",
        "level.type": ["string", "integer"],
        "level.help": f"{', '.join(LEVELS)}.".capitalize(),
        "rule_id.pattern": r"^[\w-]*$",
        "rule_id.hint": 'one rule id, which is a UUID. For several, use where={"rule_id": [...]}',
        "group.help": "A rule's tag, an integration or its category; by=group lists them.",
        "where.example": '{"level":["high","critical"]}',
        "where.traffic_example": '{"network.transport":"tcp"}',
        "no_index": f"{_NO_INDEX} Wazuh 4 needs WAZUH_VERSION=4",
        "about.levels": "Alerts are Wazuh 5's findings, which take minutes to appear. query_logs has no "
        "rules or levels. Times are UTC.",
        "about.fields": "Fields are ECS, with rule and agent under wazuh. event.original is not searchable.",
        "about.suricata": "Judge Suricata's alerts by severity. Fields are ECS.",
        "about.manager": "",
        # Wazuh 5's manager has no routes for rules, the log tester, active responses or its own restart.
        "absent.wazuh": ["create_detection_rule", "active_response"],
        "absent.indexer": [
            *(
                "find_rules",
                "list_rule_files",
                "get_rule_file",
                "create_rule",
                "delete_rule_file",
                "test_log",
            ),
            *("validate_configuration", "restart_manager", "manager_status"),
        ],
    }
