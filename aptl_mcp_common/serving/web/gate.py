"""The checks on an HTTP request that all front ends share."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from starlette.requests import Request

from ...concurrency.budgets import Budget, RateLimit
from ...dispatch.callers import Caller
from ...dispatch.limits import Limits
from ...errors import RequestRefusedError
from ...payloads.sizes import count_values
from ...record.recorder import Recorder
from ..access.authenticator import Authenticator
from .addresses import Addresses
from .connections import CONNECTION, STRANGER_SECONDS, max_connections

WRONG_TOKEN = (
    "The token is wrong, or was revoked or has expired. Ask the operator of the lab for a valid token."
)
BODY_TIMEOUT_SECONDS = 60
MAX_BODY_VALUES = 30_000
"""The most JSON values in a body. The SDK parses and checks them all without a pause."""
MEMORY_PER_VALUE = 100
"""About how many bytes a JSON value takes once it is parsed."""
SPARE_REQUESTS = 64
"""Open requests that a caller may have beyond its limit on calls, so that it can still list and cancel."""

_MIB = 2**20
_TAKE_MEMORY = "aptl_mcp.take_memory"
_RETRY_SOON = {"retry-after": "1"}

# A request's body is parsed on the event loop, by the SDK. A caller's requests are therefore spaced out by
# these times, each a few times what the loop needs, so that other callers get most of it.
_SECONDS_PER_BYTE = 0.06 / _MIB
_SECONDS_PER_VALUE = 1 / 250_000
_UNSPACED_SECONDS = 0.03
_UNSPACED_VALUES = 500
_UNSPACED_REQUESTS = 4


class Gate:
    """Checks a request's Host, Origin, token and size. A check that fails raises `RequestRefusedError`."""

    def __init__(
        self, addresses: Addresses, authenticator: Authenticator, recorder: Recorder, limits: Limits
    ) -> None:
        self.authenticator = authenticator
        self.limits = limits
        self.is_closing = False
        self._addresses = addresses
        self._recorder = recorder
        self._open_requests = Budget(
            per_caller=limits.calls + SPARE_REQUESTS, total=max_connections() * 3 // 4, guaranteed=2
        )
        self._memory = Budget(per_caller=8 * max(limits.body, 4 * _MIB), total=256 * _MIB, guaranteed=_MIB)
        self._starting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._loop_time: defaultdict[str, RateLimit] = defaultdict(
            lambda: RateLimit(per_second=1, burst=_UNSPACED_SECONDS)
        )
        # Limits how many unauthenticated requests are recorded, so that they cannot fill the disk.
        # A full disk would stop the lab, as a call that cannot be recorded is not run.
        self._unauthenticated_limit = RateLimit(per_second=1, burst=100)
        self._unrecorded_refusals = 0

    def check_host(self, request: Request) -> None:
        hosts = request.headers.getlist("host")
        if len(hosts) != 1 or not self._addresses.accepts_host(hosts[0], request.scope["server"][0]):
            raise RequestRefusedError(
                421, "This Host is not allowed. The operator adds it with --allow-host."
            )

    def check_origin(self, request: Request) -> str | None:
        """Return the request's Origin if it is an allowed one, or `None` if the request has none."""
        origins = request.headers.getlist("origin")
        if origins and (len(origins) > 1 or origins[0].lower() not in self._addresses.origins):
            raise RequestRefusedError(
                403, "This Origin is not allowed. The operator adds it with --allow-origin."
            )
        return origins[0] if origins else None

    def authenticate(self, request: Request) -> Caller:
        """Return the caller whose token the request carries."""
        tokens = set()
        for name, value in request.scope["headers"]:
            if name == b"x-api-key":
                tokens.add(value)
            elif name == b"authorization" and value[:7].lower() == b"bearer ":
                tokens.add(value[7:].strip())
        if len(tokens) == 1:
            if caller := self.authenticator.identify(tokens.pop()):
                return caller
            if self.authenticator.file_error:
                raise RequestRefusedError(503, "The server cannot check tokens now. Its log says why.")
            raise _wrong_token()
        reason = 'Send one valid token, as the header "Authorization: Bearer TOKEN" or "X-API-Key: TOKEN".'
        raise RequestRefusedError(401, reason, {"www-authenticate": "Bearer"})

    async def admit_connection(self, request: Request, caller: Caller) -> None:
        """Give the request's connection one of the callers' places, or refuse the request."""
        if request.scope["state"][CONNECTION].admit(caller.name):
            return
        # Left open, it might be dropped just as the client tries again. An unread body would cause a reset.
        with suppress(TimeoutError):
            async with asyncio.timeout(STRANGER_SECONDS):
                async for _ in request.stream():
                    pass
        headers = {**_RETRY_SOON, "connection": "close"}
        raise RequestRefusedError(429, "The server has too many connections. Try again.", headers)

    @contextmanager
    def count_open_request(self, request: Request, caller: Caller) -> Iterator[None]:
        """Count a request, and the memory of its body, until the block ends. One too many is refused."""
        # A GET may be an event stream, which stays open with no work to do, so those are counted apart.
        holder = caller.name if request.method == "POST" else f"{caller.name} streams"
        with self._open_requests.holding(holder) as take, self._memory.holding(caller.name) as take_memory:
            if not take(1):
                limit = self._open_requests.per_caller
                reason = f"You have reached the limit of {limit} open requests."
                if self._open_requests.held_by(holder) < limit:
                    reason = "The server has too many open requests. Wait for one of yours to end."
                raise RequestRefusedError(429, reason, _RETRY_SOON)
            request.scope[_TAKE_MEMORY] = take_memory
            yield

    async def read_body(self, request: Request, caller: Caller | None) -> bytes:
        """Read the whole body, within the limits on its size and its time.

        That may take a while, so it then checks that the server is still serving this caller.
        """
        body, limit = bytearray(), self.limits.body
        if (expected := int(request.headers.get("content-length", 0))) > limit:
            raise _too_large(limit)
        _take_memory(request, expected)
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise _too_large(limit)
                    if not expected:
                        _take_memory(request, len(chunk))
        except TimeoutError:
            raise RequestRefusedError(
                408, f"A request must arrive within {BODY_TIMEOUT_SECONDS} s."
            ) from None
        name = caller.name if caller else ""
        await self._wait_for_turn(name, len(body) * _SECONDS_PER_BYTE)
        if (values := count_values(whole := bytes(body), MAX_BODY_VALUES)) > MAX_BODY_VALUES:
            raise RequestRefusedError(413, f"A request may have at most {MAX_BODY_VALUES:,} JSON values.")
        _take_memory(request, values * MEMORY_PER_VALUE)
        if values > _UNSPACED_VALUES:
            await self._wait_for_turn(f"{name} values", values * _SECONDS_PER_VALUE)
        if self._open_requests.held_by(name) > _UNSPACED_REQUESTS:
            async with self._starting[name]:  # one starts in each pass of the loop, however many are waiting
                await asyncio.sleep(0)
        if self.is_closing:
            raise RequestRefusedError(503, "The server is stopping.", _RETRY_SOON)
        if caller and caller.is_revoked:
            raise _wrong_token()
        return whole

    async def _wait_for_turn(self, queue: str, seconds: float) -> None:
        """Wait out the time of the queue's earlier requests, and make later ones wait `seconds` more."""
        share = self._loop_time[queue]
        wait = share.seconds_until()
        share.spend(seconds)
        if wait:
            await asyncio.sleep(wait)

    def record_refusal(self, refusal: RequestRefusedError, caller: Caller | None, request: Request) -> None:
        reason = f"From {request.client.host if request.client else 'an unknown address'}: {refusal.reason}"
        if not caller:
            if not self._unauthenticated_limit.allow():
                self._unrecorded_refusals += 1
                return
            if self._unrecorded_refusals:
                reason += (
                    f" {self._unrecorded_refusals} earlier refusals of unknown callers were not recorded."
                )
            self._unrecorded_refusals = 0
        self._recorder.refusal(caller.name if caller else None, reason, status=refusal.status)


def _take_memory(request: Request, size: int) -> None:
    if (take := request.scope.get(_TAKE_MEMORY)) and not take(size):
        reason = "Your open requests hold too much memory. Wait for one to end."
        raise RequestRefusedError(429, reason, _RETRY_SOON)


def _wrong_token() -> RequestRefusedError:
    challenge = f'Bearer error="invalid_token", error_description="{WRONG_TOKEN}"'
    return RequestRefusedError(401, WRONG_TOKEN, {"www-authenticate": challenge})


def _too_large(limit: int) -> RequestRefusedError:
    return RequestRefusedError(413, f"A request may have at most {limit:,} bytes.")
