"""The tools of a `history` block. They import the code that reads the clone on first use."""

from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from aptl_mcp_common.blocks import BlockKind
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics.report import Check
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.toolset import Toolset

from .arguments import (
    ContextArguments,
    CreateContextArguments,
    LeadsArguments,
    SearchArguments,
    VulnerabilityArguments,
)
from .config import History

if TYPE_CHECKING:
    from .handlers import Handlers

INSTRUCTIONS = "One project's past security fixes. Start with get_security_context."

_TOOLS: dict[str, tuple[str, type[BaseModel]]] = {
    "get_security_context": (
        "List the project's past security fixes and fixed CVEs, as of a ref. "
        "Each fix has its commit, files, functions and how it was found.",
        ContextArguments,
    ),
    "create_security_context": (
        "The same as get_security_context, but first asks an upstream service, if there is one, to build it.",
        CreateContextArguments,
    ),
    "get_vulnerability_leads": (
        "List the files and functions at a ref that were fixed before, the most often fixed first. "
        "They are not suspected flaws.",
        LeadsArguments,
    ),
    "get_vulnerability": ("Read one CVE, with the project's commits that fixed it.", VulnerabilityArguments),
    "search_vulnerabilities": ("Search CVEs of any product by keywords.", SearchArguments),
}


def history_toolset(block: History, config: Config) -> Toolset:
    """Build the tools for a config's `history` block."""
    handlers: Handlers | None = None

    def tool(name: str, description: str, arguments: type[BaseModel]) -> Tool:
        async def run(parsed: Any, context: CallContext) -> Reply:
            nonlocal handlers
            from .handlers import Handlers

            handlers = handlers or Handlers(block)
            reply: Reply = await getattr(handlers, name)(parsed, context)
            return reply

        return Tool(
            name, description, run, arguments=arguments, read_only=True, open_world=bool(block.upstream)
        )

    async def close() -> None:
        if handlers:
            await handlers.close()

    return Toolset([tool(name, *details) for name, details in _TOOLS.items()], INSTRUCTIONS, close)


def _checks(block: History, config: Config) -> list[Check]:
    from .doctor import check

    return [Check("history", partial(check, block))]


KIND = BlockKind(History, history_toolset, _checks)
