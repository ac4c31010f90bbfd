"""Writes the config and the entry point of a new server."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from aptl_mcp_common.config.credentials import crosses_network_in_clear, in_clear_refusal
from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.config.loading import MAX_CONFIG_BYTES, Draft
from aptl_mcp_common.config.shipped import schema_path, shipped_configs
from aptl_mcp_common.config.variables import unset_within
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.text.wording import counted

from ..openapi.logins import Login

# The name counts twice towards the limit on a tool name's length: as the server's name and as the prefix.
MAX_SERVER_NAME_LENGTH = 18

_ENTRY_POINT = """\
from pathlib import Path
from aptl_mcp_common import start_server

start_server(Path(__file__).with_name({config_name}))
"""
_PROJECT_ENTRY_POINT = """\
from pathlib import Path

from aptl_mcp_common import start_server

start_server(Path(__file__).parents[1] / {config})
"""
_GUIDE = "docs/contributing.md"
_SCHEMA_IN_PROJECT = "./schema/config.json"


class Scaffold:
    """A new server's config while it is being put together. It refers to secrets only by variable."""

    def __init__(self, name: str, output: str | None) -> None:
        self.name = name
        self.blocks: dict[str, Any] = {}
        self.title = ""
        if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_-]{{0,{MAX_SERVER_NAME_LENGTH - 1}}}", self.name):
            raise ConfigError(
                "NAME is the prefix of each tool's name, so it must be a letter followed by up to "
                f"{MAX_SERVER_NAME_LENGTH - 1} letters, digits, _ or -. To choose the file, use --output."
            )
        self._config = absolute(output or f"{self.name}.json")
        if os.path.isdir(self._config) or (output or "").endswith(("/", os.sep)):  # noqa: PTH112
            self._config /= f"{self.name}.json"
        if self._config.suffix == ".py":
            raise ConfigError("--output must name the config, such as web.json, and not the entry point.")
        self._entry_point = _entry_point_of(self._config)
        for path in (self._config, self._entry_point):
            if os.path.lexists(path):
                raise ConfigError(
                    f"{path} already exists and was not changed. Choose another NAME or --output, "
                    "or give --add to add a spec's operations to it."
                )

    def add_container(self, host: str, port: int, user: str, key: str | None, shell: str) -> None:
        login = (
            {"ssh_key": self._path_for_config(key)}
            if key
            else {"ssh_password": self.variable("SSH_PASSWORD")}
        )
        container = {"container_ip": host, "ssh_port": port, "ssh_user": user, **login, "shell": shell}
        self.blocks["containers"] = {self.name: container}

    def add_api(self, url: str, login: Login, ca_cert: str | None, *, protected_network: bool) -> None:
        account = {"username": self.variable("USERNAME"), "password": self.variable("PASSWORD")}
        # A word such as `token` needs a space after it, and `key=` does not.
        prefix = f"{login.prefix} " if login.prefix[-1:].isalnum() else login.prefix
        credentials = {
            "basic": account,
            "bearer": {"token": self.variable("TOKEN")},
            "apikey": {"header": login.header, "apiKey": prefix + self.variable("API_KEY")},
            "wazuh-jwt": account | {"auth_url": f"{url.rstrip('/')}/security/user/authenticate"},
        }
        self.blocks["api"] = {
            "baseUrl": url,
            **({"auth": {"type": login.type, **credentials[login.type]}} if login.type != "none" else {}),
            "ca_cert_path": self._path_for_config(ca_cert) if ca_cert else self.variable("CA_CERT:-"),
            **({"protected_network": True} if protected_network else {}),
        }
        if login.type != "none" and crosses_network_in_clear(url) and not protected_network:
            raise ConfigError(f"{in_clear_refusal(url, '--protected-network')} Nothing was written.")

    def variable(self, suffix: str) -> str:
        """Return a reference to one of this server's variables, such as `${WEB_TOKEN}`."""
        return f"${{{self.name.upper().replace('-', '_')}_{suffix}}}"

    def write(self, notes: Sequence[str] = ()) -> str:
        """Write both files or neither, and return a message that says what to do next."""
        server = {
            "name": self.name,
            "toolPrefix": self.name,
            **({"targetName": self.title} if self.title else {}),
        }
        # A path of this machine would be wrong in every other clone.
        has_schema = (self._config.parent / _SCHEMA_IN_PROJECT).is_file()
        schema = _SCHEMA_IN_PROJECT if has_schema else schema_path().as_uri()
        document = {"$schema": schema, "server": server, **self.blocks}
        draft = Draft.read(document, None)
        tools = len(Catalog([draft.validate()]).entries)
        _create_all_or_none(
            {self._config: config_text(document), self._entry_point: self._entry_point_text()}
        )
        config, entry_point = map(_display_path, (self._config, self._entry_point))
        lines = [
            f"Wrote {config}, with {counted(tools, 'tool')}, and its entry point {entry_point}.",
            *notes,
        ]
        if has_schema and (self._config.parent.parent / _GUIDE).is_file():
            lines.append(f'To ship it, see "A shipped server" in {_GUIDE}.')
        elif (stem := self._config.stem) in shipped_configs():
            lines.append(f"Always refer to it as {config}, because plain {stem} means the shipped server.")
        if unset := {name: None for _, value in unset_within(draft.document) for name in value.names}:
            lines.append(f"Set {', '.join(unset)} in a .env file beside the config, or in the environment.")
        return "\n".join([*lines, f"Next: aptl-mcp doctor {shlex.quote(config)}"])

    def _entry_point_text(self) -> str:
        name = self._config.name
        if self._entry_point.parent == self._config.parent:
            return _ENTRY_POINT.format(config_name=json.dumps(name, ensure_ascii=False))
        return _PROJECT_ENTRY_POINT.format(config=json.dumps(f"configs/{name}", ensure_ascii=False))

    def _path_for_config(self, typed: str) -> str:
        """Convert a path relative to the working directory into one that is right in the config."""
        is_usable_as_typed = typed.startswith(("~", "${")) or self._config.parent == Path.cwd()
        return typed if is_usable_as_typed else str(absolute(typed))


