"""Programs and data that the project does not carry. Without them a test skips, but never in CI."""

import os
import shutil
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("APTL_TEST_DATA") or PROJECT.parent / "shared")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = Path(os.environ.get("APTL_TEST_TOOLS") or _CACHE / "aptl-mcp-test")


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared_file(relative):
    path = SHARED / relative
    if not path.exists():
        unavailable(f"{path} is missing; APTL_TEST_DATA names the folder of outside data")
    return path


def installed(relative):
    path = TOOLS / relative
    return path if path.exists() else unavailable(f"{path} is missing; .ci/run shows how to install it")


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin:{TOOLS}/pwsh/bin")
    return found or unavailable(f"{name} is not installed; .ci/run shows how to install it")
