"""The front end at `/v1`: `/v1/models` and `/v1/chat/completions`."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import nullcontext
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from aptl_mcp_common.concurrency.budgets import RateLimit
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.errors import RequestRefusedError
from aptl_mcp_common.logs import logger
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.web.front_end import FrontEnd
from aptl_mcp_common.serving.web.gate import Gate

from .agent import Agent, Chat
from .completions import ChatRequest, PlainAnswer, StreamedAnswer, error_document, json_response
from .turns import ProviderError

BURST_SECONDS = 20
"""A caller that has been idle may start this many seconds' worth of chats at once."""


class ChatFrontEnd(FrontEnd):
    """Serves an agent through OpenAI's Chat Completions API.

    Args:
        chats_per_second: How many chats a caller may start, on average.
    """

    path = "/v1"

    def __init__(self, runtime: Runtime, gate: Gate, *, agent: Agent, chats_per_second: int) -> None:
        super().__init__(runtime, gate)
        self._agent = agent
        self._model = {
            "id": agent.model_id,
            "object": "model",
            "created": int(time.time()),
            "owned_by": "aptl-mcp",
        }
        self._chats_per_second = chats_per_second
        self._rates: defaultdict[str, RateLimit] = defaultdict(
            lambda: RateLimit(per_second=chats_per_second, burst=chats_per_second * BURST_SECONDS)
        )
        self._running: dict[asyncio.Task[None], Caller] = {}

    async def handle(self, request: Request, caller: Caller, send: Send) -> None:
        route = request.method, request.scope["path"].rstrip("/").removeprefix(self.path)
        if route == ("POST", "/chat/completions"):
            response = await self._complete(request, caller, send)
        elif route == ("GET", "/models"):
            response = json_response({"object": "list", "data": [self._model]})
        elif route == ("GET", f"/models/{self._agent.model_id}"):
            response = json_response(self._model)
        else:
            raise RequestRefusedError(404, "This service has GET /v1/models and POST /v1/chat/completions.")
        if response:
            await response(request.scope, request.receive, send)

    def refusal_response(self, refusal: RequestRefusedError) -> Response:
        return json_response(error_document(refusal.status, refusal.reason), refusal.status, refusal.headers)

    def rights_changed(self, caller: Caller) -> None:
        for task, owner in self._running.items():
            if owner is caller and caller.is_revoked:
                task.cancel()

    async def close(self) -> None:
        await self._agent.provider.aclose()

    async def _complete(self, request: Request, caller: Caller, send: Send) -> Response | None:
        """Run a chat. Return its response, or `None` if it was streamed."""
        self._admit(caller)
        asked = ChatRequest.parse(await self.gate.read_body(request, caller))
        if asked.model not in (None, model := self._agent.model_id):
            raise RequestRefusedError(404, f"That model does not exist. This service has only {model}.")
        plain, stream = PlainAnswer(model), StreamedAnswer(model, send)
        use_tools = not asked.is_background_task(request.headers)
        listener = stream if asked.stream else plain
        chat = Chat(self._agent, caller, listener, asked.provider_options(), use_tools=use_tools)
        try:
            with stream.kept_alive() if asked.stream else nullcontext():
                await self._until_client_leaves(request, caller, chat.answer(asked.history()))
        except (ProviderError, RequestRefusedError) as error:
            if isinstance(error, ProviderError):
                logger.warning("A chat of %s failed: %s", caller.name, error)
            if stream.has_started:
                await stream.fail(error.status, str(error))
                return None
            # OpenAI's clients repeat a request that fails, which would run its tools again.
            return json_response(
                error_document(error.status, str(error)), error.status, {"x-should-retry": "false"}
            )
        if not asked.stream:
            return plain.response(chat)
        await stream.finish(chat, with_usage=asked.wants_usage)
        return None

    def _admit(self, caller: Caller) -> None:
        if caller.refusal:
            raise RequestRefusedError(403, caller.refusal)
        if not (rate := self._rates[caller.name]).allow():
            raise RequestRefusedError(
                429,
                f"The limit is {self._chats_per_second} chats a second. Wait, then ask again.",
                {"retry-after": str(math.ceil(rate.seconds_until(1)))},
            )

    async def _until_client_leaves(
        self, request: Request, caller: Caller, work: Coroutine[Any, Any, None]
    ) -> None:
        """Run `work`. If the client leaves, cancel it, with its request to the provider and its tools."""
        task = asyncio.create_task(work)
        leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnect can arrive
        self._running[task] = caller
        try:
            await asyncio.wait([task, leaving], return_when=asyncio.FIRST_COMPLETED)
            has_left = leaving.done()
        finally:
            leaving.cancel()
            task.cancel()
            del self._running[task]
        if not task.done():
            await asyncio.wait([task])
        if not task.cancelled():
            return task.result()
        if has_left:
            raise ClientDisconnect
        raise RequestRefusedError(
            503, "The chat was interrupted: your access has ended, or the server is stopping."
        )
