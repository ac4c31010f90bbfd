"""How each MCP client lists its servers in its settings."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class ClientFormat(NamedTuple):
    """The settings file of one client."""

    file: str
    """Where the user finds the file."""
    servers_key: str = "mcpServers"
    has_type: bool = False
    """Whether an entry states its transport as `type`."""
    url_key: str | None = "url"
    """The key of a remote server's URL, or None if the client can only start programs."""
    variable: str = "${{{}}}"
    """A template for the text that the client replaces with an environment variable."""
    suffix: str = ".json"

    def render(self, entries: Mapping[str, Any]) -> str:
        """Return the text of a settings file that has these entries, by name."""
        import tomli_w

        document = {self.servers_key: entries}
        if self.suffix == ".toml":
            return tomli_w.dumps(document).rstrip()
        return json.dumps(document, indent=2, ensure_ascii=False)


FORMATS = {
    "claude-desktop": ClientFormat(
        "claude_desktop_config.json (Settings, Developer, Edit Config)", url_key=None
    ),
    "claude-code": ClientFormat(".mcp.json in your project", has_type=True),
    "cursor": ClientFormat(
        "~/.cursor/mcp.json, or .cursor/mcp.json in your project", has_type=True, variable="${{env:{}}}"
    ),
    "vscode": ClientFormat(
        ".vscode/mcp.json in your workspace", "servers", has_type=True, variable="${{env:{}}}"
    ),
    "codex": ClientFormat("~/.codex/config.toml", "mcp_servers", suffix=".toml"),
    "gemini": ClientFormat(
        "~/.gemini/settings.json, or .gemini/settings.json in your project", url_key="httpUrl"
    ),
}
