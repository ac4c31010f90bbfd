"""Programs and data that are not part of the project. A test that needs a missing one skips."""

import os
import re
from pathlib import Path

import pytest

from .programs import in_cache, on_system, package_of

PROJECT = Path(__file__).parents[2]
SHARED = Path(os.environ.get("APTL_TEST_DATA") or PROJECT.parent / "shared")


def shared_file(relative):
    """Return the path of a file or folder of the outside data."""
    path = SHARED / relative
    if not path.exists():
        missing = path if SHARED.exists() else SHARED
        pytest.skip(f"{missing} is missing: set APTL_TEST_DATA to the outside data (docs/contributing.md)")
    return path


def documented_servers():
    """Return the servers that the docs describe. A clone may have others, for its own lab."""
    return re.findall(r"^## (\S+)$", (PROJECT / "docs/tool-reference.md").read_text(), re.MULTILINE)


def program(name):
    """Return the path of a program in the table of programs.py. The cache's copy comes first."""
    if found := in_cache(name) or on_system(name):
        return found
    package = package_of(name)
    if package.download:
        pytest.skip(f"{package.name} is not installed: `tox -e programs` downloads it")
    pytest.skip(f"{package.name} is not installed: on Debian, run `sudo apt install {package.debian}`")
