"""The Approvals page, which shows exactly what each waiting call would run."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from aptl_mcp_common.payloads.sizes import is_within

from ..rendering import as_text, reveal
from ..state import Visit
from ..work import in_worker

MAX_LISTED = 30
_MAX_LISTED_CHARACTERS = 4000


async def load(visit: Visit) -> dict[str, Any]:
    """List the waiting calls. A long one is never cut short: it can be allowed only on a page of its own."""
    waiting = await visit.waiting_approvals()
    chosen = visit.values.get("id")
    requests = [one for one in waiting if chosen in (None, one.id)][:MAX_LISTED]
    arguments = {one.id: visit.memory.get(one.id) for one in requests}
    for request in requests:
        if arguments[request.id] is not None:
            continue
        if is_within(request.arguments, values=100, characters=_MAX_LISTED_CHARACTERS):
            arguments[request.id] = _revealed(request.arguments)
        elif chosen:
            arguments[request.id] = await in_worker("pages", _revealed, request.arguments)
    visit.memory = arguments
    left_out = len(waiting) - len(requests)
    return {
        "requests": requests,
        "arguments": arguments,
        "left_out": left_out,
        "version": [*arguments, left_out],
    }


async def allow(visit: Visit) -> str:
    control, reason = visit.control, visit.values.get("reason")
    request = await control.allow(visit.required("id"), by=visit.name, reason=reason)
    return f"Allowed {request.tool} for {request.caller}, once."


async def deny(visit: Visit) -> str:
    control, reason = visit.control, visit.values.get("reason")
    request = await control.deny(visit.required("id"), by=visit.name, reason=reason)
    return f"Denied {request.tool} for {request.caller}."


def _revealed(arguments: Mapping[str, Any]) -> list[tuple[Markup, Markup]]:
    return [
        (reveal(name, exact=True), reveal(as_text(value), exact=True)) for name, value in arguments.items()
    ]
