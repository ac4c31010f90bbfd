"""The path of every call.

Its steps are: authorise, validate, await approval, record the intent, run, bound the reply, record the end.
"""

import math
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..concurrency.budgets import current_caller
from ..errors import AptlError, ToolError
from ..logs import log_fault
from ..payloads.large_replies import UNWRITABLE, in_place_of, render_any_size
from ..payloads.replies import DEFAULT_REPLY_LIMIT, render
from ..record.calls import Outcome, RecordedCall, short_name
from ..record.recorder import Recorder
from ..redaction.secrets import REDACTED, Secrets, redact
from ..tool import CallContext, CallFacts, LaterEnd, Progress, Reply, ignore_progress
from .callers import Caller, LastCall
from .catalog import ACCESS_CHANGED, Catalog, Entry
from .hooks import FinishedCall, Hook, HookRunner


class Answer(NamedTuple):
    """What a front end sends back for one call."""

    success: bool
    text: str
    """The reply as JSON, within the server's limit on length."""
    structured: bool = False
    """Whether the tool asks for the reply to be sent as structured content too."""


class _Result(NamedTuple):
    outcome: Outcome
    answer: Answer
    error: str | None = None


class _Call:
    """The state of one call while it passes through the dispatcher."""

    def __init__(self, entry: Entry | None, recorded: RecordedCall, started: float) -> None:
        self.entry = entry
        self.recorded = recorded
        self._started = started
        self.facts = CallFacts()
        self.later_end: LaterEnd | None = None
        self.has_begun_to_run = False
        self.is_essential = bool(entry and entry.is_essential)
        """Whether it runs even while the record cannot be written."""

    @property
    def outcome_on_error(self) -> Outcome:
        return "failed" if self.has_begun_to_run else "refused"

    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def restart_clock(self) -> None:
        """Count the call as beginning now, so that the record has the time at which it really ran."""
        self._started, self.recorded.began_ns = time.perf_counter(), time.time_ns()

    def ends_later(self, end: LaterEnd) -> None:
        self.later_end = end

    def conclude(self, result: _Result) -> None:
        """Put the result in the call's record. Work that is still going on is recorded as running."""
        outcome, facts = result.outcome, self.facts
        facts.error = result.error
        if outcome == "ok" and self.later_end:
            outcome = "running"
        self.recorded.conclude(outcome, facts, self.elapsed())
        if outcome == "running" and self.later_end and self.later_end.done():
            self.conclude_later_end(self.later_end)

    def conclude_later_end(self, end: LaterEnd) -> None:
        """Put the result of work that outlived the call in the call's record."""
        facts = CallFacts()
        if end.cancelled() or end.exception():
            facts.error = "Its end is unknown."
        elif isinstance(result := end.result(), CallFacts):
            facts = result
        else:
            facts.fill_from(result)
        self.recorded.conclude("failed" if facts.error else "ok", facts, self.elapsed())


