"""The data streams of Wazuh 5 on a real OpenSearch, and records in their form.

The names and types are those of the index templates of wazuh-indexer-plugins 5.0.0. Like those, ours are
strict, so a record with any other field is refused.
"""

import json
from contextlib import contextmanager

_TYPES = {
    "date": "@timestamp",
    "ip": "source.ip destination.ip wazuh.agent.host.ip",
    "long": "source.port source.bytes destination.port destination.bytes event.severity process.pid "
    "http.response.status_code",
    "keyword": "message event.kind host.hostname source.address destination.address http.request.method "
    "url.domain url.original url.full url.path network.transport network.protocol rule.id rule.name "
    "rule.category rule.level agent.name dns.type dns.question.name dns.question.type dns.response_code "
    "dns.answers.data tls.client.server_name tls.server.subject user.name user.effective.name "
    "user.target.name process.name process.command_line process.working_directory file.path "
    "wazuh.agent.id wazuh.agent.name wazuh.agent.host.hostname wazuh.cluster.name wazuh.cluster.node "
    "wazuh.integration.name wazuh.integration.category wazuh.protocol.location",
}
EVENT_FIELDS = {name: {"type": kind} for kind, names in _TYPES.items() for name in names.split()}
EVENT_FIELDS["event.original"] = {"type": "keyword", "index": False, "doc_values": False}
_OF_RULE = "id sigma_id title level status tags mitre.technique.id mitre.subtechnique.id"
_OF_FINDING = ["event.doc_id", "event.index", *(f"wazuh.rule.{name}" for name in _OF_RULE.split())]
FINDING_FIELDS = EVENT_FIELDS | {name: {"type": "keyword"} for name in _OF_FINDING}


def template(kind):
    fields = FINDING_FIELDS if kind == "findings" else EVENT_FIELDS
    mappings = {"dynamic": "strict", "properties": fields}
    return {"index_patterns": [f"wazuh-{kind}-v5*"], "data_stream": {}, "template": {"mappings": mappings}}


@contextmanager
def data_streams(indexer, findings, events):
    """Hold these records, each a dict from `_id` to source, in the streams of their categories."""
    admin, lines = indexer.admin, []
    for kind, records in {"findings": findings, "events": events}.items():
        admin.put(f"/_index_template/wazuh-{kind}-v5", json=template(kind)).raise_for_status()
        for key, record in records.items():
            stream = f"wazuh-{kind}-v5-{record['wazuh']['integration']['category']}"
            lines += [{"create": {"_index": stream, "_id": key}}, record]
    try:
        content = "".join(json.dumps(line) + "\n" for line in lines)
        answer = admin.post(
            "/_bulk?refresh=true", content=content, headers={"Content-Type": "application/json"}
        )
        assert answer.json()["errors"] is False, answer.text[:2000]
        yield
    finally:
        admin.delete("/_data_stream/wazuh-*").raise_for_status()


def record(fields):
    """Return a record from its dotted fields, without those that have no value."""
    whole = {}
    for name, value in fields.items():
        if value is not None:
            *parents, key = name.split(".")
            inner = whole
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[key] = value
    return whole


def from_eve(eve):
    """Return a record of Suricata's with its fields where ECS has them. An alert becomes a finding."""
    alert, dns, flow, http = (eve.get(key, {}) for key in ("alert", "dns", "flow", "http"))
    answers = [one.get("rdata") for one in dns.get("answers", [dns])]
    rule = {"wazuh.rule.id": "5c0ffee0-0000-4000-8000-000000000000", "wazuh.rule.title": "Suricata alert"}
    return record(
        {
            "@timestamp": eve["timestamp"],
            "wazuh.integration": {"name": "suricata", "category": "security"},
            **(rule | {"wazuh.rule.level": "medium"} if alert else {}),
            "event.original": json.dumps(eve),
            "event.kind": "alert" if alert else "event",
            "event.severity": alert.get("severity"),
            "rule.id": alert.get("signature_id"),
            "rule.name": alert.get("signature"),
            "rule.category": alert.get("category"),
            "source.ip": eve.get("src_ip"),
            "source.port": eve.get("src_port"),
            "source.bytes": flow.get("bytes_toserver"),
            "destination.ip": eve.get("dest_ip"),
            "destination.port": eve.get("dest_port"),
            "destination.bytes": flow.get("bytes_toclient"),
            "network.transport": eve.get("proto", "").lower() or None,
            "network.protocol": eve.get("app_proto"),
            "url.domain": http.get("hostname"),
            "url.original": http.get("url"),
            "tls.client.server_name": eve.get("tls", {}).get("sni"),
            "dns.type": dns.get("type"),
            "dns.question.name": dns.get("rrname"),
            "dns.question.type": dns.get("rrtype"),
            "dns.response_code": dns.get("rcode"),
            "dns.answers": [{"data": one} for one in answers if one] or None,
        }
    )
