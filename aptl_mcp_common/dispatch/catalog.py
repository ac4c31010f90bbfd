"""The catalog: every tool of one or more configs, under its full name."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple

from ..blocks import toolsets_of
from ..concurrency.waiting import in_background
from ..config.models import Config
from ..errors import AptlError, ConfigError, Problem, UnusableToolsError, suggestion
from ..files.writing import state_folder
from ..logs import log_fault, logger
from ..tool import TOOL_NAME, Tool
from ..toolset import Effect, LimitedResource, NamedToolset, RoleToolset, Server, SessionToolset, Toolset
from ..validation.arguments import Arguments

# Cursor hides a tool if its name and its server's name together are longer than this.
MAX_NAME_LENGTH = 60

ACCESS_CHANGED = "its caller's access changed"


@dataclass(frozen=True)
class Entry:
    """One tool in the catalog, with the server and the toolset that it came from."""

    name: str
    """The full name, which begins with the server's prefix."""
    tool: Tool
    arguments: Arguments
    server: Server
    toolset: Toolset
    config: Config | None
    """None for a tool of a `NamedToolset`."""

    @property
    def acquires(self) -> LimitedResource | None:
        """The limited resource that a call to this tool acquires, if any."""
        resource = self.toolset.resource if isinstance(self.toolset, SessionToolset) else None
        return resource if resource and self.tool.name in resource.acquired_by else None

    @property
    def is_essential(self) -> bool:
        """Whether the tool runs even while the record cannot be written."""
        return isinstance(self.toolset, RoleToolset) and self.tool.name in self.toolset.essential

    def matches(self, pattern: str) -> bool:
        """Return whether a pattern such as `kali_*` matches the name, with or without its prefix."""
        return _matches(pattern, self.name, self.tool.name)

    def target(self, arguments: Mapping[str, Any], caller: str) -> str:
        """Name the machine or service that a call goes to, for the record."""
        locate = self.toolset.target
        return (
            (locate and locate(self.tool.name, arguments, caller))
            or self.server.target_name
            or self.server.name
        )


class _Source(NamedTuple):
    """A toolset, with the server that offers it and the config that it came from, if any."""

    server: Server
    toolset: Toolset
    config: Config | None = None


class _OwnTools(NamedTuple):
    """The toolsets that one caller has for itself, and all tools as that caller reaches them."""

    sources: list[_Source]
    entries: dict[str, Entry]


