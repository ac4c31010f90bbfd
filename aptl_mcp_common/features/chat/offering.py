"""Chooses which of a runtime's tools the model is offered."""

from collections.abc import Iterable, Sequence

from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.dispatch.catalog import Catalog, Entry
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.toolset import SessionToolset
from aptl_mcp_common.validation.schemas import listed_schema

from .turns import Json

MAX_TOOLS = 128
"""OpenAI refuses a request with more tools."""

SHELL_TOOL_NAMES = (
    "run_command",
    "interactive_session",
    "background_session",
    "list_sessions",
    "close_session",
    "close_all_sessions",
    "session_command",
    "session_input",
    "get_session_output",
    "read_output",
    "read_file",
    "write_file",
    "list_files",
    "upload_file",
    "download_file",
)
"""A remote server does not say which of its tools reach a shell, so they are known by their names."""


class Offering:
    """The tools that a chat may use: those that read, and of a shell server only those that are named.

    Args:
        patterns: The values of `--tool`. The catalog has already left out the tools that match none.

    Raises:
        ConfigError: That leaves no tool, or more than a provider takes.
    """

    def __init__(self, catalog: Catalog, patterns: Sequence[str], *, allow_writes: bool) -> None:
        self._catalog = catalog
        self._allow_writes = allow_writes
        entries = catalog.entries.values()
        naming = [pattern for pattern in patterns if pattern.strip("*?_")]
        self._unnamed = {one.name for one in _shell_tools(entries) if not any(map(one.matches, naming))}
        self._definitions: dict[str, tuple[object, Json]] = {}
        offered = [entry for entry in entries if self._offers(entry)]
        for pattern in naming:
            if not any(entry.matches(pattern) for entry in offered):
                raise ConfigError(f"--tool {pattern} matches only tools that write. Add --allow-writes.")
        if not offered:
            raise ConfigError(
                "No tool is left to offer. A shell server's tools must be named with --tool, "
                "and tools that write need --allow-writes."
            )
        if len(offered) > MAX_TOOLS:
            raise ConfigError(
                f"There are {len(offered)} tools, and a provider takes {MAX_TOOLS}. Choose some with --tool."
            )

    def tools_of(self, caller: Caller) -> dict[str, Entry]:
        """Return the offered tools that this caller has the right to, by name."""
        return {name: one for name, one in caller.allowed_tools(self._catalog).items() if self._offers(one)}

    def definition(self, entry: Entry) -> Json:
        """Return a tool as a provider's API describes it."""
        made_from, definition = self._definitions.get(entry.name, (None, {}))
        if made_from is not entry.tool:  # a caller with a target of its own has its own description
            parameters = listed_schema(entry.arguments.schema)
            function = {"name": entry.name, "description": entry.tool.description, "parameters": parameters}
            definition = {"type": "function", "function": function}
            self._definitions[entry.name] = entry.tool, definition
        return definition

    def _offers(self, entry: Entry) -> bool:
        return (entry.tool.read_only or self._allow_writes) and entry.name not in self._unnamed


def _shell_tools(entries: Iterable[Entry]) -> list[Entry]:
    entries = list(entries)
    remote = [entry.name for entry in entries if not entry.server.tool_prefix]
    prefixes = {
        name.removesuffix(tool) for name in remote for tool in SHELL_TOOL_NAMES if name.endswith(tool)
    }
    names = {prefix + tool for prefix in prefixes for tool in (*SHELL_TOOL_NAMES, "info")}
    return [entry for entry in entries if isinstance(entry.toolset, SessionToolset) or entry.name in names]
