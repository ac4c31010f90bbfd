"""Wraps a remote MCP server's tools as local ones, so that their calls take the one call path."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.errors import ConfigError, ToolError, UnusableToolsError
from aptl_mcp_common.http.tls import TLSPolicy
from aptl_mcp_common.logs import logger
from aptl_mcp_common.redaction.secrets import REDACTED, Secrets, redact
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than
from aptl_mcp_common.tool import CallContext, Reply, Tool, with_facts_from_reply
from aptl_mcp_common.toolset import NamedToolset, Server

from .settings import ChatSettings, bearer_header

CALL_SECONDS = 300
"""How long a remote tool may take."""
_DISCOVERY_SECONDS = 30
_MAX_PAGES = 100
_MAX_PARSED_CHARS = 2**20


class RemoteServer:
    """A remote MCP server. Each call has a session of its own, so a restart of the server costs nothing."""

    def __init__(self, settings: ChatSettings) -> None:
        assert settings.mcp_url
        self._url = settings.mcp_url
        self._secrets = Secrets(*settings.secrets)
        self._http = httpx2.AsyncClient(
            headers=bearer_header(settings.mcp_server_token),
            verify=TLSPolicy(True, settings.mcp_ca_cert, None).context(),
            timeout=httpx2.Timeout(CALL_SECONDS, connect=_DISCOVERY_SECONDS),
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def discover(self) -> NamedToolset:
        """List the server's tools. One that we cannot offer is left out, with a warning.

        Raises:
            ConfigError: The server cannot be reached, or refuses the token.
        """
        listed: list[types.Tool] = []
        try:
            async with self._session(_DISCOVERY_SECONDS) as client:
                instructions, cursor = client.instructions or "", None
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    listed += page.tools
                    if not (cursor := page.next_cursor):
                        break
        except ToolError as error:
            raise ConfigError(f"{error} Check MCP_URL, MCP_SERVER_TOKEN and MCP_CA_CERT.") from None
        server = Server("mcp", tool_prefix="", instructions=instructions)
        tools = _usable(server, [with_facts_from_reply(self._as_tool(one)) for one in listed])
        return NamedToolset([*tools], server=server)

    def _as_tool(self, listed: types.Tool) -> Tool:
        async def call(arguments: dict[str, Any], context: CallContext) -> Reply:
            async def progress(progress: float, total: float | None, message: str | None) -> None:
                await context.progress(redact(message or "working"))

            async with self._session(CALL_SECONDS) as client:
                result = await client.call_tool(listed.name, arguments, progress_callback=progress)
            return _reply_of(result)

        return Tool(
            listed.name,
            listed.description or "",
            call,
            arguments={"additionalProperties": True, **listed.input_schema},
            read_only=bool(listed.annotations and listed.annotations.read_only_hint),
            conceal=_without_secret_input,
        )

    @asynccontextmanager
    async def _session(self, seconds: float) -> AsyncIterator[Client]:
        try:
            with anyio.fail_after(seconds):
                async with Client(streamable_http_client(self._url, http_client=self._http)) as client:
                    yield client
        except Exception as error:  # the SDK raises its own errors, its HTTP client's, and groups of both
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            with self._secrets.activate():
                reason = redact(str(error))[:300].rstrip(".") or type(error).__name__
            raise ToolError(f"The request to the MCP server failed: {reason}.") from None


def _usable(server: Server, tools: list[Tool]) -> Iterator[Tool]:
    for tool in tools:
        try:
            Catalog([], named=[NamedToolset([tool], server=server)])
        except UnusableToolsError as error:
            logger.warning("%s", error)
        else:
            yield tool


def _reply_of(result: types.CallToolResult) -> Reply:
    text = "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))
    reply: Reply = {"error" if result.is_error else "content": text or result.structured_content}
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text[:_MAX_PARSED_CHARS], parse_constant=str)
        if isinstance(parsed, dict) and not nested_deeper_than(MAX_NESTING, parsed):
            reply = parsed
    return {**reply, "success": not result.is_error}


def _without_secret_input(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Keep what a remote `session_input` marks as secret out of our record too."""
    if not arguments.get("secret"):
        return arguments
    return {
        name: value if name in ("secret", "session_id") else REDACTED for name, value in arguments.items()
    }
