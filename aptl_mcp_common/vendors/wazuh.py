"""The tool that writes Wazuh rule files. It is not a query because it has to generate file names."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ..api.client import ServerClient
from ..errors import ToolError
from ..tool import CallContext, Reply, Tool

_DESCRIPTION = (
    "Write detection rules to the manager, in a new file unless filename is given. To change a rule, "
    "write its file again with overwrite: a second file with the same rule id does not replace the first. "
    "Rules apply to live events only after the manager restarts."
)
_ARGUMENTS = {
    "properties": {
        "xml": {
            "type": "string",
            "description": 'Required. <group name="local,"><rule id="100100" level="7">...</rule></group>, '
            "with unused ids from 100000 to 120000.",
        },
        "filename": {"type": "string", "pattern": r"^[\w-]+\.xml$"},
        "overwrite": {"type": "boolean", "description": "Replace the file and all its rules."},
        "params": {"type": "object", "description": "Rarely needed: raw query parameters."},
        "body": {"type": "string", "description": "Alias of xml."},
    }
}


def create_rule(client: ServerClient) -> list[Tool]:
    """Return the rule writer under the name that the `indexer` server uses."""
    return [_rule_writer("create_rule", client)]


def create_detection_rule(client: ServerClient) -> list[Tool]:
    """Return the rule writer under the name that the `wazuh` server uses."""
    return [_rule_writer("create_detection_rule", client)]


def _rule_writer(name: str, client: ServerClient) -> Tool:
    async def run(arguments: Mapping[str, Any], context: CallContext) -> Reply:
        given = {arguments[key] for key in ("xml", "body") if arguments.get(key, "").strip()}
        if len(given) != 1:
            raise ToolError("Invalid arguments. Give the rules once, as xml.")
        named = {key: arguments[key] for key in ("filename", "overwrite") if key in arguments}
        params = {"filename": _new_filename(), **arguments.get("params", {}), **named}
        response = await client.request(
            "PUT", "/rules/files/{filename}", endpoint="manager", params=params, body=given.pop()
        )
        return {
            "endpoint": f"/rules/files/{params['filename']}",
            "method": "PUT",
            "status": response.status,
            "filename": params["filename"],
            "data": response.data,
        }

    return Tool(name, _DESCRIPTION, run, arguments=_ARGUMENTS)


def _new_filename() -> str:
    """Return a name that sorts last. Files load in name order, and a rule must load after its parents."""
    return f"zzz_rules_{datetime.now(UTC):%Y%m%d_%H%M%S_%f}_{secrets.token_hex(2)}.xml"
