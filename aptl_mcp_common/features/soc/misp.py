"""Handlers for MISP's queries, where one request would find too little or too much."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aptl_mcp_common.api.client import HandledCall
from aptl_mcp_common.api.replies import with_warning
from aptl_mcp_common.concurrency.workers import run_in_thread, with_pauses
from aptl_mcp_common.config.expressions import Evaluator
from aptl_mcp_common.errors import ToolError, suggestion
from aptl_mcp_common.tool import Reply

from .conversions.misp import (
    Wanted,
    any_of,
    columns_of,
    fits,
    host_as_stored,
    is_pattern,
    like,
    refanged,
    with_bar_before_port,
)

LOOKUP_PAGE_SIZE = 500
MAX_LOOKUP_PAGES = 20
MAX_EMPTY_PAGES = 10

_ATTRIBUTES = "response.Attribute[*].[id, event_id, type, value]"
_REWRITTEN_FOLDER = re.compile(
    r"\\(?:Temp|Users|Windows|AppData|Application Data|Program ?(?:Files|Data)|"
    r"Documents and Settings|Registry)\b",
    re.IGNORECASE,
)
_PATH_ADVICE = (
    "MISP rewrites Windows paths as they are added, as C:\\Windows\\ to %WINDIR%\\, so a pattern for a "
    "folder may miss some. Also search for the whole path, or for its last part, as in %\\name.exe."
)


class _Attribute(NamedTuple):
    id: str
    event_id: str
    type: str
    value: str


async def search_iocs(call: HandledCall) -> Reply:
    """Search attributes, and drop those that MISP's looser filter let through."""
    reply, wanted = await call.send(), _wanted(call)
    if wanted:
        reply = _only_wanted(reply, wanted)
        for _ in range(MAX_EMPTY_PAGES):
            if reply["data"] or "next_cursor" not in reply:
                break
            reply = _only_wanted(await call.send(cursor=reply["next_cursor"]), wanted)
    if reply["data"] == [] and "next_cursor" in reply:
        reply = with_warning(reply, "Nothing on this page matches. Go on with next_cursor.")
    elif reply["data"] == [] and "cursor" not in call.arguments:
        await _require_known_filters(call)
    return _with_path_advice(call, reply)


async def correlate_observable(call: HandledCall) -> Reply:
    """Search attributes, and warn where MISP has not correlated all the events that share their values."""
    reply = await search_iocs(call)
    rows = reply["data"]
    if call.is_raw or not rows:
        return reply
    values = [_correlating_values(row["type"], row["value"]) for row in rows]
    holders, _ = await _attributes(call, {"value": any_of(one for own in values for one in own)}, pages=2)
    events_of = defaultdict(set)
    for holder in holders:
        for value in _correlating_values(holder.type, holder.value):
            events_of[value].add(holder.event_id)
    short_of: dict[str, None] = {}
    for row, own in zip(rows, values, strict=True):
        listed = {row["event_id"], *(one["event_id"] for one in row.get("related", ()))}
        if missed := [value for value in own if events_of[value] - listed]:
            short_of |= dict.fromkeys(missed)
            if not row.get("related"):
                row.pop("related", None)
    if not short_of:
        return reply
    counts = ", ".join(f"{one[:80]} is in at least {len(events_of[one])} events" for one in [*short_of][:3])
    return with_warning(
        reply,
        f"related is incomplete: {counts}. MISP stops correlating a value past its limit, which is 20 by "
        "default, and correlation may be off for a value, a type or an event. search_iocs lists them all.",
    )


