"""Finds what extends the library: its own parts, our features, and other packages' plug-ins.

All three come through `find`. Other packages are searched only for a name that we do not have, so a start
pays nothing for the plug-ins that are installed.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from importlib import import_module
from pkgutil import iter_modules, resolve_name
from traceback import walk_tb
from typing import Any, NamedTuple

from . import features
from .errors import AptlError, ConfigError, ToolError
from .redaction.secrets import Secrets, active_secrets, redact

OUR_PACKAGE = "aptl-mcp"
_MAX_REASON_LENGTH = 500

ENTRY_POINT_GROUPS = {
    "block": "aptl_mcp.blocks",
    "channel": "aptl_mcp.channels",
    "auth": "aptl_mcp.auth",
    "alert_source": "aptl_mcp.alert_sources",
    "command": "aptl_mcp.commands",
}
"""The five kinds of extension that any package may add. Any other kind is a hook, for our features only."""

EXTENSIONS = {
    "auth": {
        "basic": "http.auth:BasicAuth",
        "bearer": "http.auth:BearerAuth",
        "apikey": "http.auth:ApiKeyAuth",
        "custom": "http.auth:CustomAuth",
        "wazuh-jwt": "http.auth:WazuhJwtAuth",
    },
    "block": {"containers": "blocks:CONTAINERS", "api": "blocks:API"},
    "channel": {"ssh": "channels.targets:SSHChannel", "exec": "channels.targets:ExecChannel"},
    "command": {
        "approvals": "cli.approvals:approvals",
        "audit": "cli.audit:audit",
        "call": "cli.call:call",
        "doctor": "cli.doctor:doctor",
        "list": "cli.list_servers:list_servers",
        "plugins": "cli.plugins:list_plugins",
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
        return f"the {_noun(self.kind)} {self.name} of the plug-in {self.package}"

    @property
    def is_ours(self) -> bool:
        return self.package == OUR_PACKAGE

    def load(self, base: type | None = None) -> Any:
        """Import the object, which must be an instance of `base`, or raise `ConfigError`."""
        if self.is_ours:
            return resolve_name(self.target)
        with self.building():
            found = resolve_name(self.target)
        if base and not isinstance(found, base):
            raise self.broken(f"{self.target} is not a {base.__name__}")
        return found

    @contextmanager
    def building(self, but: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
        """Like `blamed`, for code that never awaits. What it prints goes to stderr, as stdout may be JSON."""
        with self.blamed(but=but), redirect_stdout(sys.stdout if self.is_ours else sys.stderr):
            yield

    @contextmanager
    def blamed(
        self, as_error: Callable[[str], Exception] = ConfigError, but: tuple[type[BaseException], ...] = ()
    ) -> Iterator[None]:
        """Run a plug-in's code. If it raises what is not an `AptlError`, raise an error that names it.

        Either way, the error has no secret that is active. The exceptions in `but` pass unchanged.
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            if self.is_ours or isinstance(error, but):
                raise
            if not isinstance(error, AptlError):
                raise as_error(str(self._raised(error))) from None
            error.args = (redact(str(error)),)
            if isinstance(error, ToolError):
                error.details = active_secrets().redact_within(error.details)
            raise

    def broken(self, reason: str) -> ConfigError:
        """Return the error for someone who uses this extension, when it is at fault."""
        return ConfigError(f"Cannot use {self} ({reason}). Update {self.package}, or uninstall it.")

    def _raised(self, error: BaseException) -> ConfigError:
        """In place of a traceback, the plug-in's author gets the last of its lines that ran."""
        package, where = self.target.replace(":", ".").partition(".")[0], ""
        for frame, line in walk_tb(error.__traceback__):
            if (module := frame.f_globals.get("__name__", "")).partition(".")[0] == package:
                where = f", in {module} at line {line}"
        return self.broken(_reason_of(error) + where)


def _reason_of(error: BaseException) -> str:
    """Describe a plug-in's exception on one line, without any config's secrets or the environment's."""
    from .logs import redact_all  # these two would slow `--help`
    from .redaction.names import is_credential_name, is_key_name

    names = (name for name in os.environ if name != "PWD" and (is_credential_name(name) or is_key_name(name)))
    with Secrets(*(os.environ[name] for name in names)).activate():
        text = " ".join(redact_all(str(error)).split())[:_MAX_REASON_LENGTH]
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def find(kind: str, name: str) -> Extension | None:
    """Return the extension of this name. Ours come first, so a plug-in cannot replace one."""
    found = [one for one in ours(kind) if one.name == name]
    found = found or [one for one in installed(kind) if one.name == name]
    if len(found) > 1:
        packages = " and ".join(one.package for one in found)
        raise ConfigError(f"The plug-ins {packages} each add the {_noun(kind)} {name}. Keep only one.")
    return found[0] if found else None


def load(kind: str, name: str) -> Any:
    """Return the object of an extension that is needed, or raise `ConfigError`."""
    if not (extension := find(kind, name)):
        raise ConfigError(f"Nothing that is installed provides the {_noun(kind)} {name}.")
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
    from importlib.metadata import distributions

    # `entry_points()` fails as a whole if any package, plug-in or not, has damaged metadata.
    group, by_package = ENTRY_POINT_GROUPS[kind], dict[str, list[Extension]]()
    for dist in distributions():
        with suppress(OSError, TypeError, ValueError):
            if group in (dist.read_text("entry_points.txt") or ""):
                package = dist.metadata["Name"] or "without a name"
                points = dist.entry_points.select(group=group)
                added = [Extension(kind, one.name, package, _target_in(one.value)) for one in points]
                # Of two copies on the path, the first is the one that is imported.
                by_package.setdefault(package.lower().replace("_", "-"), added)
    return sorted(one for added in by_package.values() for one in added)


def _target_in(entry_point: str) -> str:
    """An entry point may be written with spaces, and with extras, as in `module : object [extra]`."""
    return entry_point.partition("[")[0].replace(" ", "")


def _noun(kind: str) -> str:
    return "auth type" if kind == "auth" else kind.replace("_", " ")


@cache
def _tables() -> dict[str, Mapping[str, Mapping[str, str]]]:
    packages = [one.name for one in iter_modules(features.__path__, f"{features.__name__}.")]
    return {__package__: EXTENSIONS} | {name: import_module(name).EXTENSIONS for name in packages}
