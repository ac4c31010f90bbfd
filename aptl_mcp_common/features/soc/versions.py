"""What Wazuh 4 and Wazuh 5 call their indices and fields. Nothing else knows these names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Fields = Mapping[str, tuple[str, ...]]

LEVELS = {"informational": 0, "low": 4, "medium": 7, "high": 10, "critical": 14}
"""Wazuh 5's levels, each with the lowest of Wazuh 4's that its migration guide turns into it."""


@dataclass(frozen=True)
class Version:
    """The names of one major version of Wazuh."""

    number: int
    indices: Mapping[str, str]
    """The patterns for the `alerts` and the `archives`."""
    fields: Fields
    """What each short name stands for. Each decoder has its own name for an address or a user."""
    traffic: tuple[str, ...]
    """The fields with the host names and URLs of network traffic."""
    columns: Mapping[str, str]
    """JMESPath for each column that is not simply the first of its fields that has a value."""
    kinds: Mapping[str, dict[str, Any]]
    """A clause for each kind of record that a tool searches."""
    lacks: Mapping[str, str]
    """The short names that no field stands for, each with what to do instead."""
    only_of_alerts: frozenset[str] = frozenset()
    """The filters and short names that no record of the archives has."""

    @cached_property
    def counted(self) -> Fields:
        """The fields to count by, for each name."""
        own = {"agent": self.fields["agent"][:1], "min_level": self.fields["level"]}
        return {**self.fields, **own, "max_severity": self.fields["severity"]}


def _term(field: str, value: str) -> dict[str, Any]:
    return {"term": {field: value}}


def _has(*fields: str) -> dict[str, Any]:
    return _any(*({"exists": {"field": field}} for field in fields))


def _any(*clauses: dict[str, Any]) -> dict[str, Any]:
    return {"bool": {"should": list(clauses)}}


def _all(*clauses: dict[str, Any], but: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"bool": {"filter": list(clauses), **({"must_not": but} if but else {})}}


def _with_ends(sources: tuple[str, ...], destinations: tuple[str, ...]) -> Fields:
    return {"src_ip": sources, "dest_ip": destinations, "address": sources + destinations}


_WEB_ATTACK = "Web Application Attack"
_WINDOWS = "data.win.eventdata"
_ACTORS = ("data.srcuser", f"{_WINDOWS}.subjectUserName", f"{_WINDOWS}.user")

WAZUH_4 = Version(
    number=4,
    indices={"alerts": "wazuh-alerts-4.x-*", "archives": "wazuh-archives-4.x-*"},
    fields={
        **_with_ends(
            ("data.srcip", "data.src_ip", f"{_WINDOWS}.ipAddress", f"{_WINDOWS}.sourceIp"),
            ("data.dstip", "data.dest_ip", f"{_WINDOWS}.destinationIp"),
        ),
        "time": ("@timestamp",),
        "agent": ("agent.name", "agent.id", "agent.ip"),
        "agent_id": ("agent.id",),
        "agent_ip": ("agent.ip",),
        "location": ("location",),
        "log": ("full_log",),
        "rule_id": ("rule.id",),
        "level": ("rule.level",),
        "description": ("rule.description",),
        "group": ("rule.groups",),
        **dict.fromkeys(["mitre", "mitre_id"], ("rule.mitre.id",)),
        "user": ("data.dstuser", "data.audit.acct", f"{_WINDOWS}.targetUserName", *_ACTORS),
        "actor": _ACTORS,
        "command": ("data.command", "data.audit.command", f"{_WINDOWS}.commandLine"),
        "file": ("syscheck.path",),
        "signature": ("data.alert.signature",),
        "signature_id": ("data.alert.signature_id",),
        "category": ("data.alert.category",),
        "severity": ("data.alert.severity",),
        "action": ("data.alert.action",),
        "src_port": ("data.src_port", "data.srcport"),
        "dest_port": ("data.dest_port", "data.dstport"),
        "port": ("data.src_port", "data.srcport", "data.dest_port", "data.dstport"),
        "proto": ("data.proto",),
        "app_proto": ("data.app_proto",),
        "protocol": ("data.proto", "data.app_proto"),
        "host": ("data.http.hostname",),
        "url": ("data.url", "data.http.url"),
        "kind": ("data.dns.type",),
        "name": ("data.dns.rrname", "data.dns.queries.rrname"),
        "record_type": ("data.dns.rrtype", "data.dns.queries.rrtype"),
        "rcode": ("data.dns.rcode",),
        "answers": ("data.dns.answers.rdata", "data.dns.rdata"),
        "bytes_sent": ("data.flow.bytes_toserver",),
        "bytes_received": ("data.flow.bytes_toclient",),
        "seconds": ("data.flow.age",),
        "state": ("data.flow.state",),
    },
    traffic=(
        *("data.http.hostname", "data.http.url", "data.tls.sni", "data.tls.subject"),
        *("data.dns.rrname", "data.dns.query.rrname", "data.dns.queries.rrname", "data.dns.answer.rrname"),
    ),
    columns={
        "user": f"data.dstuser || data.srcuser || data.audit.acct || {_WINDOWS}.targetUserName",
        "log": "full_log || data",
        "name": "data.dns.rrname || data.dns.queries[0].rrname",
        "record_type": "data.dns.rrtype || data.dns.queries[0].rrtype",
        "answers": "data.dns.answers[*].rdata || data.dns.rdata && [data.dns.rdata]",
        "signature": "data.alert.signature || rule.description",
        "excerpt": "full_log || data.http.url && join('', [data.http.hostname || '', data.http.url])"
        " || data.dns.query[0].rrname || data.dns.queries[0].rrname || data.tls.sni",
    },
    kinds={
        "ids_alert": _any(_term("data.event_type", "alert"), _term("rule.groups", "suricata")),
        "dns": _term("data.event_type", "dns"),
        "flow": _term("data.event_type", "flow"),
        "web_attack": _any(
            _term("rule.groups", "web_attack"),
            _all(_term("rule.groups", "web"), _term("rule.groups", "attack")),
            _term("data.alert.category", _WEB_ATTACK),
        ),
    },
    lacks={},
)

_MITRE = ("wazuh.rule.mitre.technique.id", "wazuh.rule.mitre.subtechnique.id")
_URLS = ("url.original", "url.full", "url.path")
_SURICATA = _term("wazuh.integration.name", "suricata")
# No field has the type of Suricata's record, so it is told by what only that type has.
_SIGNATURE = _any(_term("event.kind", "alert"), _has("rule.id"))
_EVE = "parse_json(event.original)"
_ONLY_SHOWN = "Rows show it, from the log line. Look for it there with the wazuh server's text filter"

WAZUH_5 = Version(
    number=5,
    indices={"alerts": "wazuh-findings-v5-*", "archives": "wazuh-events-v5-*"},
    fields={
        **_with_ends(("source.ip", "source.address"), ("destination.ip", "destination.address")),
        "time": ("@timestamp",),
        "agent": ("wazuh.agent.name", "wazuh.agent.id", "wazuh.agent.host.ip"),
        "agent_id": ("wazuh.agent.id",),
        "agent_ip": ("wazuh.agent.host.ip",),
        "location": ("wazuh.protocol.location",),
        "log": ("event.original",),
        "rule_id": ("wazuh.rule.id",),
        "level": ("wazuh.rule.level",),
        "description": ("wazuh.rule.title",),
        "group": ("wazuh.rule.tags", "wazuh.integration.name", "wazuh.integration.category"),
        **dict.fromkeys(["mitre", "mitre_id"], _MITRE),
        "user": ("user.target.name", "user.effective.name", "user.name"),
        "actor": ("user.name",),
        "command": ("process.command_line",),
        "file": ("file.path",),
        "signature": ("rule.name",),
        "signature_id": ("rule.id",),
        "category": ("rule.category",),
        "severity": ("event.severity",),
        "src_port": ("source.port",),
        "dest_port": ("destination.port",),
        "port": ("source.port", "destination.port"),
        "proto": ("network.transport",),
        "app_proto": ("network.protocol",),
        "protocol": ("network.transport", "network.protocol"),
        "host": ("url.domain",),
        "url": _URLS,
        "kind": ("dns.type",),
        "name": ("dns.question.name",),
        "record_type": ("dns.question.type",),
        "rcode": ("dns.response_code",),
        "answers": ("dns.answers.data",),
        "bytes_sent": ("source.bytes",),
        "bytes_received": ("destination.bytes",),
    },
    traffic=("url.domain", *_URLS, "dns.question.name", "tls.client.server_name", "tls.server.subject"),
    columns={
        "mitre": f"[{', '.join(_MITRE)}][] || `null`",
        "log": "event.original || message",
        "answers": "[dns.answers][].data || `null`",
        "signature": "rule.name || wazuh.rule.title",
        "action": f"{_EVE}.alert.action",
        "seconds": f"{_EVE}.flow.age",
        "state": f"{_EVE}.flow.state",
        "excerpt": "wazuh.integration.name == 'suricata' && (url.original && join('', [url.domain || '',"
        " url.original]) || dns.question.name || tls.client.server_name) || event.original || message",
    },
    kinds={
        "ids_alert": _SURICATA,
        "dns": _all(_SURICATA, _has("dns.question.name", "dns.type"), but=_SIGNATURE),
        "flow": _all(_SURICATA, _has("source.bytes"), but=_SIGNATURE),
        "web_attack": _any(
            _all(_has(*_URLS), _has(*_MITRE), but=_SURICATA), _term("rule.category", _WEB_ATTACK)
        ),
    },
    lacks=dict.fromkeys(["action", "seconds", "state"], _ONLY_SHOWN),
    only_of_alerts=frozenset(["min_level", "level", "rule_id", "description", "mitre", "mitre_id"]),
)

VERSIONS = {4: WAZUH_4, 5: WAZUH_5}


def version_named(given: str) -> Version:
    """Return the version that `5`, `5.x` or `v4.12.0` stands for, or raise `ValueError`."""
    major = re.fullmatch(r"[vV]?([45])(\.[\w.+-]*)?", given.strip())
    if not major:
        raise ValueError(f"Wazuh's version should be 4 or 5, not {given[:100]!r}.")
    return VERSIONS[int(major[1])]


def version_of_record(source: Mapping[str, Any]) -> Version:
    return WAZUH_5 if "wazuh" in source else WAZUH_4
