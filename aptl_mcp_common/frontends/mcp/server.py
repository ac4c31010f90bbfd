"""Makes an MCP server from configs."""

import itertools
import json
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from pydantic import ValidationError

from ... import __version__
from ...access.callers import Caller
from ...config.loading import ConfigSource
from ...dispatch.catalog import Entry
from ...dispatch.hooks import Hook
from ...dispatch.schemas import with_single_types
from ...runtime import Runtime
from ...tool import Tool

Lifespan = Callable[[Server[None]], AbstractAsyncContextManager[None]]

CALL_SEEN = "aptl_mcp.call_seen"
"""Set in an HTTP request's scope once its call has come far enough to be recorded here."""


def create_mcp_server(
    config: ConfigSource,
    *more: ConfigSource,
    tools: Iterable[Tool] = (),
    after_call: Hook | None = None,
    read_only: bool = False,
    record: bool = True,
) -> Server[None]:
    """Make a server, of the SDK's low-level kind. Nothing connects until a call needs it.

    Args:
        config: A shipped server's name, a path, a dict, or what `load_config` returned.
        more: Further configs, whose tools the same server offers.
        tools: Extra tools. They take the prefix of `config`.
        after_call: Gets a `FinishedCall` after each call. It cannot delay or break the reply.
        read_only: Offer only the tools that read, and refuse a call to any other.
        record: Keep the record of calls in the state folder.

    Raises:
        ConfigError: A config, or a tool's name or schema, cannot be used.
    """
    runtime = Runtime(config, *more, tools=tools, after_call=after_call, record=record)

    @asynccontextmanager
    async def lifespan(server: Server[None]) -> AsyncIterator[None]:
        async with runtime:
            yield

    return CallerView(runtime, Caller(read_only=read_only), lifespan).server


class CallerView:
    """The server as one caller sees it: its tools, and the instructions for those alone."""

    def __init__(
        self, runtime: Runtime, caller: Caller, lifespan: Lifespan = lambda server: nullcontext()
    ) -> None:
        self._runtime = runtime
        self._caller = caller
        first, *more = runtime.catalog.configs
        self.server = Server(
            "aptl-mcp" if more else first.server.name,
            version=__version__ if more else first.server.version,
            description=None if more else first.server.description,
            lifespan=lifespan,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=self._schema_of,
        )
        # In place of the SDK's tracing, which costs a tenth of a millisecond and keeps error texts.
        self.server.middleware[:] = [self._recording_malformed_calls]
        self.refresh()

    def refresh(self) -> None:
        """Call this when the caller's rights have changed."""
        self._offered = self._caller.allowed_tools(self._runtime.catalog)
        self.server.instructions = self._runtime.catalog.instructions(self._offered.values()) or None
        vars(self).pop("_listing", None)

    @cached_property
    def _listing(self) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(entry) for entry in self._offered.values()])

    def _schema_of(self, name: str) -> Any:
        return self._offered[name].arguments.schema if name in self._offered else None

    async def _list_tools(self, context: ServerRequestContext[None], params: Any) -> types.ListToolsResult:
        return self._listing

    async def _call_tool(
        self, context: ServerRequestContext[None], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        steps = itertools.count(1)

        async def progress(message: str) -> None:
            await context.session.report_progress(next(steps), message=message)

        traceparent = context.meta.get("traceparent") if context.meta else None
        answer = await self._runtime.dispatcher.call(
            params.name, params.arguments or {}, self._caller, progress, traceparent
        )
        return types.CallToolResult(
            content=[types.TextContent(text=answer.text)],
            structured_content=json.loads(answer.text) if answer.structured else None,
            is_error=not answer.success,
        )

    async def _recording_malformed_calls(
        self, ctx: ServerRequestContext[None], call_next: CallNext
    ) -> HandlerResult:
        if ctx.method != "tools/call":
            return await call_next(ctx)
        if ctx.request is not None:
            ctx.request.scope[CALL_SEEN] = True
        try:
            return await call_next(ctx)
        except (ValidationError, MCPError):  # the SDK refused it before the dispatcher saw it
            reason = "The request is not a valid tools/call."
            self._runtime.recorder.refusal(self._caller.name, reason, tool=(ctx.params or {}).get("name"))
            raise


def _listed(entry: Entry) -> types.Tool:
    tool = entry.tool
    return types.Tool(
        name=entry.name,
        description=tool.description,
        input_schema=with_single_types(entry.arguments.schema),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=tool.destructive and not tool.read_only,
            idempotent_hint=tool.idempotent or tool.read_only,
            open_world_hint=tool.open_world,
        ),
    )
