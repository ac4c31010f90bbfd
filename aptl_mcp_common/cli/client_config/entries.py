"""The entry that makes an MCP client start our servers."""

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


class _Format(NamedTuple):
    table: str
    typed: bool
    file: str


_FORMATS = {
    "claude-desktop": _Format(
        "mcpServers", False, "claude_desktop_config.json (Settings, Developer, Edit Config)"
    ),
    "claude-code": _Format("mcpServers", True, ".mcp.json in your project"),
    "cursor": _Format("mcpServers", True, "~/.cursor/mcp.json, or .cursor/mcp.json in your project"),
    "vscode": _Format("servers", True, ".vscode/mcp.json in your workspace"),
    "codex": _Format("mcp_servers", False, "~/.codex/config.toml"),
}


def client_config(
    targets: Sequence[str], client: str, *, env_file: str | None, demo: bool
) -> tuple[str, list[str]]:
    """The text to paste, and notes for the person who pastes it. One process serves all targets."""
    # The client starts elsewhere, and would not find the working folder's file.
    chosen = absolute(env_file or ".env") if env_file or is_file(Path(".env")) else None
    drafts = [Draft.read(target, chosen) for target in targets]
    configs = [draft.validate() for draft in drafts]
    if configs:
        Catalog(configs)  # refuses targets that cannot share a process
    command, *arguments = _program()
    arguments += ["serve", *(one if one in shipped_configs() else str(absolute(one)) for one in targets)]
    arguments += ["--demo"] * demo + (["--env-file", str(chosen)] if chosen else [])
    form = _FORMATS[client]
    entry = {"command": command, "args": arguments, "env": {"APTL_STATE_DIR": str(state_folder())}}
    # The catalog has made sure that a server's own name leaves room for its tools' names.
    name = configs[0].server.name if len(configs) == 1 else "aptl"
    name = re.sub(r"[^A-Za-z0-9_-]", "-", name)
    document = {form.table: {name: {"type": "stdio", **entry} if form.typed else entry}}
    text = (
        tomli_w.dumps(document) if client == "codex" else json.dumps(document, indent=2, ensure_ascii=False)
    )
    notes = [f"Add this to {form.file}, and restart the client."]
    notes += _differences(targets, chosen, implied=not env_file)
    notes += [str(problem) for draft in drafts for problem in draft.unset_variables()]
    return text.rstrip(), notes


def _program() -> list[str]:
    script = shutil.which("aptl-mcp", path=sysconfig.get_path("scripts"))
    # -P, or a file in the client's working folder could stand in for one of our modules.
    return [script] if script else [sys.executable, "-P", "-m", "aptl_mcp_common"]


def _differences(targets: Sequence[str], chosen: Path | None, *, implied: bool) -> Iterator[str]:
    """A note on the variables that have one value here, and will have another under the client."""
    names: dict[str, None] = {}
    for path in map(config_path, targets):
        here, _ = read_variables(env_files(Path.cwd(), path.parent, None if implied else chosen), os.environ)
        there, _ = read_variables(env_files(None, path.parent, chosen), {})
        used = variables_in(read_text(path, MAX_CONFIG_BYTES))
        names |= {name: None for name in used if here.get(name) != there.get(name)}
    if names:
        where = chosen or "a file, and name it with --env-file"
        yield f"The client will not have this shell's values of {', '.join(names)}. Put them in {where}."
