"""The catalog: every tool of one or more configs, under its full name."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple

from ..blocks import kinds_in
from ..concurrency.waiting import in_background
from ..config.models import Config
from ..errors import AptlError, ConfigError, Problem, UnusableToolsError, suggestion
from ..files.writing import state_folder
from ..logs import log_fault, logger
from ..tool import Effect, LimitedResource, Tool, Toolset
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
        return _matches(pattern, self.name, self.tool.name)

    def target(self, arguments: Mapping[str, Any], caller: str) -> str:
        """Name the machine or service that a call goes to, for the record."""
        locate = self.toolset.target
        return (locate and locate(self.tool.name, arguments, caller)) or self.config.target_name


class _OwnTools(NamedTuple):
    """The toolsets that one caller has for itself, and all tools as that caller reaches them."""

    toolsets: list[tuple[Config, Toolset]]
    entries: dict[str, Entry]


class Catalog:
    """Every tool that a server offers.

    Args:
        configs: The servers whose blocks provide tools.
        extra: Further tools, which get the prefix of the first config.
        built_in: Toolsets that come from no block, each with a config that only names it.
        only: If there are any patterns here, the tools that match none of them are left out.
        approve: Patterns for the tools that need a person's approval, whoever calls them.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        extra: Sequence[Tool] = (),
        built_in: Sequence[tuple[Config, Toolset]] = (),
        only: Sequence[str] = (),
        approve: Sequence[str] = (),
    ) -> None:
        self.configs = configs
        self._toolsets = [(config, kind.toolset(config)) for config in configs for kind in kinds_in(config)]
        self._toolsets += [(configs[0], Toolset(extra)), *built_in]
        self._admissions = [toolset.admit for _, toolset in self._toolsets if toolset.admit]
        self._own: dict[str, _OwnTools] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self.entries: dict[str, Entry] = {}
        """The tools on the shared targets. `entries_for` has the same names, with a caller's own targets."""
        problems = []
        for config in (*configs, *(config for config, _ in built_in)):
            tools = [(tool, one) for owner, one in self._toolsets if owner is config for tool in one.tools]
            problems += [Problem(config.server.name, problem) for problem in self._add(config, tools)]
        if problems:
            raise UnusableToolsError(dict.fromkeys(problems))
        if only:
            self._keep_only(only)
        self.require_matches(pattern for pattern in approve if not self.gated_by([pattern]))
        self.approve = approve
        """The patterns for the tools that every caller needs approval for."""
        self.gated_tools = self.gated_by(approve)
        """The full names of the tools that every caller needs approval for."""

    @property
    def keeps_state(self) -> bool:
        """Whether any of the tools keeps something for a caller between calls."""
        return any(kind.keeps_state for config in self.configs for kind in kinds_in(config))

    def admit(self, caller: str) -> None:
        """Raise `ToolError` if a toolset bars this caller from the whole server."""
        for admit in self._admissions:
            admit(caller)

    def entries_for(self, caller: str) -> Mapping[str, Entry]:
        """Return every tool as this caller reaches it, whether or not it has the right to."""
        return self._own[caller].entries if caller in self._own else self.entries

    def set_own_configs(self, caller: str, configs: Mapping[str, Config]) -> None:
        """Make the caller's calls use these configs, in place of the shared ones of the same `server.name`.

        It keeps the toolsets of a config that it already had. Its other toolsets are closed.
        """
        before = self._own.get(caller, _OwnTools([], {}))
        toolsets, entries = [], dict(self.entries)
        for server, config in configs.items():
            kept = [toolset for owner, toolset in before.toolsets if owner is config]
            for toolset in kept or [kind.toolset(config) for kind in kinds_in(config)]:
                toolsets.append((config, toolset))
                tools = {tool.name: tool for tool in toolset.tools}
                for name, shared in self.entries.items():
                    if shared.config.server.name == server and (tool := tools.get(shared.tool.name)):
                        entries[name] = (
                            before.entries[name] if kept else _own_entry(shared, tool, config, toolset)
                        )
        self._own.pop(caller, None)
        if toolsets:
            self._own[caller] = _OwnTools(toolsets, entries)
        for config, toolset in before.toolsets:
            if not any(config is one for one in configs.values()):
                if toolset.release:
                    toolset.release(caller)
                closing = in_background(_close([toolset]))
                self._closing.add(closing)
                closing.add_done_callback(self._closing.discard)

    def add_built_in(self, config: Config, toolset: Toolset) -> None:
        """Add a toolset that holds nothing, in place of one that was added with the same config before."""
        self.entries = {name: entry for name, entry in self.entries.items() if entry.config is not config}
        # A config that has one of the names keeps it, since the operator did not ask for these tools.
        for problem in self._add(config, [(tool, toolset) for tool in toolset.tools]):
            logger.warning("%s: %s", config.server.name, problem)
        self.gated_tools = self.gated_by(self.approve)

    def require_matches(self, patterns: Iterable[str]) -> None:
        """Raise `ConfigError` for a pattern that matches no tool, since it is probably a typo."""
        entries = self.entries.values()
        for pattern in patterns:
            if not any(entry.matches(pattern) for entry in entries):
                names = [name for entry in entries for name in (entry.tool.name, entry.name)]
                hint = suggestion(pattern, names) or " `aptl-mcp tools` lists them."
                raise ConfigError(f"No tool matches {pattern!r}.{hint}")

    def gated_by(self, patterns: Sequence[str], caller: str | None = None) -> set[str]:
        """Return the full names of the tools that need approval if those that match the patterns do.

        Those are also the tools that can do the same: on the caller's own targets, if one is named.
        """
        if not patterns:
            return set()
        gated = {name for name, entry in self.entries.items() if any(map(entry.matches, patterns))}
        # A tool that is not offered counts too, or leaving it out would open the other ways to do the same.
        effects: dict[str, Sequence[Effect]] = {}
        gated_effects: dict[str, Sequence[Effect]] = {}
        for config, toolset in self._toolsets_of(caller):  # a caller's own come last, and so replace others
            for tool, its_effects in toolset.effects().items():
                effects[name := _full_name(config, tool)] = its_effects
                if any(_matches(pattern, name, tool) for pattern in patterns):
                    gated_effects[name] = its_effects
        wanted = list(chain.from_iterable(gated_effects.values()))
        for name in effects.keys() - gated:
            if any(effect.can_do(other) for effect in effects[name] for other in wanted):
                gated.add(name)
        return gated & self.entries.keys()

    def sessions_of(self, caller: str) -> list[tuple[str, Any]]:
        """Return the caller's open shell sessions, each after the name of its server."""
        return [
            (config.server.name, session)
            for config, toolset in self._toolsets_of(caller)
            if toolset.sessions
            for session in toolset.sessions(caller)
        ]

    def count_held(self, resource_name: str, caller: str) -> int:
        """Count how many of a limited resource the caller holds, across all toolsets."""
        resources = (toolset.resource for _, toolset in self._toolsets_of(caller))
        return sum(one.held_by(caller) for one in resources if one and one.name == resource_name)

    def release(self, caller: str, tools: Iterable[str]) -> None:
        """Make the toolsets of these tools end and forget everything that they hold for the caller."""
        views = (self.entries, self.entries_for(caller))
        for release in {entries[name].toolset.release for name in tools for entries in views}:
            if release:
                release(caller)

    def recover(self, record: Callable[[str, Mapping[str, Any]], None]) -> None:
        """Make every toolset, with those of single callers, end what a killed server has left."""
        if any(state_folder().glob("approvals/*.json")):  # they may have unredacted arguments
            from .approvals import sweep_in_background  # most servers never need it

            sweep_in_background()
        own = [pair for tools in self._own.values() for pair in tools.toolsets]
        for _, toolset in (*self._toolsets, *own):
            if toolset.recover:
                with suppress(AptlError):  # the first call will meet the same error, and report it
                    toolset.recover(record)

    async def close(self) -> None:
        """Close every toolset."""
        own = [pair for tools in self._own.values() for pair in tools.toolsets]
        await asyncio.gather(_close([toolset for _, toolset in (*self._toolsets, *own)]), *self._closing)

    def _toolsets_of(self, caller: str | None) -> list[tuple[Config, Toolset]]:
        return self._toolsets + self._own[caller].toolsets if caller in self._own else self._toolsets

    def _add(self, config: Config, tools: Sequence[tuple[Tool, Toolset]]) -> Iterator[str]:
        """Add the config's tools, except those that it disables, and yield each problem found."""
        disabled, names = set(config.server.disabled_tools), set()
        for tool, toolset in tools:
            name = _full_name(config, tool.name)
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
        self.require_matches(patterns)
        self.entries = {
            name: entry
            for name, entry in self.entries.items()
            if entry.toolset.is_offered or any(map(entry.matches, patterns))
        }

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


def _full_name(config: Config, tool: str) -> str:
    return "_".join(filter(None, [config.server.tool_prefix, tool]))  # a remote server has no prefix of ours


def _matches(pattern: str, *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in names)


def _own_entry(shared: Entry, tool: Tool, config: Config, toolset: Toolset) -> Entry:
    # Compiled checks take most of an entry's memory, so they are shared where they are the same.
    arguments = shared.arguments if tool.arguments == shared.tool.arguments else Arguments(tool.arguments)
    return replace(shared, tool=tool, arguments=arguments, config=config, toolset=toolset)


async def _close(toolsets: Iterable[Toolset]) -> None:
    """Close the toolsets. A failure is logged, and does not keep the others from closing."""
    closing = [toolset.close() for toolset in toolsets if toolset.close]
    for outcome in await asyncio.gather(*closing, return_exceptions=True):
        if isinstance(outcome, Exception):
            log_fault("A toolset failed to close.", outcome)