class Dispatcher:
    """Runs and records the calls to a catalog's tools, whichever front end received them."""

    def __init__(
        self,
        catalog: Catalog,
        recorder: Recorder,
        secrets: Secrets,
        after_call: Hook | None = None,
    ) -> None:
        self._catalog = catalog
        self._recorder = recorder
        self._secrets = secrets
        self._hook = HookRunner(after_call) if after_call else None

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Any],
        caller: Caller,
        progress: Progress = ignore_progress,
        traceparent: object = None,
    ) -> Answer:
        """Make one call for `caller`. A refusal or a failure is an answer too, and is never raised."""
        token = current_caller.set(caller.name)
        try:
            with self._secrets.activate():
                return await self._call(name, arguments, caller, progress, traceparent)
        finally:
            current_caller.reset(token)

    async def _call(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, progress: Progress, traceparent: object
    ) -> Answer:
        started = time.perf_counter()
        trace_id, span = self._recorder.begin(traceparent)
        entry = self._catalog.entries_for(caller.name).get(name)
        call = _Call(entry, _describe(name, entry, arguments, caller, trace_id), started)
        caller.last_call = LastCall(call.recorded.call_id, call.recorded.tool or "", time.time())
        if (replies := self._recorder.replies) and entry and entry.tool.conceal:
            replies.note_concealed(caller.name, arguments, call.recorded.arguments)
        result = None
        try:
            result = await self._check_and_run(name, arguments, caller, progress, call)
            if replies:
                # A worker that fails must not cost the caller its reply.
                with suppress(ToolError, TimeoutError):
                    call.recorded.reply = await replies.excerpt(caller.name, result.answer.text)
        finally:
            result = result or (_CANCELLED if call.has_begun_to_run else _CANCELLED_BEFORE_RUNNING)
            duration = call.elapsed()
            answer = self._record_result(call, result)
            self._recorder.end(call.recorded, span)
            if self._hook:
                self._hook.notify(
                    FinishedCall(
                        tool=name,
                        caller=caller.name,
                        arguments=call.recorded.arguments,
                        success=answer.success,
                        reply=answer.text,
                        duration=duration,
                    )
                )
        return answer

    def withdraw(self, caller: Caller, tools: Set[str]) -> None:
        """Cancel the caller's running calls to these tools, and release what their toolsets hold for it."""
        for scope, tool in caller.running.items():
            if tool in tools:
                scope.cancel()
        self._catalog.release(caller.name, tools, _STOPPING if caller.server_is_stopping else ACCESS_CHANGED)

    async def close(self) -> None:
        """Give the hook a moment to finish the calls that it has not yet handled."""
        if self._hook:
            await self._hook.close()

    async def _check_and_run(
        self, name: str, arguments: Mapping[str, Any], caller: Caller, progress: Progress, call: _Call
    ) -> _Result:
        limit = DEFAULT_REPLY_LIMIT
        try:
            await call.recorded.prepare()
            entry = caller.authorise(name, self._catalog)
            if entry is not call.entry:  # its target changed while the record was prepared
                raise ToolError(_interrupted(caller))
            limit, max_wait = entry.server.max_reply_chars, math.inf
            parsed = await self._parse(entry, arguments, caller)
            if name in self._catalog.gated_tools or name in caller.gated_tools:
                max_wait = await self._await_approval(entry, arguments, caller, progress, call)
            if caller.has_limits and not call.is_essential:
                self._recorder.require_budget(call.recorded)
            if not entry.tool.read_only:
                self._record_intent(call)
            # Nothing has waited since the caller's rights and counts were checked, so they still hold.
            call.has_begun_to_run = True
            context = CallContext(
                caller=caller.name,
                reply_limit=limit,
                max_wait=max_wait,
                progress=progress,
                facts=call.facts,
                ends_later=call.ends_later,
            )
            return await _run_handler(entry, parsed, context, caller)
        except ToolError as error:
            if isinstance(status := error.details.get("status"), int):  # a service's HTTP status
                call.facts.status = status
            return await _detailed_failure(call.outcome_on_error, error, limit)
        except AptlError as error:
            return _failure(call.outcome_on_error, str(error), limit)
        except Exception as error:
            log_fault(f"{name} failed unexpectedly.", error)
            message = f"{name} failed unexpectedly: {type(error).__name__}: {redact(str(error))}"
            return _failure(call.outcome_on_error, message, limit)

    async def _parse(self, entry: Entry, arguments: Mapping[str, Any], caller: Caller) -> Any:
        if entry.arguments.is_quick(arguments):
            return entry.arguments.parse(arguments)
        with caller.running_call(entry.name):
            parsed = await entry.arguments.parse_bounded(arguments)
            self._check_again(entry, caller)
            return parsed
        raise ToolError(_interrupted(caller))

    async def _await_approval(
        self, entry: Entry, arguments: Mapping[str, Any], caller: Caller, progress: Progress, call: _Call
    ) -> float:
        """Hold the call until it is allowed. Return how many more seconds its reply may take."""
        from .approval_wait import wait_for_approval  # most servers never need it

        check = partial(self._check_again, entry, caller)
        with caller.running_call(entry.name):
            seconds_left = await wait_for_approval(
                entry, arguments, caller, call.recorded, self._recorder, progress, check
            )
            call.restart_clock()
            return seconds_left
        raise ToolError(_interrupted(caller))

    def _check_again(self, entry: Entry, caller: Caller) -> None:
        """Raise `ToolError` if the caller's rights or its target have changed while its call waited."""
        if caller.check_rights(entry.name, self._catalog) is not entry:
            raise ToolError(_interrupted(caller))

    def _record_intent(self, call: _Call) -> None:
        """Record a call before it runs, so that nothing can change the lab without leaving a line."""
        try:
            self._recorder.write(call.recorded, essential=call.is_essential)
        except ToolError as error:
            raise ToolError(f"The call was not run. {error}") from None

    def _record_result(self, call: _Call, result: _Result) -> Answer:
        """Record how the call ended, and return the answer that the caller may have."""
        call.conclude(result)
        if call.recorded.reply and call.recorded.may_quote_a_secret():
            call.recorded.reply = None
        if call.later_end and call.recorded.outcome == "running":
            call.later_end.add_done_callback(lambda end: self._record_later_end(call, end))
        try:
            self._recorder.write(call.recorded, essential=call.is_essential and call.has_begun_to_run)
        except ToolError as error:
            # A read-only call has no earlier line in the record, so its reply is withheld. Any other
            # call was recorded before it ran, and its caller must learn that it happened.
            if call.entry and call.entry.tool.read_only and result.outcome != "refused":
                return _failure("refused", f"The reply is withheld. {error}", DEFAULT_REPLY_LIMIT).answer
        return result.answer

    def _record_later_end(self, call: _Call, end: LaterEnd) -> None:
        call.conclude_later_end(end)
        with suppress(ToolError):  # the recorder logs the error, and there is no caller left to tell
            self._recorder.write(call.recorded)


