"""Handlers for the searches of Wazuh's indexer, which takes a misspelt field for one that matches nothing."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from aptl_mcp_common.api.client import HandledCall
from aptl_mcp_common.api.replies import with_warning
from aptl_mcp_common.config.expressions import Evaluator
from aptl_mcp_common.errors import ToolError, suggestion
from aptl_mcp_common.tool import Reply

from .conversions.wazuh import names_in
from .faults import WITH_CLOSED, closed_index_in, closed_index_warning, gaps_in_search
from .versions import WAZUH_4, Version
from .vocabulary import WazuhVocabulary, version_in

_FILTERS = ("where", "exclude")
_MATCHES = "not_null(total, data.total, data.flows, data.hits.total.value)"
_MAX_FIELDS_COMPARED = 2000
_MAX_FIELDS_NAMED = 4


async def with_fields_checked(call: HandledCall) -> Reply:
    """Search, and then refuse a field that no record has, or the wrong version of Wazuh.

    That costs a request only if there is a doubt.
    """
    version = version_in(call.vocabulary)
    _refuse_rules_in_archives(call, version)
    reply = await call.send()
    has_matches = bool(Evaluator(reply, {}, {}).value_of(_MATCHES))
    if call.vocabulary and not (has_matches or "cursor" in call.arguments):
        await WazuhVocabulary(version).require_fit(lambda path, body: call.read("POST", path, body=body))
    doubtful = _doubtful_fields(call, reply, version, has_matches=has_matches)
    if not doubtful or reply.get("partial") or "cursor" in call.arguments:
        return reply
    search = urlsplit(call.query.url).path
    counts = await _count_records(call, search, {name for _, name in doubtful})
    unused, known = [], None
    for argument, name in doubtful if counts else ():
        is_absent = not counts[name] or "*" in name
        # A group of fields can be shown, or be absent, but has no value to compare or to count by.
        needs_value = argument == "by" or (
            argument in _FILTERS and call.arguments[argument][name] is not None
        )
        is_group = needs_value and counts[f"{name}.*"]
        # Wazuh 5 has some of Wazuh 4's names too, such as rule.id, but for other things.
        if (successor := _successor(name, version)) and (is_absent or not has_matches):
            raise ToolError(f"Invalid arguments. {argument}: {successor}")
        if not (is_absent or is_group):
            continue
        known = await _mapped_fields(call, search) if known is None else known
        if argument in _FILTERS and name in known:  # spelt right, so the result is true
            unused.append(name)
        else:
            raise ToolError(call.redact(_mistake(argument, name, known, version, is_absent=is_absent)))
    return with_warning(reply, f"No record has these fields: {', '.join(unused)[:500]}.") if unused else reply


async def with_shards_checked(call: HandledCall) -> Reply:
    """List fields, and warn of closed indices and missing shards, which OpenSearch silently leaves out."""
    reply = await call.send()
    params, body = {"index": call.arguments["index"], **WITH_CLOSED}, {"size": 0, "track_total_hits": False}
    try:
        gaps = " ".join(gaps_in_search(await call.read("POST", "/{index}/_search", params=params, body=body)))
    except ToolError as error:
        if not (closed := closed_index_in(error)):
            raise
        gaps = closed_index_warning(closed)
    return with_warning(reply, call.redact(f"{gaps.rstrip('.:')}.")) if gaps else reply


def _refuse_rules_in_archives(call: HandledCall, version: Version) -> None:
    if not version.only_of_alerts or version.indices["archives"] not in call.query.url:
        return
    given = [name for name, value in call.arguments.items() if value != ""]
    given += [name for argument in _FILTERS for name in call.arguments.get(argument, ())]
    if refused := sorted(version.only_of_alerts.intersection(given)):
        raise ToolError(
            f"Invalid arguments. On Wazuh {version.number}, only an alert has a rule, so this search cannot "
            f"filter by {', '.join(refused)}. Search the alerts for that."
        )


def _doubtful_fields(
    call: HandledCall, reply: Reply, version: Version, *, has_matches: bool
) -> list[tuple[str, str]]:
    """Return the argument and the name of each field whose existence the reply does not show."""
    arguments, data = call.arguments, reply.get("data")
    if arguments.keys().isdisjoint([*_FILTERS, "fields", "by"]):
        return []
    result = Evaluator(reply, {}, {})
    doubtful = [("exclude", name) for name in arguments.get("exclude", {})]
    doubtful += [
        ("where", name)
        for name, value in arguments.get("where", {}).items()
        if not has_matches or None in (value if isinstance(value, list) else [value])
    ]
    if isinstance(data, list):
        doubtful += [("fields", name) for name in set(arguments.get("fields", ())).difference(*data)]
    if arguments.get("by") and not result.value_of("data.counts || data.top"):
        doubtful += [("by", name) for name in names_in(arguments["by"]) if name not in version.counted]
    sure = {*version.fields, *version.lacks, *version.fields["log"]}
    return [(argument, name) for argument, name in doubtful if name not in sure]


def _successor(name: str, version: Version) -> str | None:
    """If this is a field of Wazuh 4 that a later version has elsewhere, say where."""
    short = next((short for short, fields in WAZUH_4.fields.items() if name in fields), "")
    if version is WAZUH_4 or name in version.fields.get(short, (name,)):
        return None
    return f"{name} is Wazuh 4's name. On Wazuh {version.number}, give {short} or {version.fields[short][0]}."


async def _count_records(call: HandledCall, search: str, names: Collection[str]) -> dict[str, int]:
    """Count the records with each field, and with fields below it. Return nothing if that proves nothing."""
    fields = [field for name in names for field in (name, f"{name}.*")]
    filters = {field: {"exists": {"field": field or "?"}} for field in fields}
    body = {"size": 0, "track_total_hits": 1, "aggs": {"fields": {"filters": {"filters": filters}}}}
    found = await call.read("POST", search, body=body)
    result = Evaluator(found, {}, {})
    if any(gaps_in_search(found)) or not result.value_of("hits.total.value"):
        return {}
    counts = dict(result.value_of("items(aggregations.fields.buckets)[*].[[0], [1].doc_count]"))
    return {field: counts.get(field, 0) for field in fields}


async def _mapped_fields(call: HandledCall, search: str) -> list[str]:
    """Return the indices' fields that hold values, or none if this account may not list them."""
    with suppress(ToolError):
        path = search.removesuffix("_search") + "_field_caps"
        found: Any = await call.read("GET", path, params={"fields": "*"})
        return list(Evaluator(found, {}, {}).value_of("items(fields)[?!([1].object || [1].nested)] | [*][0]"))
    return []


def _mistake(argument: str, name: str, known: list[str], version: Version, *, is_absent: bool) -> str:
    start = f"Invalid arguments. {argument}:"
    if not is_absent:
        below = sorted((one for one in known if one.startswith(f"{name}.")), key=len)[:_MAX_FIELDS_NAMED]
        such_as = f", such as {' or '.join(below)}" if below else ""
        return f"{start} {name[:100]} is a group of fields. Give one of them{such_as}."
    others = [one for one in known if one != name]
    parts_of_it = [one for one in others if name.startswith(f"{one}.")]  # as with a .keyword suffix
    longer = sorted((one for one in others if one.lower().endswith(f".{name.lower()}")), key=len)
    if nearest := (parts_of_it or longer)[:_MAX_FIELDS_NAMED]:
        hint = f" Did you mean {' or '.join(nearest)}?"
    else:
        hint = suggestion(name, [*version.fields, *sorted(others, key=len)[:_MAX_FIELDS_COMPARED]])
    hint = hint or " Give a column of a row, or a dotted name from a full record."
    return f"{start} no record has the field {name[:100]}.{hint}"
