"""One party that calls tools."""

import math
from collections.abc import Set

import anyio

from ..dispatch.catalog import Catalog, Entry
from ..errors import ToolError, suggestion
from ..tool import LOCAL_CALLER
from .limits import BURST_SECONDS, Bucket, Limits


class Caller:
    """Its rights are read at each call, so a change applies to connections that are already open."""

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
        """The full names that it was given, or `None` for all."""
        self.read_only = read_only
        self.is_revoked = False
        self.running: dict[anyio.CancelScope, str] = {}
        """Its calls in flight, each with its tool."""
        self._limits = limits
        self._bucket = Bucket(limits.rate, limits.rate * BURST_SECONDS) if limits else None

    def offered(self, catalog: Catalog) -> dict[str, Entry]:
        return {
            name: entry
            for name, entry in catalog.entries.items()
            if self._was_given(name) and (entry.tool.read_only or not self.read_only)
        }

    def grant(self, tools: Set[str], read_only: bool, catalog: Catalog) -> Set[str]:
        """Replace its rights, and return the tools that it has lost."""
        had = self.offered(catalog)
        self.tools, self.read_only = tools, read_only
        return had.keys() - self.offered(catalog).keys()

    def revoke(self, catalog: Catalog) -> Set[str]:
        self.is_revoked = True
        return self.grant(set(), self.read_only, catalog)

    def authorise(self, name: str, catalog: Catalog) -> Entry:
        """The tool of that name.

        Raises:
            ToolError: This caller may not call it, or not now.
        """
        self._check_load()
        entry = catalog.entries.get(name)
        if not (entry and self._was_given(name)):  # another's tool looks the same as none
            raise ToolError(f"There is no tool named {name[:100]}.{suggestion(name, self.offered(catalog))}")
        if self.read_only and not entry.tool.read_only:
            raise ToolError(f"{name} can change things, and your access is read-only.")
        if self._limits and entry.opens_shell and catalog.shells_of(self.name) >= self._limits.shells:
            raise ToolError(
                f"You have reached the limit of {self._limits.shells} shells, counting sessions and running "
                "commands. Close a session, or wait for a command to end."
            )
        return entry

    def _was_given(self, name: str) -> bool:
        return self.tools is None or name in self.tools

    def _check_load(self) -> None:
        if not (self._limits and self._bucket):
            return
        if not self._bucket.take():
            raise ToolError(
                f"You have passed the limit of {self._limits.rate} calls a second. Wait, then call again.",
                retry_after_ms=math.ceil(1000 / self._limits.rate),
            )
        if len(self.running) >= self._limits.calls:
            raise ToolError(
                f"You have reached the limit of {self._limits.calls} calls in flight. Wait for one to end."
            )