def with_flags(login: Login, flags: Mapping[str, Any]) -> Login:
    """Return a login as --auth, --header and --prefix change it."""
    kind = flags["auth"] or ("apikey" if flags["header"] or flags["prefix"] else login.type)
    declared = Login(kind, flags["header"]) if flags["header"] else login
    return Login(kind, declared.header, flags["prefix"] or declared.prefix)


def config_text(document: dict[str, Any]) -> str:
    """Return the content of a config's file. Raises `ConfigError` if it is too large to be loaded."""
    content = f"{json.dumps(document, indent=2, ensure_ascii=False)}\n".encode(errors="backslashreplace")
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"The config would exceed {MAX_CONFIG_BYTES:,} bytes. Choose fewer operations.")
    return content.decode()


def _entry_point_of(config: Path) -> Path:
    """Return the entry point's path: in `servers/` if that is beside `configs/`, else by its config."""
    servers, stem = config.parent.parent / "servers", config.stem
    in_project = config.parent.name == "configs" and servers.is_dir()
    # Python looks beside a script first, so http.py would shadow the standard library's module.
    shadows_a_module = stem.isidentifier() and _is_installed(stem, servers if in_project else config.parent)
    if not in_project:
        return config.with_name(f"{stem}{'_server' * shadows_a_module}.py")
    if shadows_a_module:
        raise ConfigError(
            f"servers/{stem}.py would hide Python's module {stem} from every server there. "
            f"Give another file name, as in --output configs/{stem}_lab.json."
        )
    return servers / f"{stem}.py"


def _is_installed(module: str, folder: Path) -> bool:
    found = find_spec(module)
    return bool(found and found.origin and Path(found.origin).parent != folder)


def _display_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _create_all_or_none(files: dict[Path, str]) -> None:
    created: list[Path] = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
                created.append(path)
                file.write(text)
    except OSError as error:
        for one in created:
            one.unlink()
        raise ConfigError(f"Cannot write {error.filename or path}: {error.strerror}.") from None
