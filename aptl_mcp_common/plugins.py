"""Finds what extends the library: its own parts, our features, and other packages' plug-ins.

All three come through `find`. Other packages are searched only for a name that we do not have, so a start
pays nothing for the plug-ins that are installed.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules, resolve_name
from typing import Any, NamedTuple

from . import features
from .errors import ConfigError
from .redaction.secrets import redact

OUR_PACKAGE = "aptl-mcp"

ENTRY_POINT_GROUPS = {
    "block": "aptl_mcp.blocks",
    "channel": "aptl_mcp.channels",
    "auth": "aptl_mcp.auth",
    "alert_source": "aptl_mcp.alert_sources",
    "command": "aptl_mcp.commands",
}
"""The five kinds of extension that any package may add. Any other kind is a hook, for our features only."""

EXTENSIONS = {
    "command": {
        "approvals": "cli.approvals:approvals",
        "audit": "cli.audit:audit",
        "call": "cli.call:call",
        "doctor": "cli.doctor:doctor",
        "list": "cli.list_servers:list_servers",
        "serve": "cli.serve:serve",
        "tools": "cli.tools:tools",
        "trust": "cli.trust:trust",
    },
}
"""The library's own extensions. Each feature has a table like it."""


class Extension(NamedTuple):
    """One thing that a package adds. It is not imported until `load` is called."""

    kind: str
    name: str
    package: str
    target: str
    """Where it is, as `module:object`."""

    def __str__(self) -> str:
        return f"the {self.kind.replace('_', ' ')} {self.name} of the plug-in {self.package}"

    def load(self) -> Any:
        """Import the object, or raise `ConfigError` with the name of a plug-in that is broken."""
        if self.package == OUR_PACKAGE:
            return resolve_name(self.target)
        try:
            return resolve_name(self.target)
        except (Exception, SystemExit) as error:
            raise self.broken(f"{type(error).__name__}: {redact(str(error))}") from error

    def broken(self, reason: str) -> ConfigError:
        """Return the error for someone who uses this extension, when it is at fault."""
        return ConfigError(f"Cannot use {self} ({reason}). Update {self.package}, or uninstall it.")


def find(kind: str, name: str) -> Extension | None:
    """Return the extension of this name. Ours come first, so a plug-in cannot replace one."""
    found = [one for one in ours(kind) if one.name == name]
    found = found or [one for one in installed(kind) if one.name == name]
    if len(found) > 1:
        packages = " and ".join(one.package for one in found)
        raise ConfigError(f"The plug-ins {packages} each add the {kind} {name}. Keep only one of them.")
    return found[0] if found else None


def load(kind: str, name: str) -> Any:
    """Return the object of an extension that is needed, or raise `ConfigError`."""
    if not (extension := find(kind, name)):
        raise ConfigError(f"Nothing that is installed provides the {kind.replace('_', ' ')} {name}.")
    return extension.load()


def names(kind: str) -> list[str]:
    """Return every name of this kind, for a message that lists the choices."""
    return list(dict.fromkeys(one.name for one in (*ours(kind), *installed(kind))))


def hooks(kind: str) -> Iterator[Any]:
    """Yield what each of our features has put under this kind."""
    return (one.load() for one in ours(kind))


@cache
def ours(kind: str) -> list[Extension]:
    """Return the extensions of the library and of our features."""
    return [
        Extension(kind, name, OUR_PACKAGE, f"{package}.{target}")
        for package, table in _tables().items()
        for name, target in table.get(kind, {}).items()
    ]


@cache
def installed(kind: str) -> list[Extension]:
    """Return the extensions that other packages declare as entry points."""
    if kind not in ENTRY_POINT_GROUPS:
        return []
    from importlib.metadata import entry_points

    return [
        Extension(kind, one.name, one.dist.name if one.dist else one.module, one.value)
        for one in entry_points(group=ENTRY_POINT_GROUPS[kind])
    ]


@cache
def _tables() -> dict[str, Mapping[str, Mapping[str, str]]]:
    packages = [one.name for one in iter_modules(features.__path__, f"{features.__name__}.")]
    return {__package__: EXTENSIONS} | {name: import_module(name).EXTENSIONS for name in packages}
