"""A caller: one party that calls tools, with its rights and its limits."""

import math
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from typing import NamedTuple

import anyio

from ..concurrency.budgets import RateLimit
from ..concurrency.waiting import Pause, current_pause
from ..errors import ToolError, suggestion
from ..tool import LOCAL_CALLER
from ..toolset import RoleToolset
from .catalog import Catalog, Entry
from .limits import BURST_SECONDS, Limits


class LastCall(NamedTuple):
    """A caller's latest call. The record has the rest of it, under `call_id`."""

    call_id: str
    tool: str
    began: float
    """In seconds since the epoch."""


class Caller:
    """One party that calls tools, such as an agent that has its own token.

    Its rights are checked at each call, so a change also applies to connections that are already open.
    """

    def __init__(
        self,
        name: str = LOCAL_CALLER,
        *,
        tools: Set[str] | None = None,
        read_only: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self.name = name
        self.tools = tools
        """The full names of the tools that it was granted, or `None` for all tools."""
        self.read_only = read_only
        self.is_revoked = False
        self.server_is_stopping = False
        """Whether that is why it is revoked."""
        self.is_instructor = False
        self.refusal: str | None = None
        """If set, each of its calls is refused with this message. It keeps its shells."""
        self.refresh_rights: Callable[[], None] = lambda: None
        """Applies any change to its rights that the server has not yet noticed, for work that waits."""
        self.pause = Pause(lambda: self.refresh_rights())
        """Holds back the work that it has queued, while its calls are refused."""
        self.gated_tools: Set[str] = frozenset()
        """The full names of the tools that it needs approval for, beyond those that all callers do."""
        self.identity: object = None
        """A JSON value that tells it apart from an earlier caller of the same name."""
        self.last_call: LastCall | None = None
        self.running: dict[anyio.CancelScope, str] = {}
        """The cancel scope of each of its running calls, and the name of that call's tool."""
        self._limits = limits
        self._rate_limit = limits and RateLimit(per_second=limits.rate, burst=limits.rate * BURST_SECONDS)

    @property
    def has_limits(self) -> bool:
        """Whether it shares the server with others. The one caller of a server on stdio does not."""
        return self._limits is not None

    @contextmanager
    def running_call(self, tool: str) -> Iterator[None]:
        """Count the block as a running call. If the caller loses that tool, the block ends early."""
        with anyio.CancelScope() as scope:
            self.running[scope] = tool
            token = current_pause.set(self.pause)
            try:
                yield
            finally:
                current_pause.reset(token)
                del self.running[scope]

    def allowed_tools(self, catalog: Catalog) -> dict[str, Entry]:
        """Return the tools that it may list and call, by full name."""
        return {
            name: entry
            for name, entry in catalog.entries_for(self.name).items()
            if self._was_granted(entry) and (entry.tool.read_only or not self.read_only)
        }

    def revoke(self, catalog: Catalog) -> Set[str]:
        """Take away all its rights for good, and return the names of the tools that it has lost."""
        lost = self.allowed_tools(catalog).keys()
        self.is_revoked, self.tools = True, set()
        return lost

    def authorise(self, name: str, catalog: Catalog) -> Entry:
        """Return the tool of that name, if this caller may call it now.

        Raises:
            ToolError: The caller has no right to the tool, or has reached one of its limits.
        """
        self._check_call_limits()
        return self.check_rights(name, catalog)

    def check_rights(self, name: str, catalog: Catalog) -> Entry:
        """Do what `authorise` does, but count no further call. It is for a call that has had to wait."""
        if self.refusal:
            raise ToolError(self.refusal)
        catalog.admit(self.name)
        entry = catalog.entries_for(self.name).get(name)
        # A tool that was not granted gets the same message as one that does not exist.
        if not (entry and self._was_granted(entry)):
            hint = suggestion(name, self.allowed_tools(catalog))
            raise ToolError(f"There is no tool named {name[:100]}.{hint}")
        if self.read_only and not entry.tool.read_only:
            raise ToolError(f"{name} can change things, and your access is read-only.")
        if self._limits and (resource := entry.acquires):
            limit = self._limits.resources.get(resource.name, resource.default_limit)
            if catalog.count_held(resource.name, self.name) >= limit:
                raise ToolError(resource.refusal.format(limit=limit))
        return entry

    def _was_granted(self, entry: Entry) -> bool:
        if isinstance(entry.toolset, RoleToolset):
            return not self.is_revoked and entry.toolset.is_offered(entry.tool.name, self.name)
        return self.tools is None or entry.name in self.tools

    def _check_call_limits(self) -> None:
        if not (self._limits and self._rate_limit):
            return
        if not self._rate_limit.allow():
            raise ToolError(
                f"You have exceeded the limit of {self._limits.rate} calls a second. Wait, then call again.",
                retry_after_ms=math.ceil(1000 / self._limits.rate),
            )
        if len(self.running) >= self._limits.calls:
            raise ToolError(
                f"You have reached the limit of {self._limits.calls} calls in flight. Wait for one to end."
            )
