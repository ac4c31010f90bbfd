"""Runs the `aptl-mcp` command in this process."""

import json
from pathlib import Path

from click.testing import CliRunner

from aptl_mcp_common.cli import main


def aptl(*arguments, code=0, typed=None):
    """Run a command, check that it exits with `code`, and return its result. `typed` is its stdin."""
    result = CliRunner().invoke(main, list(map(str, arguments)), input=typed, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def aptl_json(*arguments, code=0):
    return json.loads(aptl(*arguments, "--json", code=code).stdout)


def saved(document, name="config.json"):
    """Write bytes or a JSON value to a file, and return its path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    return path
