"""The checks on an HTTP request that all front ends share."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request

from ...access.authenticator import Authenticator
from ...dispatch.callers import Caller
from ...dispatch.limits import Limits
from ...errors import RequestRefusedError
from ...record.recorder import Recorder
from ...util.budgets import RateLimit
from .addresses import Addresses

BODY_TIMEOUT_SECONDS = 60
SPARE_REQUESTS = 64
"""Open requests that a caller may have beyond its limit on calls, so that it can still list and cancel."""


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
        self._open_requests: Counter[Caller] = Counter()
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
        raise _unauthorised()

    @contextmanager
    def count_open_request(self, caller: Caller) -> Iterator[None]:
        """Count a request as open for the length of the block, unless the caller has too many open."""
        limit = self.limits.calls + SPARE_REQUESTS
        if self._open_requests[caller] >= limit:
            reason = f"You have reached the limit of {limit} open requests."
            raise RequestRefusedError(429, reason, {"retry-after": "1"})
        self._open_requests[caller] += 1
        try:
            yield
        finally:
            self._open_requests[caller] -= 1
            if not self._open_requests[caller]:
                del self._open_requests[caller]

    async def read_body(self, request: Request, caller: Caller | None) -> bytes:
        """Read the whole body, within the limits on its size and its time.

        That may take a while, so it then checks that the server is still serving this caller.
        """
        body, limit = bytearray(), self.limits.body
        if int(request.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        try:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise _too_large(limit)
        except TimeoutError:
            raise RequestRefusedError(
                408, f"A request must arrive within {BODY_TIMEOUT_SECONDS} s."
            ) from None
        if self.is_closing:
            raise RequestRefusedError(503, "The server is stopping.", {"retry-after": "1"})
        if caller and caller.is_revoked:
            raise _unauthorised()
        return bytes(body)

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


def _unauthorised() -> RequestRefusedError:
    reason = 'Send one valid token, as the header "Authorization: Bearer TOKEN" or "X-API-Key: TOKEN".'
    return RequestRefusedError(401, reason, {"www-authenticate": "Bearer"})


def _too_large(limit: int) -> RequestRefusedError:
    return RequestRefusedError(413, f"A request may have at most {limit:,} bytes.")
