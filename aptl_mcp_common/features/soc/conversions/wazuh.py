"""Turns the short names that the tools' filters and rows use into the fields of Wazuh's records."""

from dataclasses import dataclass
from typing import Any

from aptl_mcp_common.config.conversions import text

from ..versions import LEVELS, WAZUH_4, WAZUH_5, Version
from . import opensearch
from .opensearch import Clause, address_query, is_address, plain_address

MAX_COUNTED_FIELDS = 3
SEVERAL = "\x1f"
"""Starts the key of a bucket that stands for several fields. Their values follow as a JSON list."""

ADDRESSES = ("src_ip", "dest_ip", "address")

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
# Wazuh 5 stores the log line but does not index it, so each line has to be read.
_IN_LINE = """
def line = params._source.event?.original;
if (!(line instanceof String)) return 0;
line = line.toLowerCase();
String wanted = params.text.toLowerCase();
if (params.phrase) return line.contains(wanted) ? 1 : 0;
for (word in wanted.splitOnToken(' ')) if (!line.contains(word)) return 0;
return 1;
"""
_HAS_LINE = "params._source.event?.original == null ? 0 : 1"


@dataclass(frozen=True)
class Names:
    """The conversions of the short names of one version."""

    version: Version

    def clauses(self, wanted: Any) -> list[Clause] | None:
        """Return a clause for each field or short name, which matches any of its values."""
        return opensearch.clauses(wanted, self._matches)

    def counted_field(self, by: Any) -> str | None:
        """Return the one field to count by, or `None` if the count needs `counting_script`."""
        fields = [field for name in names_in(by) for field in self._counted(name)]
        return fields[0] if len(fields) == 1 else None

    def counting_script(self, by: Any) -> dict[str, Any] | None:
        """Return the script of a `terms` aggregation over several fields, or `None` if there is only one."""
        if self.counted_field(by):
            return None
        names = [{"fields": self._counted(name), "is_address": name in ADDRESSES} for name in names_in(by)]
        return {"source": _COMBINATIONS, "params": {"names": names, "several": SEVERAL}}

    def uncounted(self, by: Any) -> Clause:
        """Return a query for the records that lack a field to count by."""
        lacks = [self._matches_none(self._counted(name)) for name in names_in(by)]
        return lacks[0] if len(lacks) == 1 else {"bool": {"should": lacks}}

    def _matches(self, name: str, value: Any) -> Clause:
        fields = self.version.fields.get(name, (name,))
        if value is None:
            return self._matches_none(fields)
        if name in ADDRESSES and is_address(text(value)):
            return {"query_string": {"query": address_query(value), "fields": list(fields)}}
        options = [opensearch.matches(field, value) for field in fields]
        return options[0] if len(options) == 1 else {"bool": {"should": options}}

    def _matches_none(self, fields: tuple[str, ...]) -> Clause:
        return {"bool": {"must_not": [{"exists": {"field": field}} for field in fields]}}

    def _counted(self, name: str) -> tuple[str, ...]:
        return self.version.counted.get(name, (name,))


class _NamesOf5(Names):
    """Wazuh 5 gives addresses and ports their own types, and has no field for some of Wazuh 4's names."""

    def _matches(self, name: str, value: Any) -> Clause:
        fields = self._existing(name, self.version.fields.get(name, (name,)))
        if fields == self.version.fields["log"]:
            if value is None:
                return {"bool": {"must_not": _scored({"source": _HAS_LINE})}}
            return in_line(text(value), phrase=True)
        if value is None:
            return self._matches_none(fields)
        if fields == self.version.fields["rule_id"]:
            value = rule_uuid(value)
        elif fields == self.version.fields["level"] and value not in LEVELS:
            raise ValueError(f"on Wazuh 5, {name} is one of {', '.join(LEVELS)}")
        elif name in (*ADDRESSES, "agent") and is_address(text(value)):
            value = plain_address(value)
        if len(fields) == 1:
            return opensearch.matches(fields[0], value)
        return {"multi_match": {"query": text(value), "fields": list(fields), "lenient": name != "port"}}

    def _counted(self, name: str) -> tuple[str, ...]:
        fields = self._existing(name, super()._counted(name))
        if fields == self.version.fields["log"]:
            raise ValueError(f"Wazuh 5 cannot count by {name}, which it does not index. Try message")
        return fields

    def _existing(self, name: str, fields: tuple[str, ...]) -> tuple[str, ...]:
        if name in self.version.lacks:
            raise ValueError(f"Wazuh 5 has no field for {name}. {self.version.lacks[name]}")
        return fields


OF_4, OF_5 = Names(WAZUH_4), _NamesOf5(WAZUH_5)


def names_in(by: Any) -> list[str]:
    """Return the fields to count by, from a list or from text with commas."""
    given = by if isinstance(by, list) else text(by).split(",")
    names = list(dict.fromkeys(filter(None, (text(one).strip(" []\"'") for one in given))))
    if not 0 < len(names) <= MAX_COUNTED_FIELDS:
        raise ValueError(f"give 1 to {MAX_COUNTED_FIELDS} fields, as in agent,rule_id")
    return names


def levels_from(lowest: Any) -> list[str]:
    """Return Wazuh 5's levels from this one up. It is one of them, or a number of Wazuh 4."""
    given = text(lowest).strip().lower()
    if given.isdecimal() and len(given) <= 2:
        given = [word for word, first in LEVELS.items() if first <= int(given)][-1]
    if given not in LEVELS:
        raise ValueError(f"give one of {', '.join(LEVELS)}")
    return [word for word, first in LEVELS.items() if first >= LEVELS[given]]


def rule_uuid(rule: Any) -> str:
    """Return the id of a rule of Wazuh 5, and refuse a number, which no rule there has."""
    if text(rule).strip().isdecimal():
        raise ValueError("on Wazuh 5, a rule_id is a UUID, not a number. Take it from a row of query_alerts")
    return text(rule).strip()


def in_line(wanted: str, *, phrase: bool = False) -> Clause:
    """Return a clause for Wazuh 5's records whose log line has each of these words, or this phrase."""
    return _scored({"source": _IN_LINE, "params": {"text": wanted, "phrase": phrase}})


def _scored(script: dict[str, Any]) -> Clause:
    """Only a script that gives a score may read a record's source."""
    return {"script_score": {"query": {"match_all": {}}, "script": script, "min_score": 1}}
