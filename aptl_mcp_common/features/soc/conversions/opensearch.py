"""Writes an analyst's filters in OpenSearch's query language."""

import re
from collections.abc import Callable, Iterator
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from aptl_mcp_common.config.conversions import text

Clause = dict[str, Any]

MAX_VALUES = 500
"""The most values in one filter. Each is a clause, and OpenSearch allows 1,024 in a search."""

_IPV4_NETWORK = re.compile(r"[0-9]+(\.[0-9]+){3}/[0-9]+")  # also one that is mistyped, which is refused
_EXAMPLE = '{"rule.groups": "sshd", "rule.id": [5501, 5502]}'
_WITH_PORT = re.compile(r"(?:(?P<v4>[0-9.]+)|\[(?P<v6>[^\]]+)\]):(?P<port>[0-9]{1,5})")
_HOST_NAME = re.compile(r"(?=.*[A-Za-z])[\w.$-]{1,253}")
_ANY_GROUP = "[0-9a-fA-F]{1,4}"
_GROUPS = 8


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


def address_query(value: Any) -> str:
    """Return the text of a `query_string` that matches the address, or any address in the network.

    It is made of Lucene regular expressions. Wazuh stores addresses as text, so OpenSearch's own CIDR search
    does not work on them. Some decoders leave the port on an address, and each program spells IPv6
    in its own way.
    """
    network, given_port = _parse_address(value)
    port = given_port or "[0-9]+"
    if isinstance(network, str):
        return f'"{network}"'
    if isinstance(network, IPv4Network):
        return f"/(::[fF]{{4}}:)?{_ipv4(network)}(:{port})?/"
    return " OR ".join(rf"/\[?{one}(%[^\]]+)?(\](:{port})?)?/" for one in _ipv6_spellings(network))


def plain_address(value: Any) -> str:
    """Return an address or a network as a field of the type `ip` takes it, which holds no port."""
    network, _ = _parse_address(value)
    return str(
        network.network_address if not isinstance(network, str) and network.num_addresses == 1 else network
    )


def _parse_address(value: Any) -> tuple[IPv4Network | IPv6Network | str, str | None]:
    """Return the network, or a host name, which some logs have where the address belongs, and any port."""
    given, port = text(value).strip(), None
    if with_port := _WITH_PORT.fullmatch(given):
        given, port = with_port["v4"] or with_port["v6"], with_port["port"]
    elif _HOST_NAME.fullmatch(given):
        return given, None
    try:
        return ip_network(given, strict=False), port
    except ValueError:
        raise ValueError("give one IP address or one network, such as 192.0.2.7 or 192.0.2.0/24") from None


def is_address(given: str) -> bool:
    """Tell whether the text is an IP address or a CIDR network."""
    try:
        ip_network(given.strip(), strict=False)
    except ValueError:
        return False
    return True


def _ipv4(network: IPv4Network) -> str:
    octets = zip(network.network_address.packed, network.broadcast_address.packed, strict=True)
    return r"\.".join(str(low) if low == high else f"<{low}-{high}>" for low, high in octets)


def _ipv6_spellings(network: IPv6Network) -> Iterator[str]:
    """Yield an expression for each place where `::` may stand. One for all would exceed Lucene's limit."""
    lowest, highest = network.network_address.exploded, network.broadcast_address.exploded
    fixed = max(1, -(-network.prefixlen // 16))  # the groups after these may hold anything
    bounds = list(zip(lowest.split(":"), highest.split(":"), strict=True))[:fixed]
    groups = [_group(low, high) for low, high in bounds]
    free = _GROUPS - fixed
    yield ":".join(groups) + (":[0-9a-fA-F:.]+" if free else "")
    for start in range(fixed):
        before = ":".join(groups[:start])
        for end in range(start + 1, fixed + 1):
            if bounds[end - 1][0] != "0000":
                break
            if end < fixed:
                yield f"{before}::{':'.join(groups[end:] + [_ANY_GROUP] * free)}"
            else:
                yield f"{before}::" + (f"({_ANY_GROUP}(:{_ANY_GROUP}){{0,{free - 1}}})?" if free else "")


def _group(low: str, high: str) -> str:
    """Return an expression for four hex digits between these bounds, with or without leading zeros."""
    digits = [_digit(int(first, 16), int(last, 16)) for first, last in zip(low, high, strict=True)]
    expression = digits[0]
    for place, digit in enumerate(digits[1:], 1):
        expression = f"({expression})?{digit}" if low[:place] == "0" * place else expression + digit
    return expression


def _digit(low: int, high: int) -> str:
    spellings = dict.fromkeys(f"{digit:{case}}" for digit in range(low, high + 1) for case in "xX")
    return f"[{''.join(spellings)}]"
