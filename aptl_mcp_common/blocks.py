"""The kinds of config block that yield tools, each with its tools and its `doctor` checks.

To add a kind, give `Config` a field that is marked `YIELDS_TOOLS`, and add an entry to `BLOCK_KINDS`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from .config.models import Config
from .diagnostics.report import Check
from .toolset import Toolset


@dataclass(frozen=True)
class BlockKind:
    """One kind of config block.

    Its functions are given by name, as `module:function` within this package, so that a server imports
    only the code of the kinds that it serves. Each function takes the whole config.
    """

    key: str
    """The block's key at the top level of a config."""
    toolset_function: str
    checks_function: str

    def toolset(self, config: Config) -> Toolset:
        """Build the block's tools. Nothing connects until a tool is called."""
        toolset: Toolset = _imported(self.toolset_function)(config)
        return toolset

    def checks(self, config: Config) -> Iterable[Check]:
        """Return a `doctor` check for each machine, service or store that the block names."""
        checks: Iterable[Check] = _imported(self.checks_function)(config)
        return checks


BLOCK_KINDS = (
    BlockKind("containers", "shell.tools:shell_toolset", "shell.doctor:checks"),
    BlockKind("api", "api.tools:api_toolset", "api.doctor:checks"),
    BlockKind(
        "knowledge",
        "features.intel.knowledge.tools:knowledge_toolset",
        "features.intel.knowledge.doctor:checks",
    ),
    BlockKind(
        "registry", "features.intel.registry.tools:registry_toolset", "features.intel.registry.doctor:checks"
    ),
    BlockKind(
        "history", "features.intel.history.tools:history_toolset", "features.intel.history.doctor:checks"
    ),
)


def kinds_in(config: Config) -> list[BlockKind]:
    """Return the kinds of block that the config has."""
    return [kind for kind in BLOCK_KINDS if getattr(config, kind.key)]


def _imported(function: str) -> Callable[[Config], Any]:
    found: Callable[[Config], Any] = resolve_name(f"{__package__}.{function}")
    return found
