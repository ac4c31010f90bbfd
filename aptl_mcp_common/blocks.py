"""Kinds of block: what a top-level key of a config may hold, and the tools and checks that it yields."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from . import plugins
from .config.api import Api
from .config.base import Block, secrets_within
from .config.containers import Container
from .config.models import Config
from .config.typed import block_model
from .diagnostics import Check, Report, plugins_steps, require_variables
from .errors import ToolError
from .payloads.large_replies import UNWRITABLE, in_place_of, redact_any_size
from .redaction.secrets import Secrets
from .tool import TOOL_NAME, CallContext, Reply, Tool, with_facts_from_reply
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
        with config.secrets.activate(), extension.building():
            build = extension.load(BlockKind).toolset
            toolset = build(block, config) if build else Toolset([])
            if not extension.is_ours:
                toolset = _guarded(toolset, block, extension, config)
        if _lacks_variables(extension, block):
            refuse = partial(_refuse, block)
            toolset = replace(toolset, tools=[replace(one, handler=refuse) for one in toolset.tools])
        yield toolset


def checks_in(config: Config) -> Iterator[Check]:
    """Yield the `doctor` checks of each block of a config, or raise `ConfigError`."""
    for extension, block in _blocks_of(config):
        if _lacks_variables(extension, block) or not (build := extension.load(BlockKind).checks):
            yield Check(extension.name, partial(_check_variables, block))
            continue
        with config.secrets.activate(), extension.building():
            checks = list(build(block, config))
            if not all(isinstance(check, Check) for check in checks):
                raise TypeError("its checks must be a list of Check")
        for check in checks:
            yield check if extension.is_ours else replace(check, run=partial(_run_check, check, extension))


def require_usable(extension: plugins.Extension) -> None:
    """Raise `ConfigError` if no config could use this kind of block."""
    extension.load(BlockKind)
    if extension.name not in Config.model_fields:
        block_model(extension)
    elif not extension.is_ours:
        raise extension.broken(f"{extension.name} is a key of every config")


def with_redacted_reply(secrets: Secrets, tool: Tool) -> Tool:
    """Wrap a user's or a plug-in's tool, whose reply may repeat a secret that it sent to a service."""

    async def run(arguments: Any, context: CallContext) -> Reply:
        reply = await tool.handler(arguments, context)
        try:
            return await redact_any_size(secrets, dict(reply), context.reply_limit)
        except UNWRITABLE as error:
            if tool.read_only:
                raise
            return in_place_of(reply if isinstance(reply, Mapping) else {}, error)

    return replace(tool, handler=run)


def _blocks_of(config: Config) -> Iterator[tuple[plugins.Extension, Any]]:
    for key, block in config.blocks.items():
        extension = plugins.find("block", key)
        assert extension  # the config could not have been loaded without it
        yield extension, block


def _lacks_variables(extension: plugins.Extension, block: Any) -> bool:
    """`containers` and `api` look for themselves, as each of their targets works without the others."""
    return extension.name not in Config.model_fields and bool(block.unset)


def _guarded(toolset: object, block: Block, extension: plugins.Extension, config: Config) -> Toolset:
    """Return a plug-in's toolset, in which replies are redacted, and an exception names the plug-in."""
    if not (isinstance(toolset, Toolset) and isinstance(toolset.instructions, str)):
        raise TypeError("its toolset must be a Toolset, whose instructions are text")
    # As with `api`, the other blocks' secrets stay in a reply: a lab's SSH password may be any word.
    own = Secrets(*secrets_within(block))
    own.include(config.variable_secrets)
    every = Secrets.union([own, config.secrets])

    async def run(function: Callable[..., Awaitable[Any]], *arguments: object) -> Any:
        with every.activate(), extension.blamed(ToolError):
            return await function(*arguments)

    tools = (replace(one, handler=partial(run, one.handler)) for one in map(_checked, toolset.tools))
    redacted = [with_redacted_reply(own, with_facts_from_reply(one)) for one in tools]
    return replace(toolset, tools=redacted, close=toolset.close and partial(run, toolset.close))


def _checked(tool: object) -> Tool:
    if not (isinstance(tool, Tool) and isinstance(tool.name, str) and isinstance(tool.description, str)):
        raise TypeError("its toolset must have a list of Tool, each with a name and a description")
    if not TOOL_NAME.fullmatch(tool.name):
        raise TypeError(f"the name of its tool {tool.name!r} may hold only letters, digits, _ and -")
    arguments: object = tool.arguments
    is_model = isinstance(arguments, type) and issubclass(arguments, BaseModel)
    if not (is_model or isinstance(arguments, Mapping | None)):
        raise TypeError(f"the arguments of {tool.name} must be a pydantic model or a JSON Schema")
    return tool


async def _refuse(block: Block, arguments: object, context: CallContext) -> Reply:
    raise block.unset_error()


async def _check_variables(block: Block, report: Report) -> None:
    require_variables(block, lambda key: f"{report.block}.{key}")
    report.note("all", "This kind of block has no checks.", "skipped")


async def _run_check(check: Check, extension: plugins.Extension, report: Report) -> None:
    async with plugins_steps(report, extension.blamed()):
        await check.run(report)
