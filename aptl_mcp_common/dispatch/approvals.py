"""The requests for approval, which servers and people share as private files in the state folder.

There is one file for each distinct call, named after its caller and its fingerprint. The server writes it,
a person adds a decision, and the server deletes it when it acts on that decision. So a grant works once.
Each call that waits for the decision keeps an empty file beside it.
"""

import asyncio
import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from anyio.lowlevel import RunVar
from filelock import FileLock

from ..concurrency.waiting import in_background
from ..errors import ToolError, suggestion
from ..files.writing import make_private_folder, replace_file, state_folder
from ..logs import logger
from ..record.recorder import record_event, recorded_action
from ..text.times import iso

LIFETIME_SECONDS = 600
"""How long a request waits for a decision, and then how long the decision waits for its call."""
MAX_REQUESTS = 16
"""The most requests that one caller may have open."""
MAX_ARGUMENT_BYTES = 2**20
MAX_REASON_LENGTH = 500
SWEEP_SECONDS = 10
POLL_SECONDS = 0.05
_LOCK_TIMEOUT_SECONDS = 5
_MAX_SECONDS_TO_TAKE = 20
"""A waiting call takes its grant at once. This ends the wait for one whose server was killed."""
_sweeper: RunVar[asyncio.Task[None] | None] = RunVar("approvals_sweeper")

State = Literal["pending", "allowed", "denied", "expired"]


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    """A call that needs a person's approval, and the decision on it once there is one."""

    id: str
    caller: str
    tool: str
    target: str
    arguments: Mapping[str, Any]
    """They are not redacted, because the person must see exactly what would run.

    So the file has them only until the request is decided or expires.
    """
    call_id: str
    """The id in the record of the call that first asked."""
    requested_at: float
    expires_at: float
    state: State = "pending"
    decided_by: str | None = None
    reason: str | None = None

    def describe(self) -> dict[str, Any]:
        """Return what a person needs in order to decide, as JSON values."""
        return {
            **self.summary(),
            "arguments": self.arguments,
            "requested_at": iso(datetime.fromtimestamp(self.requested_at, UTC)),
            "expires_at": iso(datetime.fromtimestamp(self.expires_at, UTC)),
        }

    def summary(self) -> dict[str, Any]:
        """Return what the record keeps. The line of the call has the arguments, redacted."""
        return {key: getattr(self, key) for key in ("id", "caller", "tool", "target", "call_id")}


