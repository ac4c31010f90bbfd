"""A client for a model provider that has OpenAI's Chat Completions API."""

import itertools
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

import anyio

from ...errors import ProviderError, ToolError
from ...http.connections import Connections, Request, StreamedResponse
from ...http.headers import base_headers
from ...http.retries import retry_after
from ...http.tls import TLSPolicy
from ...redaction.secrets import Secrets, redact
from ...util.replies import to_json
from .settings import ChatSettings, bearer_header
from .turns import Turn

OnText = Callable[[str], Awaitable[None]]

MAX_ATTEMPTS = 3
MAX_RESPONSE_BYTES = 16 * 2**20
MAX_JSON_BYTES = 2**20
"""The limit on a plain response, and on one event of a stream. Each is parsed on the event loop."""

_FIRST_DELAY_SECONDS = 0.25
_LINGER_SECONDS = 0.1
_MAX_REASON_CHARS = 500
_GEMINI_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d{1,6}(?:\.\d+)?)s"')


class Provider:
    """The model that answers. Its key is sent only to its own address, and is redacted in its errors."""

    def __init__(self, settings: ChatSettings) -> None:
        self._model = settings.llm_model
        self._timeout_ms = settings.request_timeout_ms
        self._url = f"{settings.llm_base_url.removesuffix('/chat/completions')}/chat/completions"
        self._headers = {
            **base_headers({"content-type": "application/json"}),
            **bearer_header(settings.llm_api_key),
            "accept-encoding": "identity",  # a streamed body is not decoded
        }
        self._secrets = Secrets(*settings.secrets)
        self._connections = Connections(TLSPolicy(True, settings.llm_ca_cert, None), MAX_RESPONSE_BYTES)

    async def close(self) -> None:
        await self._connections.close()

    async def complete(self, request: Mapping[str, Any], on_text: OnText) -> Turn:
        """Ask the model for its next turn. `on_text` gets the turn's text as it arrives.

        A busy or failing provider is asked again within the timeout, but never once text has arrived.

        Raises:
            ProviderError: There is no whole turn.
        """
        body = to_json({**request, "model": self._model}).encode()
        with self._secrets.activate(), anyio.move_on_after(self._timeout_ms / 1000) as deadline:
            for attempt in itertools.count(1):
                try:
                    return await self._attempt(body, on_text)
                except ProviderError as error:
                    delay = error.retry_after or _FIRST_DELAY_SECONDS * attempt
                    has_time = anyio.current_time() + delay < deadline.deadline
                    if not (error.may_pass and attempt < MAX_ATTEMPTS and has_time):
                        raise
                await anyio.sleep(delay)
        raise ProviderError(
            f"The model did not finish within {self._timeout_ms} ms (REQUEST_TIMEOUT_MS).", 504
        )

    async def _attempt(self, body: bytes, on_text: OnText) -> Turn:
        request = Request("POST", self._url, self._headers, body, read_only=True)
        try:
            async with self._connections.stream(request) as response:
                if response.status != 200:
                    raise _status_error(response, await _whole_body(response))
                return await _read_turn(response, on_text)
        except ToolError as error:
            hint = "" if request.sent else " The provider's settings are LLM_BASE_URL and LLM_CA_CERT."
            raise ProviderError(f"The model's provider failed. {error}{hint}") from None


async def _read_turn(response: StreamedResponse, on_text: OnText) -> Turn:
    turn, is_done = Turn(), False
    # The content type decides, because a provider may ignore `stream`.
    if "text/event-stream" in response.headers.get("content-type", ""):
        with anyio.CancelScope() as reading:
            async with aclosing(_events(response)) as events:
                async for event in events:
                    if event == b"[DONE]":
                        # Reading on to the end keeps the connection, but a provider may never end it.
                        is_done, reading.deadline = True, anyio.current_time() + _LINGER_SECONDS
                    elif not is_done and (text := _add(turn, event)):
                        await on_text(text)
        if not (is_done or turn.finish_reason):
            raise ProviderError("The provider's stream ended before the model had finished.")
    elif text := _add(turn, await _whole_body(response)):
        await on_text(text)
    if not (turn.finish_reason or turn.text or turn.calls):
        raise ProviderError("The provider sent no answer. Check that LLM_BASE_URL ends in /v1, or its like.")
    return turn


def _add(turn: Turn, document: bytes) -> str:
    try:
        chunk = json.loads(document)
        if reason := _reason_in(chunk):
            raise ProviderError(f"The model's provider failed: {reason}")
        return turn.add(chunk)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise ProviderError("The provider's reply is not a chat completion that can be used.") from None


async def _whole_body(response: StreamedResponse) -> bytes:
    body = bytearray()
    async for chunk in response.chunks:
        body += chunk
        _check_size(body)
    return bytes(body)


async def _events(response: StreamedResponse) -> AsyncGenerator[bytes, None]:
    """Yield the data of each server-sent event. Providers put one JSON document on each line."""
    unfinished = b""
    async for chunk in response.chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        _check_size(unfinished)
        for data in filter(None, map(_data_of, lines)):
            yield data
    if data := _data_of(unfinished):
        yield data


def _data_of(line: bytes) -> bytes:
    return line.removeprefix(b"data:").strip() if line.startswith(b"data:") else b""


def _check_size(document: bytes | bytearray) -> None:
    if len(document) > MAX_JSON_BYTES:
        raise ProviderError(f"The provider sent a message of more than {MAX_JSON_BYTES:,} bytes.")


def _reason_in(document: Any) -> str:
    """Return the message of an error document, or nothing. Gemini wraps the document in an array."""
    first = document[0] if isinstance(document, list) and document else document
    if not (isinstance(first, dict) and (error := first.get("error"))):
        return ""
    message = error.get("message") if isinstance(error, dict) else error
    return redact(message if isinstance(message, str) else to_json(error))[:_MAX_REASON_CHARS]


def _status_error(response: StreamedResponse, body: bytes) -> ProviderError:
    status, text = response.status, body.decode(errors="replace")
    reason = redact(text)[:_MAX_REASON_CHARS].strip()
    with suppress(ValueError, RecursionError):
        reason = _reason_in(json.loads(text)) or reason
    if status in (401, 403):  # a provider's complaint may quote a part of the key, which `redact` would miss
        reason = "The operator checks LLM_API_KEY, and that it may use LLM_MODEL."
    delay = _GEMINI_RETRY_DELAY.search(text)
    return ProviderError(
        f"The model's provider answered {status}. {reason}".strip(),
        status if status in (400, 429) else 502,
        may_pass=status >= 500 or (status == 429 and "insufficient_quota" not in text),
        retry_after=float(delay[1]) if delay else retry_after(response.headers),
    )
