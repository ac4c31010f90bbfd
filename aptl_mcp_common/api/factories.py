"""Loads the Python tools and handlers that a config names."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module, util
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from ..errors import ConfigError, suggestion
from ..payloads.large_replies import UNWRITABLE, in_place_of, redact_any_size
from ..redaction.secrets import Secrets, redact
from ..tool import CallContext, Reply, Tool, with_facts_from_reply
from .client import Handler, ServerClient
from .services import Services


def tools_from(reference: str, services: Services) -> list[Tool]:
    """Import `module:factory`, call it with the server's client, and return its tools."""
    with _as_config_error("tools", reference):
        tools = list(_imported("tools", reference)(ServerClient(services)))
    if not all(isinstance(tool, Tool) for tool in tools):
        raise ConfigError(f"tools: {reference} must return a list of Tool.")
    return [with_facts_from_reply(_with_redacted_reply(services.secrets, tool)) for tool in tools]


def handler_from(reference: str) -> Handler:
    """Import a query's handler from `module:name`."""
    with _as_config_error("handler", reference):
        handler: Handler = _imported("handler", reference)
    if not iscoroutinefunction(handler):
        raise ConfigError(f"handler: {reference} must be an async function.")
    return handler


def _imported(key: str, reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    names = vars(_import_file(source) if source.endswith(".py") else import_module(source))
    if name not in names:
        raise ConfigError(f"{key}: {source} has no {name}.{suggestion(name, names)}")
    return names[name]


@contextmanager
def _as_config_error(key: str, reference: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(redact(str(error))) from None
    except Exception as error:
        raise ConfigError(
            f"{key}: {reference} failed: {type(error).__name__}: {redact(str(error))}"
        ) from error


def _import_file(path: str) -> ModuleType:
    # The module is named after its whole path, so that it cannot shadow another.
    spec = util.spec_from_file_location(path.replace(".", "_"), path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _with_redacted_reply(secrets: Secrets, tool: Tool) -> Tool:
    async def run(arguments: Any, context: CallContext) -> Reply:
        reply = await tool.handler(arguments, context)
        try:
            return await redact_any_size(secrets, dict(reply), context.reply_limit)
        except UNWRITABLE as error:
            if tool.read_only:
                raise
            return in_place_of(reply if isinstance(reply, Mapping) else {}, error)

    return replace(tool, handler=run)
