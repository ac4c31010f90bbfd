"""Builds the entry in an MCP client's config file that starts our servers."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tomli_w

from ...config.files import absolute, is_file, read_text
from ...config.loading import MAX_CONFIG_BYTES, Draft, config_path
from ...config.shipped import shipped_configs
from ...config.variables import env_files, read_variables, variables_in
from ...dispatch.catalog import Catalog
from ...util.files import state_folder


class _ClientFormat(NamedTuple):
    """How one client lists its servers: under which key, whether with a `type`, and in which file."""

    servers_key: str
    has_type: bool
    file: str


_FORMATS = {
    "claude-desktop": _ClientFormat(
        "mcpServers", False, "claude_desktop_config.json (Settings, Developer, Edit Config)"
    ),
    "claude-code": _ClientFormat("mcpServers", True, ".mcp.json in your project"),
    "cursor": _ClientFormat("mcpServers", True, "~/.cursor/mcp.json, or .cursor/mcp.json in your project"),
    "vscode": _ClientFormat("servers", True, ".vscode/mcp.json in your workspace"),
    "codex": _ClientFormat("mcp_servers", False, "~/.codex/config.toml"),
}


def build_entry(
    targets: Sequence[str], client: str, *, env_file: str | None, demo: bool
) -> tuple[str, list[str]]:
    """Return the text to paste, and notes for the user. The entry serves all targets from one process."""
    # The client starts the server in another folder, so a .env in this one must be named explicitly.
    env_path = absolute(env_file or ".env") if env_file or is_file(Path(".env")) else None
    drafts = [Draft.read(target, env_path) for target in targets]
    configs = [draft.validate() for draft in drafts]
    if configs:
        Catalog(configs)  # refuses targets that cannot share a process
    command, *arguments = _program()
    shipped = shipped_configs()
    arguments += ["serve", *(target if target in shipped else str(absolute(target)) for target in targets)]
    arguments += ["--demo"] * demo + (["--env-file", str(env_path)] if env_path else [])
    client_format = _FORMATS[client]
    entry = {"command": command, "args": arguments, "env": {"APTL_STATE_DIR": str(state_folder())}}
    # Clients put this name before each tool's name. Catalog has checked that the result is not too long.
    name = configs[0].server.name if len(configs) == 1 else "aptl"
    name = re.sub(r"[^A-Za-z0-9_-]", "-", name)
    if client_format.has_type:
        entry = {"type": "stdio", **entry}
    document = {client_format.servers_key: {name: entry}}
    text = (
        tomli_w.dumps(document) if client == "codex" else json.dumps(document, indent=2, ensure_ascii=False)
    )
    notes = [f"Add this to {client_format.file}, and restart the client."]
    notes += _variable_notes(targets, env_path, implied=not env_file)
    notes += [str(problem) for draft in drafts for problem in draft.unset_variables()]
    return text.rstrip(), notes


def _program() -> list[str]:
    """Return the command line that starts this installation of aptl-mcp."""
    script = shutil.which("aptl-mcp", path=sysconfig.get_path("scripts"))
    # Without -P, a file in the client's working folder could shadow one of our modules.
    return [script] if script else [sys.executable, "-P", "-m", "aptl_mcp_common"]


def _variable_notes(targets: Sequence[str], env_path: Path | None, *, implied: bool) -> Iterator[str]:
    """Yield a note about any variables whose values will differ when the client starts the server."""
    names: dict[str, None] = {}
    for path in map(config_path, targets):
        files_here = env_files(Path.cwd(), path.parent, None if implied else env_path)
        here, _ = read_variables(files_here, os.environ)
        there, _ = read_variables(env_files(None, path.parent, env_path), {})
        used = variables_in(read_text(path, MAX_CONFIG_BYTES))
        names |= {name: None for name in used if here.get(name) != there.get(name)}
    if names:
        where = env_path or "a file, and name it with --env-file"
        yield f"The client will not have this shell's values of {', '.join(names)}. Put them in {where}."