async def get_events(call: HandledCall) -> Reply:
    """Search events. MISP's search minds a title's case and sees half a composite, so those go by id."""
    info, wanted = call.arguments.get("info", "").strip(), _wanted(call)
    raw_keys = body if isinstance(body := call.arguments.get("body"), dict) else {}
    found = []
    if info and "eventid" not in raw_keys:
        found.append(await _events_titled(call, info))
    if wanted and not wanted.is_plain and "eventid" not in raw_keys:
        holders, is_whole = await _holders(call, wanted)
        found.append(({one.event_id for one in holders}, is_whole))
    if not found:
        return _with_path_advice(call, await call.send())
    ids = sorted(set.intersection(*(ids for ids, _ in found)))
    # An empty list would be no filter at all.
    reply = await call.send(body={"eventid": {"OR": ids or ["-1"]}, **({"eventinfo": None} if info else {})})
    if all(is_whole for _, is_whole in found):
        return _with_path_advice(call, reply)
    limit = LOOKUP_PAGE_SIZE * MAX_LOOKUP_PAGES
    return with_warning(reply, f"Only the newest {limit:,} matches were searched. Narrow info or value.")


async def add_sighting(call: HandledCall) -> Reply:
    """Sight every attribute with a value. MISP finds none for a composite, and reports only its last one."""
    wanted = _wanted(call, is_literal=True)
    if not wanted:
        raise ToolError("Invalid arguments. value is required.")
    holders, is_whole = await _holders(call, wanted)
    if not is_whole:
        raise ToolError("Too many indicators have this value, so no sighting was added.")
    if not holders:
        raise ToolError("No indicator has this value, so no sighting was added. add_indicator adds one.")
    reply = await call.send(body={"values": None, "id": "|".join(one.id for one in holders)})
    last = reply["data"][0]
    rows = [
        last
        if one.id == last.get("attribute_id")
        else {"event_id": one.event_id, "attribute_id": one.id, "time": last.get("time")}
        for one in holders
    ]
    return {**{key: reply[key] for key in reply if key != "data"}, "total": len(rows), "data": rows}


async def check_warninglists(call: HandledCall) -> Reply:
    """Check each value and the hosts within it, since MISP compares only the text that it is given."""
    forms_of = {value: list(dict.fromkeys(_listed_forms(value))) for value in call.arguments["values"]}
    if not all(forms_of.values()):
        raise ToolError("Invalid arguments. values: give values that are not blank.")
    reply = await call.send(values=list(dict.fromkeys(one for forms in forms_of.values() for one in forms)))
    lists_of = {hit["value"]: hit["lists"] for hit in reply["data"]}
    hits = [
        {"value": value, "lists": names}
        for value, forms in forms_of.items()
        if (names := list(dict.fromkeys(name for form in forms for name in lists_of.get(form, ()))))
    ]
    reply = {**reply, "data": hits}
    if hits or await _picked(call, "GET", "/warninglists", None, "Warninglists[?Warninglist.enabled]"):
        return reply
    return with_warning(reply, "No warning list is enabled, so nothing was checked. Tell the operator.")


def _wanted(call: HandledCall, *, is_literal: bool = False) -> Wanted | None:
    try:
        return Wanted(value, is_literal=is_literal) if (value := call.arguments.get("value")) else None
    except ValueError as error:
        raise ToolError(f"Invalid arguments. value: {error}.") from None


def _only_wanted(reply: Reply, wanted: Wanted) -> Reply:
    def kept(rows: list[Any]) -> list[Any]:
        return [row for row in rows if wanted.matches(row.get("type", ""), row.get("value", ""))]

    match reply["data"]:
        case [_] if "truncated" in reply:  # its value may be what was cut
            return reply
        case list(rows):
            return {**reply, "data": kept(rows)}
        case {"response": {"Attribute": list(rows)}}:
            return {**reply, "data": {"response": {"Attribute": kept(rows)}}}
    return reply


def _with_path_advice(call: HandledCall, reply: Reply) -> Reply:
    """Say why a pattern for a folder may miss. A whole path is also searched for as MISP stores it."""
    value = call.arguments.get("value", "").strip()
    may_miss = is_pattern(value) and _REWRITTEN_FOLDER.search(value)
    return with_warning(reply, _PATH_ADVICE) if may_miss else reply


