"""The tools of a `history` block. Their arguments have the names of the Security Context proxy's."""

from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from aptl_mcp_common.blocks import BlockKind
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics import Check
from aptl_mcp_common.tool import Tool
from aptl_mcp_common.toolset import Toolset

from ..lazy import LazyHandlers
from .config import History

INSTRUCTIONS = "One project's past security fixes. Start with get_security_context."

Repo = Annotated[str | None, Field(max_length=300, description="OWNER/NAME. By default, the one served.")]
Ref = Annotated[
    str | None, Field(max_length=300, description="A tag or a commit's SHA. By default, the one under test.")
]


class ContextArguments(BaseModel):
    """The arguments of `get_security_context`."""

    repo: Repo = None
    ref: Ref = None
    wait: int = Field(0, ge=0, le=60, description="Seconds to wait for an upstream service to build it.")
    offset: int = Field(0, ge=0, description="Fixes to skip: the last reply's next_offset.")


class CreateContextArguments(ContextArguments):
    """The arguments of `create_security_context`."""

    wait: int = Field(60, ge=0, le=60, description="Seconds to wait for an upstream service to build it.")


class LeadsArguments(BaseModel):
    """The arguments of `get_vulnerability_leads`."""

    repo: Repo = None
    ref: Ref = None
    severity: Literal["low", "medium", "high", "critical"] | None = Field(
        None, description="Count only fixes of CVEs that are at least this severe."
    )
    limit: int = Field(20, ge=1, le=200, description="The most files to list.")


class VulnerabilityArguments(BaseModel):
    """The arguments of `get_vulnerability`."""

    id: str = Field(min_length=1, max_length=100, description="Such as CVE-2021-44228.")
    project: Repo = None
    ref: Ref = None


class SearchArguments(BaseModel):
    """The arguments of `search_vulnerabilities`."""

    query: str = Field(min_length=1, max_length=500, description="Plain words or ids.")
    project: Repo = None
    ref: Ref = None
    limit: int = Field(10, ge=1, le=50, description="The most results to list.")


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
    handlers, is_proxy = LazyHandlers(__package__, block), bool(block.upstream)
    tools = [
        Tool(name, description, handlers[name], arguments=arguments, read_only=True, open_world=is_proxy)
        for name, (description, arguments) in _TOOLS.items()
    ]
    return Toolset(tools, INSTRUCTIONS, handlers.close)


def _checks(block: History, config: Config) -> list[Check]:
    from .doctor import check

    return [Check("history", partial(check, block))]


KIND = BlockKind(History, history_toolset, _checks)
