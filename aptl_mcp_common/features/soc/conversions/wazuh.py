"""Gives the fields of Wazuh's records the short names that the tools' filters and rows use."""

from typing import Any

from aptl_mcp_common.config.conversions import text

from . import opensearch
from .opensearch import address_query, is_address

MAX_COUNTED_FIELDS = 3
SEVERAL = "\x1f"
"""Starts the key of a bucket that stands for several fields. Their values follow as a JSON list."""

_WINDOWS = "data.win.eventdata"
_SOURCES = ("data.srcip", "data.src_ip", f"{_WINDOWS}.ipAddress", f"{_WINDOWS}.sourceIp")
_DESTINATIONS = ("data.dstip", "data.dest_ip", f"{_WINDOWS}.destinationIp")
_ACTORS = ("data.srcuser", f"{_WINDOWS}.subjectUserName", f"{_WINDOWS}.user")
_ADDRESSES = {"src_ip": _SOURCES, "dest_ip": _DESTINATIONS, "address": _SOURCES + _DESTINATIONS}

FIELDS_OF: dict[str, tuple[str, ...]] = {
    **_ADDRESSES,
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
    "mitre": ("rule.mitre.id",),
    "mitre_id": ("rule.mitre.id",),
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
}
"""Each decoder has its own name for an address or a user, so one short name may stand for several fields."""

COUNTED_FIELDS_OF = FIELDS_OF | {
    "agent": ("agent.name",),
    "min_level": FIELDS_OF["level"],
    "max_severity": FIELDS_OF["severity"],
}

# Returns each combination of one value for each name. A record counts once for a value, as in a filter.
_COMBINATIONS = """
def keys = [''];
for (name in params.names) {
  def values = new HashSet();
  for (field in name.fields) {
    if (!doc.containsKey(field)) continue;
    for (def stored : doc[field]) {
      def value = stored;
      if (name.is_address) {
        int end = value.indexOf(']'), colon = value.indexOf(':');
        if (value.startsWith('[') && end > 0) value = value.substring(1, end);
        else if (colon > 0 && colon == value.lastIndexOf(':')) value = value.substring(0, colon);
      }
      values.add(value);
    }
  }
  if (params.names.size() == 1) return new ArrayList(values);
  def longer = [];
  for (value in values) {
    String json = value.toString();
    if (!(value instanceof Number || value instanceof Boolean))
      json = '"' + json.replace('\\\\', '\\\\\\\\').replace('"', '\\\\"') + '"';
    for (key in keys) longer.add(key + (key == '' ? params.several + '[' : ',') + json);
  }
  keys = longer;
}
return keys.stream().map(key -> key + ']').collect(Collectors.toList());
"""


def clauses(wanted: Any) -> list[dict[str, Any]] | None:
    """Return a clause for each field or short name, which matches any of its values."""
    return opensearch.clauses(wanted, _matches)


def _matches(name: str, value: Any) -> dict[str, Any]:
    fields = FIELDS_OF.get(name, (name,))
    if value is None:
        return {"bool": {"must_not": [_exists(field) for field in fields]}}
    if name in _ADDRESSES and is_address(text(value)):
        return {"query_string": {"query": address_query(value), "fields": list(fields)}}
    options = [opensearch.matches(field, value) for field in fields]
    return options[0] if len(options) == 1 else {"bool": {"should": options}}


def names_in(by: Any) -> list[str]:
    """Return the fields to count by, from a list or from text with commas."""
    given = by if isinstance(by, list) else text(by).split(",")
    names = list(dict.fromkeys(filter(None, (text(one).strip(" []\"'") for one in given))))
    if not 0 < len(names) <= MAX_COUNTED_FIELDS:
        raise ValueError(f"give 1 to {MAX_COUNTED_FIELDS} fields, as in agent,rule_id")
    return names


def counted_field(by: Any) -> str | None:
    """Return the one field to count by, or `None` if the count needs `counting_script`."""
    fields = [field for name in names_in(by) for field in _counted(name)]
    return fields[0] if len(fields) == 1 else None


def counting_script(by: Any) -> dict[str, Any] | None:
    """Return the script of a `terms` aggregation over several fields, or `None` if there is only one."""
    if counted_field(by):
        return None
    names = [{"fields": _counted(name), "is_address": name in _ADDRESSES} for name in names_in(by)]
    return {"source": _COMBINATIONS, "params": {"names": names, "several": SEVERAL}}


def uncounted(by: Any) -> dict[str, Any]:
    """Return a query for the records that lack a field to count by."""
    lacks = [{"bool": {"must_not": [*map(_exists, _counted(name))]}} for name in names_in(by)]
    return lacks[0] if len(lacks) == 1 else {"bool": {"should": lacks}}


def _counted(name: str) -> tuple[str, ...]:
    return COUNTED_FIELDS_OF.get(name, (name,))


def _exists(field: str) -> dict[str, Any]:
    return {"exists": {"field": field}}
