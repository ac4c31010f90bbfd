"""Turns a JSON config into an MCP server for a purple-team training lab.

The names in `__all__` are the public interface. Each is imported on first use, so that a
program pays only for the parts that it touches.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api.client import ServerClient
    from .channels.ssh.target import SSHTarget
    from .config.loading import load_config
    from .dispatch.hooks import FinishedCall
    from .errors import AptlError, ConfigError, ToolError
    from .frontends.mcp.server import create_mcp_server
    from .frontends.mcp.stdio import start_server
    from .http.client import HTTPClient
    from .runtime import Runtime
    from .shell.dialects import shell_formatter
    from .shell.manager import ShellManager as SSHConnectionManager
    from .shell.session import PersistentSession
    from .tool import CallContext, Tool

__version__ = "0.1.0"

__all__ = [
    "AptlError",
    "CallContext",
    "ConfigError",
    "FinishedCall",
    "HTTPClient",
    "PersistentSession",
    "Runtime",
    "SSHConnectionManager",
    "SSHTarget",
    "ServerClient",
    "Tool",
    "ToolError",
    "create_mcp_server",
    "load_config",
    "shell_formatter",
    "start_server",
]

_MODULES = {
    "AptlError": "errors",
    "CallContext": "tool",
    "ConfigError": "errors",
    "FinishedCall": "dispatch.hooks",
    "HTTPClient": "http.client",
    "PersistentSession": "shell.session",
    "Runtime": "runtime",
    "SSHConnectionManager": "shell.manager:ShellManager",
    "SSHTarget": "channels.ssh.target",
    "ServerClient": "api.client",
    "Tool": "tool",
    "ToolError": "errors",
    "create_mcp_server": "frontends.mcp.server",
    "load_config": "config.loading",
    "shell_formatter": "shell.dialects",
    "start_server": "frontends.mcp.stdio",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, _, name_in_module = _MODULES[name].partition(":")
        return getattr(import_module(f".{module}", __name__), name_in_module or name)
