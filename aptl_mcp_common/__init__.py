"""Turns a JSON config into an MCP server for a purple-team training lab.

The names in `__all__` are the public interface. Each is imported on first use, so that a
program loads only the parts that it uses.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .api.client import ServerClient
    from .channels.ssh.target import SSHTarget
    from .config.loading import load_config
    from .config.models import Config
    from .dispatch.hooks import FinishedCall
    from .dispatch.limits import Limits
    from .entry_point import start_server
    from .errors import AptlError, ConfigError, ToolError
    from .http.client import HTTPClient
    from .http.responses import Response
    from .runtime import Runtime
    from .serving.mcp.http import serve_http
    from .serving.mcp.server import create_mcp_server
    from .shell.dialects import shell_formatter
    from .shell.dialects.base import ShellFormatter
    from .shell.job import CommandResult
    from .shell.manager import ShellManager as SSHConnectionManager
    from .shell.session import PersistentSession
    from .tool import CallContext, CallFacts, Tool

__all__ = [
    "AptlError",
    "CallContext",
    "CallFacts",
    "CommandResult",
    "Config",
    "ConfigError",
    "FinishedCall",
    "HTTPClient",
    "Limits",
    "PersistentSession",
    "Response",
    "Runtime",
    "SSHConnectionManager",
    "SSHTarget",
    "ServerClient",
    "ShellFormatter",
    "Tool",
    "ToolError",
    "create_mcp_server",
    "load_config",
    "serve_http",
    "shell_formatter",
    "start_server",
]

_MODULES = {
    "AptlError": "errors",
    "CallContext": "tool",
    "CallFacts": "tool",
    "CommandResult": "shell.job",
    "Config": "config.models",
    "ConfigError": "errors",
    "FinishedCall": "dispatch.hooks",
    "HTTPClient": "http.client",
    "Limits": "dispatch.limits",
    "PersistentSession": "shell.session",
    "Response": "http.responses",
    "Runtime": "runtime",
    "SSHConnectionManager": "shell.manager:ShellManager",
    "SSHTarget": "channels.ssh.target",
    "ServerClient": "api.client",
    "ShellFormatter": "shell.dialects.base",
    "Tool": "tool",
    "ToolError": "errors",
    "create_mcp_server": "serving.mcp.server",
    "load_config": "config.loading",
    "serve_http": "serving.mcp.http",
    "shell_formatter": "shell.dialects",
    "start_server": "entry_point",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelt name

    def __getattr__(name: str) -> object:
        from .startup import collection_paused

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, _, name_in_module = _MODULES[name].partition(":")
        with collection_paused():
            return getattr(import_module(f".{module}", __name__), name_in_module or name)
