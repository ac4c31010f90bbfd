"""Turns a JSON config into an MCP server for a purple-team training lab.

The names in `__all__` are the public interface. Each is imported on first use, so that a
program loads only the parts that it uses.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .api.client import ServerClient as ServerClient
    from .blocks import BlockKind as BlockKind
    from .channels.base import Channel as Channel
    from .channels.base import ChannelInput as ChannelInput
    from .channels.base import Target as Target
    from .channels.base import Transport as Transport
    from .channels.plugin import CommandChannel as CommandChannel
    from .channels.plugin import TransportChannel as TransportChannel
    from .channels.ssh.target import SSHTarget as SSHTarget
    from .config.alerts import AlertReading as AlertReading
    from .config.alerts import AlertSource as AlertSource
    from .config.api import Auth as Auth
    from .config.api import Url as Url
    from .config.base import Block as Block
    from .config.base import Deferred as Deferred
    from .config.base import LocalPath as LocalPath
    from .config.base import Secret as Secret
    from .config.loading import load_config as load_config
    from .config.models import Config as Config
    from .diagnostics import Check as Check
    from .diagnostics import Report as Report
    from .dispatch.hooks import FinishedCall as FinishedCall
    from .dispatch.limits import Limits as Limits
    from .entry_point import start_server as start_server
    from .errors import AptlError as AptlError
    from .errors import ConfigError as ConfigError
    from .errors import StepFailedError as StepFailedError
    from .errors import ToolError as ToolError
    from .http.auth import Post as Post
    from .http.auth import Token as Token
    from .http.auth import TokenAuth as TokenAuth
    from .http.client import HTTPClient as HTTPClient
    from .http.responses import Response as Response
    from .runtime import Runtime as Runtime
    from .serving.mcp.http import serve_http as serve_http
    from .serving.mcp.server import create_mcp_server as create_mcp_server
    from .shell.dialects import shell_formatter as shell_formatter
    from .shell.dialects.base import ShellFormatter as ShellFormatter
    from .shell.job import CommandResult as CommandResult
    from .shell.manager import SSHConnectionManager as SSHConnectionManager
    from .shell.session import PersistentSession as PersistentSession
    from .tool import CallContext as CallContext
    from .tool import CallFacts as CallFacts
    from .tool import Tool as Tool
    from .toolset import Toolset as Toolset

_NAMES = {
    "api.client": ["ServerClient"],
    "blocks": ["BlockKind"],
    "channels.base": ["Channel", "ChannelInput", "Target", "Transport"],
    "channels.plugin": ["CommandChannel", "TransportChannel"],
    "channels.ssh.target": ["SSHTarget"],
    "config.alerts": ["AlertReading", "AlertSource"],
    "config.api": ["Auth", "Url"],
    "config.base": ["Block", "Deferred", "LocalPath", "Secret"],
    "config.loading": ["load_config"],
    "config.models": ["Config"],
    "diagnostics": ["Check", "Report"],
    "dispatch.hooks": ["FinishedCall"],
    "dispatch.limits": ["Limits"],
    "entry_point": ["start_server"],
    "errors": ["AptlError", "ConfigError", "StepFailedError", "ToolError"],
    "http.auth": ["Post", "Token", "TokenAuth"],
    "http.client": ["HTTPClient"],
    "http.responses": ["Response"],
    "runtime": ["Runtime"],
    "serving.mcp.http": ["serve_http"],
    "serving.mcp.server": ["create_mcp_server"],
    "shell.dialects": ["shell_formatter"],
    "shell.dialects.base": ["ShellFormatter"],
    "shell.job": ["CommandResult"],
    "shell.manager": ["SSHConnectionManager"],
    "shell.session": ["PersistentSession"],
    "tool": ["CallContext", "CallFacts", "Tool"],
    "toolset": ["Toolset"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelt name
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        from .startup import collection_paused

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with collection_paused():
            return getattr(import_module(f".{_MODULES[name]}", __name__), name)
