"""The `doctor` checks of the chat service: its provider, and its remote MCP server if it has one."""

from collections.abc import Iterator, Mapping
from contextlib import aclosing
from functools import partial
from urllib.parse import urlsplit

from aptl_mcp_common.diagnostics import Check, Report, reach
from aptl_mcp_common.errors import ConfigError, StepFailedError, ToolError

from .provider import Provider
from .remote import RemoteServer
from .settings import ChatSettings
from .turns import ProviderError

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_PING = {"name": "ping", "description": "Checks the connection.", "parameters": _NO_ARGUMENTS}
_PROBE = {
    "messages": [{"role": "user", "content": "Call the tool ping."}],
    "tools": [{"type": "function", "function": _PING}],
    "stream": True,
}


def checks(variables: Mapping[str, str]) -> Iterator[Check]:
    """Yield a check for the provider if one is set, and then one for a remote MCP server."""
    if "LLM_BASE_URL" not in variables:
        return
    yield Check("provider", partial(_check_provider, variables))
    if "MCP_URL" in variables:
        yield Check("remote MCP server", partial(_check_remote, variables))


def _settings(variables: Mapping[str, str]) -> ChatSettings:
    try:
        return ChatSettings.read(variables)
    except ConfigError as error:
        raise StepFailedError("variables", str(error), None) from None


async def _check_provider(variables: Mapping[str, str], report: Report) -> None:
    settings = _settings(variables)
    url = urlsplit(settings.llm_base_url)
    report.address = f"{url.scheme}://{url.netloc}"
    port = url.port or (443 if url.scheme == "https" else 80)
    keys = {"host_config_key": "LLM_BASE_URL", "port_config_key": "LLM_BASE_URL"}
    await (await reach(report, url.hostname or "", port, **keys)).aclose()

    async def ignore(text: str) -> None:
        pass

    try:
        async with aclosing(Provider(settings)) as provider:
            turn = await provider.complete(_PROBE, ignore)
    except ProviderError as error:
        raise StepFailedError("model", str(error), None) from None
    report.note("model", f"{settings.llm_model} answers")
    if turn.calls:
        report.note("tool calls", "It calls a tool when asked to")
    else:
        report.note(
            "tool calls", "It did not call the tool that it was asked to. Choose a model that can.", "unknown"
        )


async def _check_remote(variables: Mapping[str, str], report: Report) -> None:
    try:
        async with aclosing(RemoteServer(_settings(variables))) as server:
            tools = (await server.discover()).tools
    except (ConfigError, ToolError) as error:
        raise StepFailedError("tools", str(error), None) from None
    report.note(
        "tools", f"{len(tools)} are listed, and {sum(tool.read_only for tool in tools)} of them only read"
    )
