"""One MCP endpoint a caller, so that no protocol session, listing or limit is shared between two."""

import asyncio
from collections.abc import Set

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from ...access.callers import Caller
from ...access.limits import Limits
from ...runtime import Runtime
from .server import CallerView

MAX_PROTOCOL_SESSIONS = 1000
_LAST_ANSWERS = 0.2  # for interrupted calls to say so, before their streams close


class Endpoint:
    def __init__(self, runtime: Runtime, caller: Caller, limits: Limits) -> None:
        self.view = CallerView(runtime, caller)
        self.manager = StreamableHTTPSessionManager(
            self.view.server,
            # Older revisions need a session to cancel a command. Without shells, any replica may answer.
            stateless=not any(config.containers for config in runtime.catalog.configs),
            max_request_body_size=limits.body,
            max_sessions=MAX_PROTOCOL_SESSIONS,
        )
        self.opened = asyncio.Event()
        self.closing = asyncio.Event()

    async def run(self) -> None:
        async with self.manager.run():
            self.opened.set()
            await self.closing.wait()
            await anyio.sleep(_LAST_ANSWERS)


class Endpoints:
    def __init__(self, runtime: Runtime, limits: Limits) -> None:
        self._runtime = runtime
        self._limits = limits
        self._open: dict[Caller, Endpoint] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def are_busy(self) -> bool:
        return any(caller.running for caller in self._open)

    async def of(self, caller: Caller) -> StreamableHTTPSessionManager:
        if caller not in self._open:
            self._open[caller] = Endpoint(self._runtime, caller, self._limits)
            task = asyncio.create_task(self._open[caller].run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        endpoint = self._open[caller]
        await endpoint.opened.wait()
        return endpoint.manager

    def update(self, caller: Caller, lost: Set[str]) -> None:
        """Apply a change of the caller's rights."""
        self._runtime.dispatcher.withdraw(caller, lost)
        if caller not in self._open:
            return
        self._open[caller].view.refresh()
        if caller.is_revoked:
            self._open.pop(caller).closing.set()

    async def close(self) -> None:
        for caller in list(self._open):
            self.update(caller, caller.revoke(self._runtime.catalog))
        await asyncio.gather(*self._tasks)