class Catalog:
    """Every tool that a server offers.

    Args:
        configs: The servers whose blocks provide tools.
        extra: Further tools, which get the prefix of the first config.
        named: Toolsets that come from no config.
        only: If there are any patterns here, the tools that match none of them are left out.
        approve: Patterns for the tools that need a person's approval, whoever calls them.
        adapt: Changes each toolset of a config before it is offered.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        extra: Sequence[Tool] = (),
        named: Sequence[NamedToolset] = (),
        only: Sequence[str] = (),
        approve: Sequence[str] = (),
        adapt: Callable[[Toolset], Toolset] = lambda toolset: toolset,
    ) -> None:
        self._adapt = adapt
        self.configs = configs
        self._sources = [source for config in configs for source in self._sources_of(config)]
        if extra:
            self._sources.append(self._sources[0]._replace(toolset=Toolset(extra)))
        self._sources += [_Source(toolset.server, toolset) for toolset in named]
        self.roles = [toolset for toolset in named if isinstance(toolset, RoleToolset)]
        """The toolsets that callers have by their role."""
        self._own: dict[str, _OwnTools] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self.entries: dict[str, Entry] = {}
        """The tools on the shared targets. `entries_for` has the same names, with a caller's own targets."""
        problems = []
        for server in dict.fromkeys(source.server for source in self._sources):
            sources = [source for source in self._sources if source.server is server]
            problems += [Problem(server.name, problem) for problem in self._add(server, sources)]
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
        return bool(self._with_sessions(None))

    def admit(self, caller: str) -> None:
        """Raise `ToolError` if a toolset bars this caller from the whole server."""
        for role in self.roles:
            role.admit(caller)

    def entries_for(self, caller: str) -> Mapping[str, Entry]:
        """Return every tool as this caller reaches it, whether or not it has the right to."""
        return self._own[caller].entries if caller in self._own else self.entries

    def set_own_configs(self, caller: str, configs: Mapping[str, Config]) -> None:
        """Make the caller's calls use these configs, in place of the shared ones of the same `server.name`.

        It keeps the toolsets of a config that it already had. Its other toolsets are closed.
        """
        before = self._own.get(caller, _OwnTools([], {}))
        sources, entries = [], dict(self.entries)
        for server, config in configs.items():
            kept = [source for source in before.sources if source.config is config]
            for source in kept or self._sources_of(config):
                sources.append(source)
                tools = {tool.name: tool for tool in source.toolset.tools}
                for name, shared in self.entries.items():
                    if shared.server.name == server and (tool := tools.get(shared.tool.name)):
                        entries[name] = before.entries[name] if kept else _own_entry(shared, tool, source)
        self._own.pop(caller, None)
        if sources:
            self._own[caller] = _OwnTools(sources, entries)
        for _, toolset, old in before.sources:
            if not any(old is config for config in configs.values()):
                if isinstance(toolset, SessionToolset):
                    toolset.release(caller, ACCESS_CHANGED)
                closing = in_background(_close([toolset]))
                self._closing.add(closing)
                closing.add_done_callback(self._closing.discard)

    def add_role(self, role: RoleToolset) -> None:
        """Add a role's tools, which hold nothing, in place of an earlier toolset of the same class."""
        self.roles = [*(one for one in self.roles if type(one) is not type(role)), role]
        self.entries = {
            name: one for name, one in self.entries.items() if type(one.toolset) is not type(role)
        }
        # A config that has one of the names keeps it, since the operator did not ask for these tools.
        for problem in self._add(role.server, [_Source(role.server, role)]):
            logger.warning("%s: %s", role.server.name, problem)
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
        for server, toolset, _ in self._sources_for(caller):  # its own come last, and so replace others
            for tool, its_effects in toolset.effects().items():
                effects[name := server.full_name(tool)] = its_effects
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
            (server.name, session)
            for server, toolset in self._with_sessions(caller)
            for session in toolset.sessions(caller)
        ]

    def count_held(self, resource_name: str, caller: str) -> int:
        """Count how many of a limited resource the caller holds, across all toolsets."""
        resources = (toolset.resource for _, toolset in self._with_sessions(caller))
        return sum(one.held_by(caller) for one in resources if one.name == resource_name)

    def release(self, caller: str, tools: Iterable[str], reason: str) -> None:
        """Make the toolsets of these tools end and forget everything that they hold for the caller."""
        views = (self.entries, self.entries_for(caller))
        for toolset in {entries[name].toolset for name in tools for entries in views}:
            if isinstance(toolset, SessionToolset):
                toolset.release(caller, reason)

    def recover(self, record: Callable[[str, Mapping[str, Any]], None]) -> None:
        """Make every toolset, with those of single callers, end what a killed server has left."""
        if any(state_folder().glob("approvals/*.json")):  # they may have unredacted arguments
            from .approvals import sweep_in_background  # most servers never need it

            sweep_in_background()
        for toolset in self._all_toolsets():
            if isinstance(toolset, SessionToolset):
                with suppress(AptlError):  # the first call will meet the same error, and report it
                    toolset.recover(record)

    async def close(self) -> None:
        """Close every toolset."""
        await asyncio.gather(_close(self._all_toolsets()), *self._closing)

    def _sources_of(self, config: Config) -> list[_Source]:
        server = Server(**{field.name: getattr(config.server, field.name) for field in fields(Server)})
        return [_Source(server, self._adapt(toolset), config) for toolset in toolsets_of(config)]

    def _all_toolsets(self) -> list[Toolset]:
        own = (source for tools in self._own.values() for source in tools.sources)
        return [source.toolset for source in (*self._sources, *own)]

    def _sources_for(self, caller: str | None) -> list[_Source]:
        return self._sources + self._own[caller].sources if caller in self._own else self._sources

    def _with_sessions(self, caller: str | None) -> list[tuple[Server, SessionToolset]]:
        sources = self._sources_for(caller)
        return [(server, toolset) for server, toolset, _ in sources if isinstance(toolset, SessionToolset)]

    def _add(self, server: Server, sources: Sequence[_Source]) -> Iterator[str]:
        """Add the server's tools, except those that it disables, and yield each problem found."""
        disabled, names = set(server.disabled_tools), set()
        for tool, source in [(tool, one) for one in sources for tool in one.toolset.tools]:
            name = server.full_name(tool.name)
            names |= {name, tool.name}
            if name in disabled or tool.name in disabled:
                continue
            try:
                self._check_name(name, server.name)
                self.entries[name] = Entry(name, tool, Arguments(tool.arguments), *source)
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
            if isinstance(entry.toolset, RoleToolset) or any(map(entry.matches, patterns))
        }

    def _check_name(self, name: str, server_name: str) -> None:
        if not TOOL_NAME.fullmatch(name):
            raise ValueError("a name may hold only letters, digits, _ and -")
        if len(server_name) + len(name) > MAX_NAME_LENGTH:
            raise ValueError(
                f"its name and server.name exceed {MAX_NAME_LENGTH} characters together, "
                "and some clients would hide it"
            )
        if name in self.entries:
            raise ValueError(f"{self.entries[name].server.name} already has one of that name")


def _matches(pattern: str, *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in names)


def _own_entry(shared: Entry, tool: Tool, source: _Source) -> Entry:
    # Compiled checks take most of an entry's memory, so they are shared where they are the same.
    arguments = shared.arguments if tool.arguments == shared.tool.arguments else Arguments(tool.arguments)
    return Entry(shared.name, tool, arguments, *source)


async def _close(toolsets: Iterable[Toolset]) -> None:
    """Close the toolsets. A failure is logged, and does not keep the others from closing."""
    closing = [toolset.close() for toolset in toolsets if toolset.close]
    for outcome in await asyncio.gather(*closing, return_exceptions=True):
        if isinstance(outcome, Exception):
            log_fault("A toolset failed to close.", outcome)