async def _require_known_filters(call: HandledCall) -> None:
    """Refuse an event, a type or a category that MISP does not have, for which it finds nothing."""
    if event := call.arguments.get("event_id"):
        body = {"eventid": str(event), "limit": 1, "page": 1}
        if not await _picked(call, "POST", "/events/index", body, "[*].id"):
            raise ToolError(f"MISP has no event {event} that this key may see. get_events lists them.")
    for argument, key in ("type", "types"), ("category", "categories"):
        if given := call.arguments.get(argument):
            known = await _picked(call, "GET", "/attributes/describeTypes", None, f"result.{key}")
            for one in re.split(r"&&|\|\|", given):
                if not any(fits(one.strip().removeprefix("!"), name) for name in known):
                    hint = call.redact(suggestion(one, known))
                    raise ToolError(f"Invalid arguments. {argument}: MISP has no {one[:100]}.{hint}")


def _correlating_values(kind: str, value: str) -> list[str]:
    return [one.casefold() for one in columns_of(kind, value)[: 1 if kind.endswith("|port") else 2]]


def _listed_forms(value: str) -> Iterator[str]:
    """Yield a value, and each host within it as a warning list would hold it."""
    plain = refanged(value.strip()[:2000])
    hosts = [one for one in with_bar_before_port(plain).split("|", 1) if not one.isdecimal()]
    with suppress(ValueError):
        hosts.append(urlsplit(plain).hostname or "")
    for form in value, plain, *hosts, *(host_as_stored(one).lower() for one in hosts):
        if form.strip():
            yield form.strip()


async def _holders(call: HandledCall, wanted: Wanted) -> tuple[list[_Attribute], bool]:
    """Return the wanted attributes, and whether those are all."""
    by_halves = {"value": wanted.filter(half=1), "value1": wanted.filter(half=0)}
    filters = by_halves if wanted.is_composite else {"value": wanted.filter(half=0)}
    found, is_whole = await _attributes(call, filters, pages=MAX_LOOKUP_PAGES)
    kept = (one for one in with_pauses(found) if wanted.matches(one.type, one.value))
    return await run_in_thread(list, kept), is_whole


async def _attributes(
    call: HandledCall, filters: dict[str, Any], pages: int
) -> tuple[list[_Attribute], bool]:
    body = {"returnFormat": "json", "order": "Attribute.id desc", **filters}
    rows, is_whole = await _look_up(call, "/attributes/restSearch", body, _ATTRIBUTES, pages)
    return [_Attribute(*map(str, row)) for row in rows], is_whole


async def _events_titled(call: HandledCall, info: str) -> tuple[set[str], bool]:
    """Return the ids of the events with this title, in upper or lower case, and whether those are all."""
    # The index splits at `|` and reads a leading `!` as "not". It also matches any part of a title.
    body = {"eventinfo": f"%{like(info).replace('|', '_')}", "sort": "id", "direction": "desc"}
    rows, is_whole = await _look_up(call, "/events/index", body, "[*].[id, info]", MAX_LOOKUP_PAGES)
    titles = {str(number): str(title).strip() for number, title in rows}
    if is_pattern(info):
        return {number for number, title in titles.items() if fits(info, title)}, is_whole
    return {number for number, title in titles.items() if title.casefold() == info.casefold()}, is_whole


async def _look_up(
    call: HandledCall, path: str, body: dict[str, Any], picks: str, pages: int
) -> tuple[list[Any], bool]:
    """Return the rows of a search's first pages, and whether those are all."""
    rows = []
    for page in range(1, pages + 1):
        more = await _picked(call, "POST", path, body | {"limit": LOOKUP_PAGE_SIZE, "page": page}, picks)
        rows += more
        if len(more) < LOOKUP_PAGE_SIZE:
            return rows, True
    return rows, False


async def _picked(call: HandledCall, method: str, path: str, body: Any, picks: str) -> list[Any]:
    found = Evaluator(await call.read(method, path, body=body), {}, {}).value_of(picks)
    if not isinstance(found, list):
        raise ToolError(
            f"MISP's response to {path} lacks the expected result. This does not mean that nothing matched. "
            "Try again; if this lasts, the operator should check the service and its URL in the config."
        )
    return found