class Approvals:
    """Lists and decides the requests of every server that uses this state folder.

    The methods block on files, so an event loop calls them in a thread.
    """

    def __init__(self) -> None:
        self.folder = state_folder() / "approvals"

    def waiting(self) -> list[ApprovalRequest]:
        """Return the requests that need a decision, oldest first."""
        self.sweep()
        with self._as_tool_error():
            requests = [request for _, request in self._requests() if request.state == "pending"]
        return sorted(requests, key=lambda request: request.requested_at)

    def allow(self, request_id: str, *, by: str, reason: str | None = None) -> ApprovalRequest:
        """Let the call run once. Raise `ToolError` if the request is not waiting, or is the decider's own."""
        return self._decide(request_id, "allowed", by, reason)

    def deny(self, request_id: str, *, by: str, reason: str | None = None) -> ApprovalRequest:
        """Refuse the call. Raise `ToolError` if the request is not waiting, or is the decider's own."""
        return self._decide(request_id, "denied", by, reason)

    def outcome_of(self, allowed: ApprovalRequest) -> str:
        """Wait until a call has taken a grant or none waits for it, and say which in a sentence."""
        deadline, is_awaited = time.monotonic() + _MAX_SECONDS_TO_TAKE, True
        with self._as_tool_error():
            while path := next((path for path, one in self._requests() if one.id == allowed.id), None):
                if not is_awaited:  # the call that stopped waiting may have taken it, so we looked again
                    return (
                        f"Nothing has run: the call of {allowed.caller} is no longer waiting. "
                        f"It will run once if it is sent again within {LIFETIME_SECONDS // 60} minutes."
                    )
                is_awaited = bool(_waiters_of(path)) and time.monotonic() < deadline
                time.sleep(POLL_SECONDS)
        return f"Allowed {allowed.tool} for {allowed.caller}, once."

    @contextmanager
    def waiting_for(self, path: Path, call_id: str) -> Iterator[None]:
        """Show other processes that a call waits for the decision on the request at `path`."""
        waiter = path.with_suffix(f".{call_id}.waiting")
        with self._as_tool_error():
            make_private_folder(self.folder)
            waiter.touch(mode=0o600)
        try:
            yield
        finally:
            with suppress(OSError):
                waiter.unlink()

    def path_of(self, caller: str, call: object) -> Path:
        """Return the file for a caller's request. `call` is the JSON value that a grant is bound to."""
        text = json.dumps(call, sort_keys=True)
        if len(text) > MAX_ARGUMENT_BYTES:
            raise ToolError(
                f"This call needs approval, so its arguments may have at most {MAX_ARGUMENT_BYTES:,} bytes."
            )
        return self.folder / f"{_prefix_of(caller)}-{_digest(text)}.json"

    def ask(self, path: Path, check_cancelled: Callable[[], None], **call: Any) -> ApprovalRequest:
        """Return the request at `path`. If there is none, it is made, with the fields in `call`.

        A request that is no longer pending is deleted, so only one call ever gets its decision.
        `check_cancelled` raises once the caller has lost the tool, so no request is made after `withdraw`.
        """
        with self._locked():
            now = time.time()
            check_cancelled()
            if request := _read(path):
                if request.state != "pending":
                    _record_expiry(path)
                    path.unlink()
                return request
            self._require_room(path)
            request = ApprovalRequest(
                id=secrets.token_hex(4), requested_at=now, expires_at=now + LIFETIME_SECONDS, **call
            )
            _write(path, request)
            return request

    def withdraw(self, caller: str, tools: Collection[str] | None, lost_at: float) -> None:
        """Delete a caller's requests for tools that it has lost, decided or not. `None` is all tools."""
        try:
            with self._as_tool_error():
                if not self.folder.exists():
                    return
            with self._locked():
                for path in list(self.folder.glob(f"{_prefix_of(caller)}-*.json")):
                    request = _read(path)
                    if (
                        request
                        and request.requested_at <= lost_at
                        and (tools is None or request.tool in tools)
                    ):
                        _record_expiry(path)
                        path.unlink()
                        if request.state != "expired":
                            record_event("approval.withdraw", request.summary(), caller=None, essential=True)
        except ToolError as error:  # the access has ended either way, so none of them can run
            logger.error("The requests of %s stay listed until they expire. %s", caller, error)

    def sweep(self) -> bool:
        """Record and empty the expired requests, delete old ones, and return whether any is left."""
        with suppress(ToolError, OSError):  # whoever needs the folder reports what is wrong with it
            if any(_age(path) >= LIFETIME_SECONDS for path in self.folder.glob("*.json")):
                with self._locked():
                    for path in list(self.folder.glob("*.json")):
                        _sweep(path)
        return any(self.folder.glob("*.json"))

    def _decide(self, request_id: str, state: State, by: str, reason: str | None) -> ApprovalRequest:
        if reason and len(reason) > MAX_REASON_LENGTH:
            raise ToolError(f"A reason may have at most {MAX_REASON_LENGTH} characters.")
        with self._locked():
            path, request = self._find(request_id.strip().lower())
            if request.state == "expired":
                raise ToolError(f"Request {request.id} has expired. Its caller can send the call again.")
            if request.state != "pending":
                raise ToolError(f"Request {request.id} was already {request.state} by {request.decided_by}.")
            if request.caller == by:
                raise ToolError(f"Request {request.id} is {by}'s own, so someone else must decide it.")
            event = "approval.allow" if state == "allowed" else "approval.deny"
            details = {**request.summary(), "reason": reason}
            expires_at = time.time() + LIFETIME_SECONDS
            request = replace(request, state=state, decided_by=by, reason=reason, expires_at=expires_at)
            with recorded_action(event, details, caller=by, essential=state == "denied"):
                _write(path, replace(request, arguments={}))
            return request

    def _find(self, request_id: str) -> tuple[Path, ApprovalRequest]:
        waiting = []
        for path, request in self._requests():
            if request.id == request_id:
                return path, request
            if request.state == "pending":
                waiting.append(request.id)
        raise ToolError(f"No request {request_id[:100]} is waiting.{suggestion(request_id, waiting)}")

    def _requests(self) -> Iterator[tuple[Path, ApprovalRequest]]:
        # Unlike glob, iterdir fails on another account's folder, which must not look like an empty one.
        with suppress(FileNotFoundError):
            for path in self.folder.iterdir():
                if path.suffix == ".json" and (request := _read(path)):
                    yield path, request

    def _require_room(self, new: Path) -> None:
        """Raise `ToolError` if the caller of the `new` request has too many open."""
        own = self.folder.glob(f"{new.name.partition('-')[0]}-*.json")
        if sum(_age(path) < LIFETIME_SECONDS for path in own) >= MAX_REQUESTS:
            raise ToolError(
                f"You have reached the limit of {MAX_REQUESTS} requests for approval. "
                "Send one of those calls again to get its decision, or wait for one to expire."
            )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._as_tool_error():
            make_private_folder(self.folder)
            with FileLock(self.folder / "lock", timeout=_LOCK_TIMEOUT_SECONDS, mode=0o600):
                yield

    @contextmanager
    def _as_tool_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or "it is locked"
            raise ToolError(f"The approvals in the state folder cannot be used: {reason}.") from None


