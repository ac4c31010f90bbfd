"""Puts a runtime behind the MCP SDK's low-level server."""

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

from ...config.loading import ConfigSource
from ...dispatch.callers import Caller
from ...dispatch.catalog import Entry
from ...dispatch.dispatcher import Answer
from ...dispatch.hooks import Hook
from ...dispatch.instructions import instructions_for
from ...runtime import Runtime
from ...tool import LOCAL_CALLER, Tool
from ...validation.schemas import listed_schema
from ...version import __version__

Lifespan = Callable[[Server[None]], AbstractAsyncContextManager[None]]
Presenter = Callable[[str, Answer], Answer]
"""Takes a tool's name and its answer, which is already recorded, and returns what the client gets."""

CALL_IS_RECORDED = "aptl_mcp.call_is_recorded"
"""A key that is set in an HTTP request's scope once this module has taken on recording its call."""


def create_mcp_server(
    config: ConfigSource,
    *more: ConfigSource,
    tools: Iterable[Tool] = (),
    after_call: Hook | None = None,
    read_only: bool = False,
    record: bool = True,
) -> Server[None]:
    """Make an MCP server, as the SDK's low-level `Server`. Nothing connects until a call needs it.

    Args:
        config: A shipped server's name, a path, a dict, or what `load_config` returned.
        more: Further configs, whose tools the same server offers.
        tools: Extra tools. They get the prefix of `config`.
        after_call: Gets a `FinishedCall` after each call. It cannot delay or break the reply.
        read_only: Offer only the tools that read, and refuse a call to any other.
        record: Keep the record of calls in the state folder.

    Raises:
        ConfigError: A config, or a tool's name or schema, cannot be used.
    """
    runtime = Runtime(config, *more, tools=tools, after_call=after_call, record=record)
    return local_server(runtime, read_only=read_only)


def local_server(
    runtime: Runtime, *, read_only: bool = False, caller: str = LOCAL_CALLER, present: Presenter | None = None
) -> Server[None]:
    """Make a server for the one local caller. It holds the runtime open while a client is connected."""

    @asynccontextmanager
    async def lifespan(server: Server[None]) -> AsyncIterator[None]:
        async with runtime:
            yield

    return CallerView(runtime, Caller(caller, read_only=read_only), lifespan, present).server


class CallerView:
    """An MCP server for one caller, which shows only that caller's tools and their instructions."""

    def __init__(
        self,
        runtime: Runtime,
        caller: Caller,
        lifespan: Lifespan = lambda server: nullcontext(),
        present: Presenter | None = None,
    ) -> None:
        self._runtime = runtime
        self._caller = caller
        self._present = present
        first, *more = runtime.catalog.configs
        self.server = Server(
            "aptl-mcp" if more else first.server.name,
            version=__version__ if more else first.server.version,
            description=None if more else first.server.description,
            lifespan=lifespan,
            on_list_tools=self._list_tools,
            get_tool_input_schema=self._schema_of,
        )
        self.server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        # This replaces the SDK's tracing, which costs 0.1 ms a call and puts error texts in spans.
        # The SDK may change `middleware` in any minor release, so pyproject.toml pins the minor version.
        self.server.middleware[:] = [self._record_malformed_calls]
        self.refresh()

    def refresh(self) -> None:
        """Update the tools and instructions after the caller's rights have changed."""
        self._allowed_tools = self._caller.allowed_tools(self._runtime.catalog)
        self.server.instructions = instructions_for(self._allowed_tools.values()) or None
        vars(self).pop("_listing", None)

    @cached_property
    def _listing(self) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_as_mcp_tool(entry) for entry in self._allowed_tools.values()])

    def _schema_of(self, name: str) -> Any:
        return self._allowed_tools[name].arguments.schema if name in self._allowed_tools else None

    async def _list_tools(self, context: ServerRequestContext[None], params: Any) -> types.ListToolsResult:
        if self._caller.allowed_tools(self._runtime.catalog).keys() != self._allowed_tools.keys():
            self.refresh()  # an exercise's teams can change without a change of rights
        return self._listing

    async def _call_tool(
        self, context: ServerRequestContext[None], params: types.CallToolRequestParams
    ) -> HandlerResult:
        steps = itertools.count(1)

        async def progress(message: str) -> None:
            await context.session.report_progress(next(steps), message=message)

        traceparent = context.meta.get("traceparent") if context.meta else None
        answer = await self._runtime.dispatcher.call(
            params.name, params.arguments or {}, self._caller, progress, traceparent
        )
        if self._present:
            answer = self._present(params.name, answer)
        # The SDK checks each result against the protocol's schema, so a model here would be wasted.
        content = [{"type": "text", "text": answer.text}]
        structured = {"structuredContent": json.loads(answer.text)} if answer.structured else {}
        return {"resultType": "complete", "content": content, "isError": not answer.success, **structured}

    async def _record_malformed_calls(
        self, ctx: ServerRequestContext[None], call_next: CallNext
    ) -> HandlerResult:
        """Record a `tools/call` that the SDK refuses, which would otherwise leave no line."""
        if ctx.method != "tools/call":
            return await call_next(ctx)
        if ctx.request is not None:
            ctx.request.scope[CALL_IS_RECORDED] = True
        try:
            return await call_next(ctx)
        except (ValidationError, MCPError):
            reason = "The request is not a valid tools/call."
            self._runtime.recorder.refusal(self._caller.name, reason, tool=(ctx.params or {}).get("name"))
            raise


def _as_mcp_tool(entry: Entry) -> types.Tool:
    tool = entry.tool
    return types.Tool(
        name=entry.name,
        description=tool.description,
        input_schema=listed_schema(entry.arguments.schema),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            destructive_hint=tool.destructive and not tool.read_only,
            idempotent_hint=tool.idempotent or tool.read_only,
            open_world_hint=tool.open_world,
        ),
    )
