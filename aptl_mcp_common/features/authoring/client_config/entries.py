"""Builds the entry in an MCP client's config file that starts our servers, or connects to a shared lab."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from aptl_mcp_common.config.credentials import (
    crosses_network_in_clear,
    in_clear_refusal,
    require_trusted_with_secrets,
)
from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.config.loading import Draft, config_path
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.config.variables import Variables, found_env_files
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.dispatch.instructions import CLIENT_LIMIT, instructions_for
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.lab import current_lab
from aptl_mcp_common.text.invocation import program

from .formats import FORMATS

_TOKEN_VARIABLE = "APTL_MCP_TOKEN"
_CALL_TIMEOUT_SECONDS = 600  # Gemini CLI's default. Codex's is 60, which a download or a search can exceed.
_TIMEOUT_MARGIN_SECONDS = 60


def build_entry(
    targets: Sequence[str], client: str, *, env_file: str | None, labs: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the text to paste, and notes for the user.

    One entry serves all targets, unless the client would then cut off their instructions. `labs` are
    flags of `serve` that start a lab, and only the first entry has them.
    """
    lab = current_lab()
    here = [lab.read_config(target, env_file) for target in targets]
    env_path = absolute(env_file) if env_file else _working_env_file(here)
    drafts = here if env_file or not env_path else [lab.read_config(target, env_path) for target in targets]
    configs = [draft.validate() for draft in drafts]
    Catalog(configs)  # refuses targets that cannot share a process
    served = dict(zip(targets, configs, strict=True))
    groups = _split_by_instructions(served) if client == "claude-code" else [served]
    entries: dict[str, Any] = {}
    for group in groups:
        # Clients put this name before each tool's name. Catalog has checked that the result is not too long.
        name = next(iter(group.values())).server.name if len(group) == 1 else "aptl"
        name = re.sub(r"[^A-Za-z0-9_-]", "-", name)
        entry = _local_entry(group, client, env_path, () if entries else labs)
        entries[f"{name}-{len(entries) + 1}" if name in entries else name] = entry
    notes = [_where_it_goes(client), *(_instruction_notes(groups) if client == "claude-code" else ())]
    notes += _variable_notes(targets, here, env_path)
    notes += [str(problem) for draft in drafts for problem in draft.unset_variables()]
    return FORMATS[client].render(entries), notes


def _working_env_file(drafts: Sequence[Draft]) -> Path | None:
    """Return this folder's `.env` if the configs use it, as the client starts the server in another folder.

    Raises:
        ConfigError: The file sets the address for a secret that it lacks. To name it would be to trust it.
    """
    file = Path.cwd() / ".env"
    if not any(draft.values.found_in(name) == file for draft in drafts for name in draft.variables):
        return None
    for draft in drafts:
        require_trusted_with_secrets(draft.written, draft.values, file)
    return file


def require_protected(url: str) -> None:
    """Raise `ConfigError` if a client would send its token to this lab in clear."""
    if crosses_network_in_clear(_lab_address(url).geturl()):
        raise ConfigError(in_clear_refusal(url, "--protected-network"))


def shared_lab_entry(url: str, client: str, token: str | None = None) -> tuple[str, list[str]]:
    """Return the text that connects a client to a shared lab, and notes for the user.

    With a `token`, the text is ready to use and is a secret. Without one, it refers to a variable.

    Raises:
        ConfigError: The URL is not that of a lab.
    """
    address, client_format = _lab_address(url), FORMATS[client]
    # mcp-remote allows plain HTTP only to these names, unless it is told otherwise.
    is_plain = address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1")
    notes = [_where_it_goes(client)]
    entry: dict[str, Any]
    if client_format.url_key is None:
        # The header is in a variable because Claude Desktop on Windows splits arguments at spaces.
        arguments = ["-y", "mcp-remote", address.geturl(), "--header", "Authorization:${AUTH_HEADER}"]
        arguments += ["--transport", "http-only", *["--allow-http"] * is_plain]
        entry = {"command": "npx", "args": arguments, "env": {"AUTH_HEADER": f"Bearer {token or 'TOKEN'}"}}
        notes.append("This client reaches the lab through the mcp-remote package, which needs Node.js.")
        notes += [] if token else ["Replace TOKEN with your token."]
    else:
        entry = {"type": "http"} if client_format.has_type else {}
        entry |= {client_format.url_key: address.geturl(), **_credentials(client, token)}
        entry |= _timeout_setting(client, [])
        notes += [] if token else [f"Set {_TOKEN_VARIABLE} to your token, in the client's environment."]
    if crosses_network_in_clear(address.geturl()):
        notes.append("This URL is not https, so anyone on the network can read the token.")
    return client_format.render({"aptl": entry}), notes


