"""The path of every call: authorise, validate, record the intent, run, bound the reply, record the end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Set
from contextlib import suppress
from typing import Any, NamedTuple

import anyio

from ..access.callers import Caller
from ..errors import AptlError, ToolError
from ..record.calls import Outcome, RecordedCall, short_name
from ..record.recorder import Recorder
from ..redaction.secrets import ALL_SECRETS, HIDDEN
from ..tool import CallContext, Reply
from ..util.logs import log_fault
from ..util.replies import DEFAULT_REPLY_LIMIT, render
from .catalog import Catalog, Entry
from .hooks import FinishedCall, Hook, HookRunner

Progress = Callable[[str], Awaitable[None]]


class Answer(NamedTuple):
    success: bool
    text: str
    structured: bool = False


class _Ending(NamedTuple):
    outcome: Outcome
    reply: Reply
    answer: Answer


class Dispatcher:
    """Answers calls to a catalog's tools, whichever transport brought them."""

    def __init__(self, catalog: Catalog, after_call: Hook | None = None, *, record: bool = True) -> None:
        self.catalog = catalog
        self.recorder = Recorder(keeps_files=record)
        self._hook = HookRunner(after_call) if after_call else None

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        caller: Caller,
        progress: Progress,
        traceparent: object = None,
    ) -> Answer:
        started = time.perf_counter()
        trace_id, span = self.recorder.begin(traceparent)
        entry = self.catalog.entries.get(name)
        call = _described(name, entry, arguments, caller, trace_id)
        ending = _CANCELLED
        try:
            ending = await self._attempt(name, arguments, caller, progress, call)
        finally:
            duration = time.perf_counter() - started
            call.conclude(ending.outcome, ending.reply, duration)
            answer = self._once_recorded(call, ending, entry)
            self.recorder.end(call, span)
            if call.later and call.outcome == "running":
                call.later.add_done_callback(lambda _: self._record_late_end(call, started))
            if self._hook:
                self._hook.notify(
                    FinishedCall(
                        tool=name,
                        caller=caller.name,
                        arguments=call.arguments if entry else arguments,
                        success=answer.success,
                        reply=answer.text,
                        duration=duration,
                    )
                )
        return answer

    def withdraw(self, caller: Caller, tools: Set[str]) -> None:
        """End the caller's calls to these tools, and release what their toolsets keep for it."""
        for scope, tool in caller.running.items():
            if tool in tools:
                scope.cancel()
        self.catalog.release(caller.name, tools)

    async def close(self) -> None:
        await asyncio.gather(self.catalog.close(), *([self._hook.close()] if self._hook else []))
        await self.recorder.close()  # last, as it notes the end of each command that was still running

    async def _attempt(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, progress: Progress, call: RecordedCall
    ) -> _Ending:
        limit = DEFAULT_REPLY_LIMIT
        if_it_fails: Outcome = "refused"
        try:
            entry = caller.authorise(name, self.catalog)
            limit = entry.config.server.max_reply_chars
            parsed = entry.arguments.parse(arguments)
            if not entry.tool.read_only:
                self._record_intent(call)
            # Nothing is awaited since the caller was authorised, so its rights and its counts still hold.
            if_it_fails = "failed"
            context = CallContext(
                caller=caller.name, reply_limit=limit, progress=progress, ends_later=call.ends_later
            )
            return await _run(entry, parsed, context, caller)
        except AptlError as error:
            details = error.details if isinstance(error, ToolError) else {}
            return _failure(if_it_fails, str(error), details, limit)
        except Exception as error:
            log_fault(f"{name} failed unexpectedly.", error)
            message = f"{name} failed unexpectedly: {type(error).__name__}: {error}"
            return _failure(if_it_fails, message, {}, limit)

    def _record_intent(self, call: RecordedCall) -> None:
        try:
            self.recorder.write(call)
        except ToolError as error:
            raise ToolError(f"The call was not run. {error}") from None

    def _record_late_end(self, call: RecordedCall, started: float) -> None:
        call.conclude("ok", {}, time.perf_counter() - started)
        with suppress(ToolError):  # the fault is logged, and there is no caller to tell
            self.recorder.write(call)

    def _once_recorded(self, call: RecordedCall, ending: _Ending, entry: Entry | None) -> Answer:
        try:
            self.recorder.write(call)
        except ToolError as error:
            # A change has its first line in the record, and its caller must learn that it happened.
            if entry and entry.tool.read_only and ending.outcome != "refused":
                return _failure("refused", f"The reply is withheld. {error}", {}, DEFAULT_REPLY_LIMIT).answer
        return ending.answer


async def _run(entry: Entry, arguments: Any, context: CallContext, caller: Caller) -> _Ending:
    with anyio.CancelScope() as scope:
        caller.running[scope] = entry.name
        try:
            reply = {"success": True, **await entry.tool.handler(arguments, context)}
        finally:
            del caller.running[scope]
        answer = Answer(bool(reply["success"]), render(reply, context.reply_limit), entry.tool.structured)
        return _Ending("ok" if answer.success else "failed", reply, answer)
    return _WITHDRAWN


def _described(
    name: str, entry: Entry | None, arguments: Mapping[str, Any], caller: Caller, trace_id: str
) -> RecordedCall:
    # Only a tool knows which of its arguments are secret, and this may be its name misspelt.
    nothing_shown = dict.fromkeys(arguments, HIDDEN)
    if not entry:
        return RecordedCall(
            caller=caller.name, trace_id=trace_id, tool=short_name(name), arguments=nothing_shown
        )
    try:
        shown = entry.tool.conceal(arguments) if entry.tool.conceal else arguments
    except Exception as error:
        log_fault(f"{name} failed to conceal its arguments.", error)
        shown = nothing_shown
    return RecordedCall(
        caller=caller.name,
        trace_id=trace_id,
        server=entry.config.server.name,
        tool=name,
        target=entry.target(arguments, caller.name),
        arguments=shown,
    )


def _failure(outcome: Outcome, message: str, details: Mapping[str, object], limit: int) -> _Ending:
    reply = {"success": False, "error": ALL_SECRETS.hide(message), **details}
    try:
        return _Ending(outcome, reply, Answer(False, render(reply, limit)))
    except (ValueError, TypeError, RecursionError) as error:
        return _failure(outcome, f"{message} Its details failed unexpectedly: {error}", {}, limit)


_CANCELLED = _failure("cancelled", "The call was cancelled.", {}, DEFAULT_REPLY_LIMIT)
_WITHDRAWN = _failure(
    "cancelled",
    "The call was interrupted: your access has changed, or the server is stopping.",
    {},
    DEFAULT_REPLY_LIMIT,
)
