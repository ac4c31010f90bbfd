"""Handlers that are imported by the first call, so that a start does not wait for their code."""

from collections.abc import Awaitable, Callable
from pkgutil import resolve_name
from typing import Any

from aptl_mcp_common.config.base import Block
from aptl_mcp_common.tool import CallContext, Reply

Handler = Callable[[Any, CallContext], Awaitable[Reply]]


class LazyHandlers:
    """Stands for a package's `handlers.Handlers(block)`, which has a method for each tool, and `close`."""

    def __init__(self, package: str, block: Block) -> None:
        self._class = f"{package}.handlers:Handlers"
        self._block = block
        self._made: Any = None

    def __getitem__(self, tool: str) -> Handler:
        async def run(arguments: Any, context: CallContext) -> Reply:
            self._made = self._made or resolve_name(self._class)(self._block)
            reply: Reply = await getattr(self._made, tool)(arguments, context)
            return reply

        return run

    async def close(self) -> None:
        if self._made:
            await self._made.close()
