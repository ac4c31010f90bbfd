"""Holds a call until a person has approved it."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import anyio.from_thread
import anyio.lowlevel

from ..concurrency.workers import run_in_thread
from ..config.containers import Container
from ..config.models import Config
from ..errors import ToolError
from ..files.watching import FileWatch
from ..record.calls import RecordedCall
from ..record.excerpts import bounded_argument_fields
from ..record.recorder import Recorder
from ..tool import Progress
from .approvals import POLL_SECONDS, ApprovalRequest, Approvals, sweep_in_background
from .callers import Caller
from .catalog import Entry

_PROGRESS_SECONDS = 5
# A call that is allowed at the last moment still gets this long to produce its result.
_LEAST_SECONDS_LEFT = 5


async def wait_for_approval(
    entry: Entry,
    arguments: Mapping[str, Any],
    caller: Caller,
    call: RecordedCall,
    recorder: Recorder,
    progress: Progress,
    check_rights: Callable[[], object],
) -> float:
    """Wait until the call is allowed, and spend its grant. Return the seconds that are left of `max_wait`.

    Raises:
        ToolError: The request was denied, has expired or is still pending after `max_wait`, or
            `check_rights` raised it during the wait.
    """
    approvals, target = Approvals(), entry.target(arguments, caller.name)
    # The token and the values are included, so that a grant never passes to a successor or another machine.
    bound_to = [caller.identity, entry.name, target, arguments]
    path = await run_in_thread(approvals.path_of, caller.name, bound_to)
    redacted = (await bounded_argument_fields(call.arguments))["arguments"]
    ask = partial(
        approvals.ask,
        path,
        anyio.from_thread.check_cancelled,
        caller=caller.name,
        tool=entry.name,
        target=target,
        arguments=arguments,
        call_id=call.call_id,
    )
    watch, request = FileWatch(path), None
    next_progress = time.monotonic()
    deadline = next_progress + _max_wait(entry.config, arguments)
    with approvals.waiting_for(path, call.call_id):
        while True:
            caller.refresh_rights()
            await anyio.lowlevel.checkpoint_if_cancelled()
            check_rights()
            if watch.changed() or request is None or time.time() >= request.expires_at:
                earlier, request = request, await run_in_thread(ask)
                sweep_in_background()
                if request.state != "pending":
                    break
                if request.call_id == call.call_id and not (earlier and earlier.id == request.id):
                    asked = {**request.summary(), "arguments": redacted}
                    recorder.event("approval.request", caller.name, asked, essential=True)
            if time.monotonic() >= deadline:
                break
            if time.monotonic() >= next_progress:
                next_progress += _PROGRESS_SECONDS
                await progress(f"Waiting for a person to approve request {request.id}.")
            await asyncio.sleep(POLL_SECONDS)

    if request.state != "allowed":
        raise ToolError(_refusal(request), approval=request.state, approval_id=request.id)
    check_rights()
    if entry.target(arguments, caller.name) != target:
        raise ToolError("The call's target changed while it waited for approval. Send it again.")
    used = {**request.summary(), "call_id": call.call_id, "allowed_by": request.decided_by}
    recorder.event("approval.use", caller.name, used)
    return max(deadline - time.monotonic(), _LEAST_SECONDS_LEFT)


def _refusal(request: ApprovalRequest) -> str:
    if request.state == "pending":
        return (
            f"The call has not run: request {request.id} is pending a person's approval. "
            "Send exactly the same call again to go on waiting."
        )
    if request.state == "expired":
        return f"The call has not run: request {request.id} expired, so it is denied."
    reason = f" Reason: {request.reason}" if request.reason else ""
    return f"The call has not run: {request.decided_by} denied request {request.id}.{reason}"


def _max_wait(config: Config | None, arguments: Mapping[str, Any]) -> float:
    """Return how many seconds a call may be held: its container's `max_wait`, or else that key's default."""
    containers = config.served_containers if config else {}
    usable = {name: one.max_wait for name, one in containers.items() if not one.unset}
    named = [wait for name, wait in usable.items() if name == arguments.get("container")]
    default: int = Container.model_fields["max_wait"].default
    return min(named or usable.values(), default=default) / 1000