def _lab_address(url: str) -> SplitResult:
    """Parse a lab's URL. One without a path gets `/mcp`."""
    try:
        address = urlsplit(url.strip())
        is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        is_valid = False
    # A client would expand a $ as a variable.
    if not is_valid or re.search(r"[\s@?#$]", url.strip()):
        raise ConfigError("The URL must look like https://lab.example:8443/mcp, with no login or query.")
    if address.hostname in ("0.0.0.0", "::"):
        raise ConfigError(f"No client can connect to {address.hostname}. Give the lab's name or address.")
    return address._replace(path=address.path.rstrip("/") or "/mcp")


def _credentials(client: str, token: str | None) -> dict[str, Any]:
    if client == "codex" and not token:
        return {"bearer_token_env_var": _TOKEN_VARIABLE}
    headers = {"Authorization": f"Bearer {token or FORMATS[client].variable.format(_TOKEN_VARIABLE)}"}
    return {"http_headers" if client == "codex" else "headers": headers}


def _where_it_goes(client: str) -> str:
    return f"Add this to {FORMATS[client].file}, and restart the client."


def _local_entry(
    served: Mapping[str, Config], client: str, env_path: Path | None, labs: Sequence[str]
) -> dict[str, Any]:
    command, *arguments = program()
    shipped = shipped_configs()
    arguments += ["serve", *(target if target in shipped else str(absolute(target)) for target in served)]
    arguments += [*labs, *(["--env-file", str(env_path)] if env_path else []), *current_lab().flags]
    return {
        **({"type": "stdio"} if FORMATS[client].has_type else {}),
        "command": command,
        "args": arguments,
        **_timeout_setting(client, served.values()),
        "env": {"APTL_STATE_DIR": str(state_folder())},
    }


def _timeout_setting(client: str, configs: Iterable[Config]) -> dict[str, int]:
    """Return the key that makes the client wait for the slowest call that the configs allow."""
    waits: list[object] = []
    for config in configs:
        waits += [container.max_wait for container in config.containers.values()]
        waits += [api.timeout for api in (config.api, *config.endpoints.values()) if api]
    # A value whose variable is not set is still text.
    longest = max((wait for wait in waits if isinstance(wait, int)), default=0)
    seconds = max(_CALL_TIMEOUT_SECONDS, longest // 1000 + _TIMEOUT_MARGIN_SECONDS)
    if client == "gemini" and seconds > _CALL_TIMEOUT_SECONDS:
        return {"timeout": seconds * 1000}
    return {"tool_timeout_sec": seconds} if client == "codex" else {}


def _instructions_length(served: Mapping[str, Config]) -> int:
    return len(instructions_for(Catalog(list(served.values())).entries.values()))


def _split_by_instructions(served: Mapping[str, Config]) -> list[dict[str, Config]]:
    """Put each target in the first group whose instructions then still fit in Claude Code's limit."""
    groups: list[dict[str, Config]] = []
    for target, config in served.items():
        fitting = (one for one in groups if _instructions_length({**one, target: config}) <= CLIENT_LIMIT)
        if group := next(fitting, None):
            group[target] = config
        else:
            groups.append({target: config})
    return groups or [{}]


def _instruction_notes(groups: Sequence[Mapping[str, Config]]) -> Iterator[str]:
    limit = f"Claude Code keeps only {CLIENT_LIMIT:,} characters of a server's instructions"
    if len(groups) > 1:
        yield f"{limit}, so the targets are split into {len(groups)} entries."
    for group in groups:
        if (length := _instructions_length(group)) > CLIENT_LIMIT:
            yield f"{limit}, and {', '.join(group)} has {length:,}. Shorten its server.instructions."


def _variable_notes(targets: Sequence[str], drafts: Sequence[Draft], env_path: Path | None) -> Iterator[str]:
    """Yield a note about any variables whose values will differ when the client starts the server."""
    names: dict[str, None] = {}
    for path, draft in zip(map(config_path, targets), drafts, strict=True):
        there = Variables.read(env_path, found_env_files(None, path.parent), {})
        # The server reads a project's values for itself.
        used = [name for name in draft.variables if name in os.environ or not current_lab().flags]
        names |= {name: None for name in used if draft.values.get(name) != there.get(name)}
    if names:
        where = env_path or "a file, and name it with --env-file"
        yield f"The client will not have this shell's values of {', '.join(names)}. Put them in {where}."