async def _run_handler(entry: Entry, arguments: Any, context: CallContext, caller: Caller) -> _Result:
    with caller.running_call(entry.name):
        reply: Reply = {"success": True, **await entry.tool.handler(arguments, context)}
        try:
            text = await render_any_size(reply, context.reply_limit)
        except UNWRITABLE as error:
            if entry.tool.read_only:
                raise
            text = render(in_place_of(reply, error), context.reply_limit)
        answer = Answer(bool(reply["success"]), text, entry.tool.structured)
        return _Result("ok" if answer.success else "failed", answer, reply.get("error"))
    # This is reached only if `Dispatcher.withdraw` cancelled the scope.
    return _failure("cancelled", _interrupted(caller), DEFAULT_REPLY_LIMIT)


def _describe(
    name: str, entry: Entry | None, arguments: Mapping[str, Any], caller: Caller, trace_id: str
) -> RecordedCall:
    """Start the record of a call, with what is known before it runs."""
    # Only a tool knows which of its arguments are secret. An unknown name may be a misspelling of
    # such a tool, so all of its values are redacted.
    all_redacted = dict.fromkeys(arguments, REDACTED)
    if not entry:
        return RecordedCall(
            caller=caller.name, trace_id=trace_id, tool=short_name(name), arguments=all_redacted
        )
    try:
        redacted = entry.tool.conceal(arguments) if entry.tool.conceal else arguments
    except Exception as error:
        log_fault(f"{name} failed to redact its arguments.", error)
        redacted = all_redacted
    return RecordedCall(
        caller=caller.name,
        trace_id=trace_id,
        server=entry.server.name,
        tool=name,
        action=entry.tool.action,
        target=entry.target(arguments, caller.name),
        arguments=redacted,
    )


def _failure(outcome: Outcome, message: str, limit: int) -> _Result:
    return _Result(outcome, Answer(False, render({"success": False, "error": message}, limit)), message)


async def _detailed_failure(outcome: Outcome, error: ToolError, limit: int) -> _Result:
    try:
        text = await render_any_size({"success": False, "error": str(error), **error.details}, limit)
    except UNWRITABLE as cause:
        return _failure(outcome, f"{error} Its details failed unexpectedly: {redact(str(cause))}", limit)
    return _Result(outcome, Answer(False, text), str(error))


def _interrupted(caller: Caller) -> str:
    reason = _STOPPING if caller.server_is_stopping else "your access has changed"
    return f"The call was interrupted: {reason}."


_STOPPING = "the server is stopping"
_CANCELLED = _failure("cancelled", "The call was cancelled.", DEFAULT_REPLY_LIMIT)
_CANCELLED_BEFORE_RUNNING = _failure("refused", "The call was cancelled before it ran.", DEFAULT_REPLY_LIMIT)
