import inspect
import re
import shutil
import subprocess
import sys
import typing
from operator import attrgetter
from zipfile import ZipFile

import pytest

import aptl_mcp_common
from support.outside import PROJECT

PACKED_AT = {"aptl_mcp_common": "", "configs": "aptl_mcp_common/", "servers": "aptl_mcp_common/"}


@pytest.mark.parametrize("name", aptl_mcp_common.__all__)
def test_each_public_name_can_be_imported(name):
    assert getattr(aptl_mcp_common, name).__name__ in (name, "Annotated")


def test_no_other_name_is_offered():
    for_type_checkers = re.findall(
        r"^    from \.\S+ import (\w+) as ", inspect.getsource(aptl_mcp_common), re.M
    )
    assert sorted(for_type_checkers) == aptl_mcp_common.__all__
    assert not hasattr(aptl_mcp_common, "create_server")


def test_dir_lists_the_public_names():
    assert dir(aptl_mcp_common) == sorted([*aptl_mcp_common.__all__, "__version__"])


@pytest.mark.parametrize(
    "function",
    [
        *(name for name in aptl_mcp_common.__all__ if name.islower()),
        "HTTPClient.request",
        "ServerClient.request",
        "PersistentSession.run",
        *(f"SSHConnectionManager.{name}" for name in ("run", "open_session", "session", "sessions")),
    ],
)
def test_the_type_that_a_public_function_returns_is_public(function):
    returned = inspect.signature(attrgetter(function)(aptl_mcp_common), eval_str=True).return_annotation
    public = [getattr(aptl_mcp_common, name) for name in aptl_mcp_common.__all__]

    for one in (returned, *typing.get_args(returned)):
        assert one in public or not getattr(one, "__module__", "").startswith("aptl_mcp_common")


def test_the_wheel_holds_every_source_file_under_the_one_package(tmp_path):
    for folder in PACKED_AT:
        shutil.copytree(
            PROJECT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    expected = {
        prefix + path.relative_to(tmp_path).as_posix()
        for folder, prefix in PACKED_AT.items()
        for path in (tmp_path / folder).rglob("*")
        if path.is_file()
    }
    for name in "pyproject.toml", "setup.py", "README.md":
        shutil.copy(PROJECT / name, tmp_path)

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)

    with ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert {"aptl_mcp_common/configs/red.json", "aptl_mcp_common/servers/red.py"} <= expected


def test_no_pattern_repeats_a_group_possessively():
    """Python 3.11.2, which Debian 12 has, matches those wrongly. An atomic group does the same job."""
    sources = (PROJECT / "aptl_mcp_common").rglob("*.py")
    possessive_group = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")

    assert [path.name for path in sources if possessive_group.search(path.read_text())] == []
