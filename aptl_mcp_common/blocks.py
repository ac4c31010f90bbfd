"""Kinds of block: what a top-level key of a config may hold, and the tools and checks that it yields."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from . import plugins
from .config.added_blocks import model_of
from .config.api import Api
from .config.base import Block
from .config.containers import Container
from .config.models import Config
from .diagnostics import Check, Report
from .errors import ToolError
from .tool import CallContext, Reply, Tool, with_facts_from_reply
from .toolset import Toolset

B = TypeVar("B")


@dataclass(frozen=True)
class BlockKind(Generic[B]):
    """One kind of block. Both functions get the validated block and the whole config, and do not connect.

    While a `Deferred` field lacks its variable, the block's tools and checks fail with the variable's name
    before they run. The two functions are still called, so they must not compute with such a field.
    """

    model: type[B]
    """A subclass of `Block`, with a field for each key."""
    toolset: Callable[[B, Config], Toolset] | None = None
    """Returns the block's tools."""
    checks: Callable[[B, Config], Iterable[Check]] | None = None
    """Returns a `doctor` check for each machine, service or store that the block names."""


def _imported_on_use(function: str) -> Callable[[object, Config], Any]:
    """A server imports only the tools that it serves, and none of the checks."""
    return lambda block, config: resolve_name(f"{__package__}.{function}")(config)


CONTAINERS = BlockKind(
    dict[str, Container],
    _imported_on_use("shell.tools:shell_toolset"),
    _imported_on_use("shell.doctor:checks"),
)
API = BlockKind(Api, _imported_on_use("api.tools:api_toolset"), _imported_on_use("api.doctor:checks"))


def toolsets_of(config: Config) -> Iterator[Toolset]:
    """Yield the toolset of each block of a config, or raise `ConfigError`."""
    for extension, block in _blocks_of(config):
        with config.secrets.activate(), extension.blamed():
            build = extension.load(BlockKind).toolset
            toolset = build(block, config) if build else Toolset([])
            if not (isinstance(toolset, Toolset) and all(isinstance(one, Tool) for one in toolset.tools)):
                raise TypeError("its toolset must be a Toolset with a list of Tool")
        if _lacks_variables(extension, block):
            refuse = partial(_refuse, block)
            toolset = replace(toolset, tools=[replace(one, handler=refuse) for one in toolset.tools])
        yield toolset if extension.is_ours else _guarded(toolset, extension, config)


def checks_in(config: Config) -> Iterator[Check]:
    """Yield the `doctor` checks of each block of a config, or raise `ConfigError`."""
    for extension, block in _blocks_of(config):
        if _lacks_variables(extension, block) or not (build := extension.load(BlockKind).checks):
            yield Check(extension.name, partial(_check_variables, block))
            continue
        with config.secrets.activate(), extension.blamed():
            checks = list(build(block, config))
            if not all(isinstance(check, Check) for check in checks):
                raise TypeError("its checks must be a list of Check")
        for check in checks:
            yield replace(check, run=partial(_run_check, check, extension, config))


def require_usable(extension: plugins.Extension) -> None:
    """Raise `ConfigError` if no config could use this kind of block."""
    extension.load(BlockKind)
    if extension.name not in Config.model_fields:
        model_of(extension)
    elif not extension.is_ours:
        raise extension.broken(f"{extension.name} is a key of every config")


def _blocks_of(config: Config) -> Iterator[tuple[plugins.Extension, Any]]:
    for key, block in config.blocks.items():
        extension = plugins.find("block", key)
        assert extension  # the config could not have been loaded without it
        yield extension, block


def _lacks_variables(extension: plugins.Extension, block: Any) -> bool:
    """`containers` and `api` look for themselves, as each of their targets works without the others."""
    return extension.name not in Config.model_fields and bool(block.unset)


def _guarded(toolset: Toolset, extension: plugins.Extension, config: Config) -> Toolset:
    """Return a plug-in's toolset, in which an exception becomes a redacted error that names the plug-in."""

    async def run(function: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
        with config.secrets.activate(), extension.blamed(ToolError):
            return await function(*arguments)

    tools = [with_facts_from_reply(replace(one, handler=partial(run, one.handler))) for one in toolset.tools]
    return replace(toolset, tools=tools, close=toolset.close and partial(run, toolset.close))


async def _refuse(block: Block, arguments: object, context: CallContext) -> Reply:
    raise block.unset_error()


async def _check_variables(block: Block, report: Report) -> None:
    from .diagnostics import require_variables

    require_variables(block, lambda key: f"{report.block}.{key}")
    report.note("all", "This kind of block has no checks.", "skipped")


async def _run_check(check: Check, extension: plugins.Extension, config: Config, report: Report) -> None:
    with config.secrets.activate(), extension.blamed():
        await check.run(report)