def sweep_in_background() -> None:
    """Sweep the folder now, and from time to time until it is empty."""

    async def sweep() -> None:
        if earlier := _sweeper.get(None):
            earlier.cancel()
        _sweeper.set(asyncio.current_task())
        approvals = Approvals()
        while await asyncio.to_thread(approvals.sweep):  # noqa: ASYNC110 - other processes change it too
            await asyncio.sleep(SWEEP_SECONDS)

    in_background(sweep())


def _sweep(path: Path) -> None:
    # An expired request is kept for a while, so that its caller can learn what became of it.
    if (age := _age(path)) < LIFETIME_SECONDS:
        return
    is_news = _record_expiry(path)
    if age > 2 * LIFETIME_SECONDS or not (request := _read(path)):
        for left in (*_waiters_of(path), path):
            left.unlink(missing_ok=True)
    elif is_news or request.arguments:
        written_at = path.stat().st_mtime
        path.unlink()  # first, so that a full disk cannot keep the arguments
        _write(path, replace(request, arguments={}))
        os.utime(path, (written_at, written_at))


def _record_expiry(path: Path) -> bool:
    """Record a request or a grant that has run out, unless its file says so. Return whether it did."""
    stored = _read_as_stored(path)
    if not (stored and stored.state in ("pending", "allowed") and time.time() >= stored.expires_at):
        return False
    record_event("approval.expire", stored.summary(), caller=None, essential=True)
    return True


def _waiters_of(path: Path) -> list[Path]:
    return list(path.parent.glob(f"{path.stem}.*.waiting"))


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _read(path: Path) -> ApprovalRequest | None:
    request = _read_as_stored(path)
    return replace(request, state="expired") if request and time.time() >= request.expires_at else request


def _read_as_stored(path: Path) -> ApprovalRequest | None:
    """Return the request in a file. A damaged file counts as none, so it never allows anything."""
    try:
        request = ApprovalRequest(**json.loads(path.read_bytes()))
        return replace(request, expires_at=float(request.expires_at))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _write(path: Path, request: ApprovalRequest) -> None:
    replace_file(path, json.dumps(asdict(request)))


def _prefix_of(caller: str) -> str:
    return _digest(caller)[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
