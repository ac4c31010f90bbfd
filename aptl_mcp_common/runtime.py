"""The application behind every front end: its tools, its call path and its record."""

import asyncio
from collections.abc import Iterable
from typing import Self

import anyio

from .config.loading import ConfigSource, load_config
from .dispatch.catalog import Catalog
from .dispatch.dispatcher import Dispatcher
from .dispatch.hooks import Hook
from .record.recorder import Recorder
from .tool import Tool, with_facts_from_reply


class Runtime:
    """The tools of one or more configs, with the dispatcher that runs them and the record of their calls.

    Each front end is handed a runtime, and holds it open with `async with`. Several may do so at
    once. When the last one leaves, all sessions and connections are closed. The runtime can then
    be used again, since nothing connects until a call needs it.

    Args:
        config: A shipped server's name, a path, a dict, or what `load_config` returned.
        more: Further configs, whose tools are offered too.
        tools: Extra tools. They get the prefix of `config`.
        after_call: Gets a `FinishedCall` after each call. It cannot delay or break the reply.
        record: Whether to keep the record of calls in the state folder.

    Raises:
        ConfigError: A config, or a tool's name or schema, cannot be used.
    """

    def __init__(
        self,
        config: ConfigSource,
        *more: ConfigSource,
        tools: Iterable[Tool] = (),
        after_call: Hook | None = None,
        record: bool = True,
    ) -> None:
        configs = [load_config(source) for source in (config, *more)]
        self.catalog = Catalog(configs, [with_facts_from_reply(tool) for tool in tools])
        self.recorder = Recorder(keeps_files=record)
        self.dispatcher = Dispatcher(self.catalog, self.recorder, after_call)
        self._users = 0

    async def __aenter__(self) -> Self:
        self._users += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._users -= 1
        if not self._users:
            with anyio.CancelScope(shield=True):  # a cancelled server must still close its sessions
                await asyncio.gather(self.catalog.close(), self.dispatcher.close())
                await self.recorder.close()  # last, as closing a toolset records the work that it stopped
