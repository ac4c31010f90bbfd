"""Writes an analyst's filters in OpenSearch's query language."""

import re
from collections.abc import Callable
from typing import Any

from aptl_mcp_common.config.conversions import text

from .addresses import address_query, is_address

Clause = dict[str, Any]

MAX_VALUES = 500
"""The most values in one filter. Each is a clause, and OpenSearch allows 1,024 in a search."""

_IPV4_NETWORK = re.compile(r"[0-9]+(\.[0-9]+){3}/[0-9]+")  # also one that is mistyped, which is refused
_EXAMPLE = '{"rule.groups": "sshd", "rule.id": [5501, 5502]}'


def matches(field: str, value: Any) -> Clause:
    """Return a clause for one value. A CIDR network matches its addresses, and null an absent field."""
    if value is None:
        return {"bool": {"must_not": {"exists": {"field": field}}}}
    whole = text(int(value) if isinstance(value, float) and value.is_integer() else value)
    # On a keyword, a number or a date this is equality. Unlike `term`, it also works on analysed text.
    equals = {"match_phrase": {field: whole}}
    if not (_IPV4_NETWORK.fullmatch(whole) or ("/" in whole and is_address(whole))):
        return equals
    # A field of the type `ip` takes the network as it is, and `lenient` lets it ignore the expression.
    within = {"query_string": {"query": address_query(whole), "fields": [field], "lenient": True}}
    return {"bool": {"should": [equals, within]}}


def clauses(wanted: Any, clause_for: Callable[[str, Any], Clause] = matches) -> list[Clause] | None:
    """Return a clause for each field, which matches any of that field's values."""
    if not isinstance(wanted, dict):
        raise ValueError(f"give an object, such as {_EXAMPLE}")
    lists = {field: one if isinstance(one, list) else [one] for field, one in wanted.items()}
    if sum(map(len, lists.values())) > MAX_VALUES:
        raise ValueError(f"give at most {MAX_VALUES} values in one call")
    for field, values in lists.items():
        if not (field.strip() and values) or any(isinstance(one, dict | list) for one in values):
            raise ValueError(f"give each field one value or a list of values, as in {_EXAMPLE}")
    return [
        {"bool": {"should": [clause_for(field, one) for one in values]}} for field, values in lists.items()
    ] or None


def field_counts(wanted: Any) -> dict[str, Any] | None:
    """Return an aggregation that counts all records with each field, so that a misspelt name shows."""
    if not isinstance(wanted, dict) or not wanted:
        return None
    exists = {field: {"exists": {"field": field}} for field in wanted}
    return {"global": {}, "aggs": {"fields": {"filters": {"filters": exists}}}}


def direction(order: Any) -> str:
    return "asc" if order == "oldest" else "desc"
