"""Toolsets: the tools that come from one place, with what the server must know about them."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Protocol

from .payloads.replies import DEFAULT_REPLY_LIMIT
from .tool import Tool


@dataclass(frozen=True, kw_only=True)
class LimitedResource:
    """Something that a toolset holds for each caller, and that a shared server limits.

    Resources of the same name count towards one limit, whichever toolsets hold them.
    """

    name: str
    default_limit: int
    """How many a caller may hold, unless `Limits.resources` has a number under this name."""
    held_by: Callable[[str], int]
    """Takes a caller's name, and returns how many that caller holds now."""
    acquired_by: Collection[str]
    """Names of the tools that acquire one, without their prefix."""
    refusal: str
    """The error message for a caller that is at its limit. `{limit}` stands for the number."""


class Effect(Protocol):
    """Something that a tool can do, such as sending a certain request."""

    def can_do(self, gated: object) -> bool:
        """Return whether this is a way to have the effect `gated`, which may be of any other class."""


@dataclass(eq=False)
class Toolset:
    """The tools that one block of a config provides."""

    tools: Sequence[Tool]
    instructions: str = ""
    close: Callable[[], Awaitable[None]] | None = None
    """Closes all connections. The tools stay usable, and a later call connects again."""
    _: KW_ONLY
    target: Callable[[str, Mapping[str, Any], str], str | None] | None = None
    """Names a call's target for the record, from the tool's name, its raw arguments and the caller."""
    preload: Callable[[], None] | None = None
    """Imports what a first call would have to wait for. It runs in a thread, and connects to nothing."""
    effects: Callable[[], Mapping[str, Sequence[Effect]]] = dict
    """Returns the effects of its tools, by name. A gate on one tool holds for all that can do the same."""


@dataclass(eq=False, kw_only=True)
class SessionToolset(Toolset):
    """A toolset that keeps sessions for each caller between calls."""

    resource: LimitedResource
    sessions: Callable[[str], Sequence[Any]]
    """Takes a caller's name, and returns its open sessions, for an instructor to see."""
    release: Callable[[str, str], None]
    """Takes a caller's name and a reason, and ends and forgets everything that is held for that caller."""
    recover: Callable[[Callable[[str, Mapping[str, Any]], None]], None]
    """Starts to end what a killed server has left. It gets a function that records an event."""


@dataclass(frozen=True, eq=False)
class Server:
    """The name and prefix under which tools are offered. The fields are those of a config's `server`."""

    name: str
    tool_prefix: str
    _: KW_ONLY
    target_name: str = ""
    instructions: str = ""
    max_reply_chars: int = DEFAULT_REPLY_LIMIT
    disabled_tools: Collection[str] = ()

    def full_name(self, tool: str) -> str:
        """Return a tool's name with the prefix. Without a prefix, tools keep their names."""
        return f"{self.tool_prefix}_{tool}" if self.tool_prefix else tool


@dataclass(eq=False, kw_only=True)
class NamedToolset(Toolset):
    """A toolset that comes from no config, and so names itself."""

    server: Server


class RoleToolset(NamedToolset, ABC):
    """Tools that a caller has because of its role, such as its team. Grants and `--tool` do not apply."""

    essential: ClassVar[Collection[str]] = ()
    """Names of the tools that run even while the record cannot be written. Their lines are written later."""

    @abstractmethod
    def is_offered(self, tool: str, caller: str) -> bool:
        """Return whether the caller has this tool."""

    def admit(self, caller: str) -> None:
        """Raise `ToolError` to bar the caller from every tool of the server."""

    def check_only_caller(self, caller: str) -> None:
        """Raise `ConfigError`, or warn, if a server that has only this caller is of no use to it."""
