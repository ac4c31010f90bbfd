"""Collects the tools of one or more configs under their full names."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..config.models import Config
from ..errors import ConfigError, suggestion
from ..tool import Tool, Toolset
from ..util.logs import log_fault
from .arguments import Arguments

# Cursor hides a tool whose name, with its server's, is longer.
MAX_NAME_LENGTH = 60
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_-]+")


@dataclass(frozen=True)
class Entry:
    name: str
    tool: Tool
    arguments: Arguments
    config: Config
    toolset: Toolset

    @property
    def opens_shell(self) -> bool:
        return self.tool.name in self.toolset.shell_openers

    def target(self, arguments: Mapping[str, Any], caller: str) -> str:
        locate = self.toolset.target
        return (locate and locate(self.tool.name, arguments, caller)) or self.config.target_name


class Catalog:
    """Every tool that a server offers. The extra ones take the first config's prefix."""

    def __init__(self, configs: Sequence[Config], extra: Sequence[Tool] = ()) -> None:
        self.configs = configs
        self._toolsets = [(config, toolset) for config in configs for toolset in _toolsets_of(config)]
        self._toolsets.append((configs[0], Toolset(extra)))
        self.entries: dict[str, Entry] = {}
        problems = []
        for config in configs:
            tools = [(tool, one) for owner, one in self._toolsets if owner is config for tool in one.tools]
            problems += [f"{config.server.name}: {problem}" for problem in self._add(config, tools)]
        if problems:
            raise ConfigError("\n".join(dict.fromkeys(problems)))

    @staticmethod
    def instructions(entries: Iterable[Entry]) -> str:
        """Each distinct text once, with the prefixes of the tools that it is about."""
        prefixes: dict[str, dict[str, None]] = {}
        for entry in entries:
            for text in filter(None, (entry.config.server.instructions, entry.toolset.instructions)):
                prefixes.setdefault(text, {})[f"{entry.config.server.tool_prefix}_*"] = None
        return "\n\n".join(f"{', '.join(names)}: {text}" for text, names in prefixes.items())

    def shells_of(self, caller: str) -> int:
        return sum(toolset.shells_of(caller) for _, toolset in self._toolsets if toolset.shells_of)

    def release(self, caller: str, tools: Iterable[str]) -> None:
        """Have the toolsets of these tools end and forget what they keep for the caller."""
        for release in {self.entries[name].toolset.release for name in tools}:
            if release:
                release(caller)

    async def close(self) -> None:
        closing = [toolset.close() for _, toolset in self._toolsets if toolset.close]
        for outcome in await asyncio.gather(*closing, return_exceptions=True):
            if isinstance(outcome, Exception):
                log_fault("A toolset failed to close.", outcome)

    def _add(self, config: Config, tools: Sequence[tuple[Tool, Toolset]]) -> Iterator[str]:
        """Add the tools that are not switched off, and yield each problem."""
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
        # A misspelt name must not leave on a tool that the operator believes is off.
        for name in sorted(disabled - names):
            yield f"server.disabled_tools has {name}, which is none of its tools.{suggestion(name, names)}"

    def _check_name(self, name: str, server_name: str) -> None:
        if not _PORTABLE_NAME.fullmatch(name):
            raise ValueError("a name may hold only letters, digits, _ and -")
        if len(server_name) + len(name) > MAX_NAME_LENGTH:
            raise ValueError(
                f"its name and server.name pass {MAX_NAME_LENGTH} characters together, "
                "and some clients would hide it"
            )
        if name in self.entries:
            raise ValueError(f"{self.entries[name].config.server.name} already has one of that name")


def _toolsets_of(config: Config) -> Iterator[Toolset]:
    # Imported here, so that a server loads only the packages that its config uses.
    if config.containers:
        from ..shell.tools import ssh_toolset

        yield ssh_toolset(config)
    if config.api:
        from ..api.tools import api_toolset

        yield api_toolset(config)
    if config.knowledge:
        from ..knowledge.tools import knowledge_toolset

        yield knowledge_toolset(config.knowledge)
    if config.registry:
        from ..registry.tools import registry_toolset

        yield registry_toolset(config.registry)
