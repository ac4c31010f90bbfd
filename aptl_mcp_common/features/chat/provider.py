"""A client for a model provider that has OpenAI's Chat Completions API."""

import codecs
import itertools
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import anyio.lowlevel

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.http.connections import Connections, Request, StreamedResponse
from aptl_mcp_common.http.headers import base_headers
from aptl_mcp_common.http.responses import retry_after
from aptl_mcp_common.http.tls import TLSPolicy
from aptl_mcp_common.payloads.replies import to_json
from aptl_mcp_common.redaction.secrets import Secrets, redact
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than

from .settings import ChatSettings
from .turns import ProviderError, Turn

OnText = Callable[[str], Awaitable[None]]

MAX_ATTEMPTS = 3
MAX_RESPONSE_BYTES = 16 * 2**20
MAX_JSON_BYTES = 2**20
"""The limit on a plain response, and on one event of a stream. Each is parsed on the event loop."""

_DONE = object()
_FIRST_DELAY_SECONDS = 0.25
_LINGER_SECONDS = 0.1
_MAX_REASON_CHARS = 500
_GEMINI_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d{1,6}(?:\.\d+)?)s"')


class Provider:
    """The model that answers. Its key is sent only to its own address, and is redacted in its errors."""

    def __init__(self, settings: ChatSettings) -> None:
        self._model = settings.llm_model
        self._timeout_ms = settings.request_timeout_ms
        base = urlsplit(settings.llm_base_url)
        path = base.path.rstrip("/").removesuffix("/chat/completions")
        self._url = base._replace(path=f"{path}/chat/completions").geturl()
        self._headers = {
            **base_headers({"content-type": "application/json"}),
            **settings.provider_key_headers,
            "accept-encoding": "identity",  # a streamed body is not decoded
        }
        self._secrets = Secrets(*settings.secrets)
        self._connections = Connections(TLSPolicy(True, settings.llm_ca_cert, None), MAX_RESPONSE_BYTES)

    async def aclose(self) -> None:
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
                    if event is _DONE:
                        # Reading on to the end keeps the connection, but a provider may never end it.
                        is_done, reading.deadline = True, anyio.current_time() + _LINGER_SECONDS
                    elif not is_done and (text := _add(turn, event)):
                        await on_text(text)
        if not (is_done or turn.finish_reason):
            raise ProviderError("The provider's stream ended before the model had finished.")
    elif text := _add(turn, _parsed(await _whole_body(response))):
        await on_text(text)
    if turn.finish_reason == "error":
        raise ProviderError("The model's provider failed before the model had finished.")
    if not (turn.finish_reason or turn.text or turn.calls):
        raise ProviderError("The provider sent no answer. Check that LLM_BASE_URL ends in /v1, or its like.")
    return turn


def _parsed(document: bytes) -> Any:
    """Return a JSON document's value, or `None` if it is not one that can be used."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(document)
        return None if nested_deeper_than(2 * MAX_NESTING, parsed) else parsed
    return None


def _add(turn: Turn, chunk: Any) -> str:
    try:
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


async def _events(response: StreamedResponse) -> AsyncGenerator[Any, None]:
    """Yield the parsed data of each server-sent event, or `_DONE`.

    An event's data may take several lines. One that is whole does not wait for the blank line after it,
    which some providers leave out.
    """
    is_error, held = False, bytearray()
    async with aclosing(_lines(response)) as lines:
        async for line in lines:
            field, _, value = (part.strip() for part in line.removeprefix(codecs.BOM_UTF8).partition(b":"))
            if field == b"event":
                is_error = value == b"error"
            elif field == b"error" or (field == b"data" and is_error):
                parsed = _parsed(value)
                yield parsed if _reason_in(parsed) else {"error": parsed or value.decode(errors="replace")}
            elif field == b"data" and value == b"[DONE]":
                yield _DONE
            elif field == b"data" and not held and (parsed := _parsed(value)) is not None:
                yield parsed
            elif field == b"data":
                held += value
                _check_size(held)
            elif held and not line:
                yield _parsed(bytes(held))
                held.clear()


async def _lines(response: StreamedResponse) -> AsyncGenerator[bytes, None]:
    """Yield each line without its ending, and a blank one at the end."""
    unfinished = b""
    async for chunk in response.chunks:
        lines = (unfinished + chunk).splitlines(keepends=True)
        # A last CR may be half of a CRLF.
        unfinished = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        _check_size(unfinished)
        for line in lines:
            yield line.rstrip()
            if line.startswith(b"data"):
                await anyio.lowlevel.checkpoint()  # one chunk may hold hundreds of events
    yield unfinished.rstrip()
    yield b""


def _check_size(document: bytes | bytearray) -> None:
    if len(document) > MAX_JSON_BYTES:
        raise ProviderError(f"The provider sent a message of more than {MAX_JSON_BYTES:,} bytes.")


def _reason_in(document: Any) -> str:
    """Return the message of an error document, or nothing. Gemini wraps the document in an array."""
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, dict):
        return ""
    choices = first.get("choices")
    holders = [first, *(choices[:1] if isinstance(choices, list) else ())]
    errors = (holder.get("error") for holder in holders if isinstance(holder, dict))
    if not (error := first if first.get("object") == "error" else next(filter(None, errors), None)):
        return ""
    message = error.get("message") if isinstance(error, dict) else error
    return redact(message if isinstance(message, str) else to_json(error))[:_MAX_REASON_CHARS]


def _status_error(response: StreamedResponse, body: bytes) -> ProviderError:
    status, text = response.status, body.decode(errors="replace")
    reason = _reason_in(_parsed(body)) or redact(text)[:_MAX_REASON_CHARS].strip()
    if status in (401, 403):  # a provider's complaint may quote a part of the key, which `redact` would miss
        reason = "The operator checks LLM_API_KEY, and that it may use LLM_MODEL."
    delay = _GEMINI_RETRY_DELAY.search(text)
    return ProviderError(
        f"The model's provider answered {status}. {reason}".strip(),
        status if status in (400, 429) else 502,
        may_pass=status >= 500 or (status == 429 and "insufficient_quota" not in text),
        retry_after=float(delay[1]) if delay else retry_after(response.headers),
    )
