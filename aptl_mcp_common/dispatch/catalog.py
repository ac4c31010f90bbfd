"""The catalog: every tool of one or more configs, under its full name."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ..blocks import kinds_in
from ..config.models import Config
from ..errors import ConfigError, Problem, UnusableToolsError, suggestion
from ..tool import LimitedResource, Tool, Toolset
from ..util.logs import log_fault
from ..validation.arguments import Arguments

# Cursor hides a tool if its name and its server's name together are longer than this.
MAX_NAME_LENGTH = 60
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]+")


@dataclass(frozen=True)
class Entry:
    """One tool in the catalog, with the config and the toolset that it came from."""

    name: str
    """The full name, which begins with the server's prefix."""
    tool: Tool
    arguments: Arguments
    config: Config
    toolset: Toolset

    @property
    def acquires(self) -> LimitedResource | None:
        """The limited resource that a call to this tool acquires, if any."""
        resource = self.toolset.resource
        return resource if resource and self.tool.name in resource.acquired_by else None

    def matches(self, pattern: str) -> bool:
        """Return whether a pattern such as `kali_*` matches the name, with or without its prefix."""
        return fnmatchcase(self.name, pattern) or fnmatchcase(self.tool.name, pattern)

    def target(self, arguments: Mapping[str, Any], caller: str) -> str:
        """Name the machine or service that a call goes to, for the record."""
        locate = self.toolset.target
        return (locate and locate(self.tool.name, arguments, caller)) or self.config.target_name


class Catalog:
    """Every tool that a server offers.

    Args:
        configs: The servers whose blocks provide tools.
        extra: Further tools, which get the prefix of the first config.
        built_in: Toolsets that come from no block, each with a config that only names it.
        only: If there are any patterns here, the tools that match none of them are left out.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        extra: Sequence[Tool] = (),
        built_in: Sequence[tuple[Config, Toolset]] = (),
        only: Sequence[str] = (),
    ) -> None:
        self.configs = configs
        self._toolsets = [(config, kind.toolset(config)) for config in configs for kind in kinds_in(config)]
        self._toolsets += [(configs[0], Toolset(extra)), *built_in]
        self._admissions = [toolset.admit for _, toolset in self._toolsets if toolset.admit]
        self.entries: dict[str, Entry] = {}
        problems = []
        for config in (*configs, *(config for config, _ in built_in)):
            tools = [(tool, one) for owner, one in self._toolsets if owner is config for tool in one.tools]
            problems += [Problem(config.server.name, problem) for problem in self._add(config, tools)]
        if problems:
            raise UnusableToolsError(dict.fromkeys(problems))
        if only:
            self._keep_only(only)

    @property
    def keeps_state(self) -> bool:
        """Whether any of the tools keeps something for a caller between calls."""
        return any(kind.keeps_state for config in self.configs for kind in kinds_in(config))

    def admit(self, caller: str) -> None:
        """Raise `ToolError` if a toolset bars this caller from the whole server."""
        for admit in self._admissions:
            admit(caller)

    def count_held(self, resource_name: str, caller: str) -> int:
        """Count how many of a limited resource the caller holds, across all toolsets."""
        resources = (toolset.resource for _, toolset in self._toolsets)
        return sum(one.held_by(caller) for one in resources if one and one.name == resource_name)

    def release(self, caller: str, tools: Iterable[str]) -> None:
        """Make the toolsets of these tools end and forget everything that they hold for the caller."""
        for release in {self.entries[name].toolset.release for name in tools}:
            if release:
                release(caller)

    async def close(self) -> None:
        """Close every toolset. A failure is logged, and does not keep the others from closing."""
        closing = [toolset.close() for _, toolset in self._toolsets if toolset.close]
        for outcome in await asyncio.gather(*closing, return_exceptions=True):
            if isinstance(outcome, Exception):
                log_fault("A toolset failed to close.", outcome)

    def _add(self, config: Config, tools: Sequence[tuple[Tool, Toolset]]) -> Iterator[str]:
        """Add the config's tools, except those that it disables, and yield each problem found."""
        disabled, names = set(config.server.disabled_tools), set()
        for tool, toolset in tools:
            name = f"{config.server.tool_prefix}_{tool.name}"
            names |= {name, tool.name}
            if name in disabled or tool.name in disabled:
                continue
            try:
                self._check_name(name, config.server.name)
                self.entries[name] = Entry(name, tool, Arguments(tool.arguments), config, toolset)
            except ValueError as error:
                yield f"cannot offer the tool {name}: {error}."
        # A misspelt name would leave a tool enabled that the operator believes is disabled.
        for name in sorted(disabled - names):
            yield f"server.disabled_tools has {name}, but there is no such tool.{suggestion(name, names)}"

    def _keep_only(self, patterns: Sequence[str]) -> None:
        entries = self.entries.values()
        for pattern in patterns:
            if not any(entry.matches(pattern) for entry in entries):
                names = [name for entry in entries for name in (entry.tool.name, entry.name)]
                hint = suggestion(pattern, names) or " `aptl-mcp tools` lists them."
                raise ConfigError(f"No tool matches {pattern!r}.{hint}")
        self.entries = {entry.name: entry for entry in entries if any(map(entry.matches, patterns))}

    def _check_name(self, name: str, server_name: str) -> None:
        if not _PORTABLE_NAME.fullmatch(name):
            raise ValueError("a name may hold only letters, digits, _ and -")
        if len(server_name) + len(name) > MAX_NAME_LENGTH:
            raise ValueError(
                f"its name and server.name exceed {MAX_NAME_LENGTH} characters together, "
                "and some clients would hide it"
            )
        if name in self.entries:
            raise ValueError(f"{self.entries[name].config.server.name} already has one of that name")
