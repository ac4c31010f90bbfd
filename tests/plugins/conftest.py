import os
import shutil
import subprocess
import sys
import sysconfig
from itertools import count
from textwrap import dedent

import pytest

from aptl_mcp_common import plugins
from support.oauth import oauth_provider
from support.outside import PROJECT

_numbers = count()


@pytest.fixture
def use_packages(monkeypatch):
    """Return a function that puts a folder of packages on the path, of this process and of its children."""

    def use(folder):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        plugins.installed.cache_clear()

    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    yield use
    plugins.installed.cache_clear()


@pytest.fixture(scope="session")
def example_site(tmp_path_factory):
    """Build the example's wheel, and return the folder that it is installed in."""
    folder = tmp_path_factory.mktemp("example")
    source = folder / "source"
    shutil.copytree(PROJECT / "examples/plugin", source, ignore=shutil.ignore_patterns("build", "*.egg-info"))
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
    install = ["install", "--no-index", "--no-deps", "--target", folder / "site", *source.glob("dist/*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--isolated", *install], check=True)
    return folder / "site"


@pytest.fixture
def example(example_site, use_packages):
    use_packages(example_site)


@pytest.fixture
def install(tmp_path, use_packages):
    """Return a function that installs a module, whose `Thing` is the extension of this kind and name."""

    def install(kind, source, name="odd", package="odd-plugin"):
        module = f"odd_{next(_numbers)}"
        (metadata := tmp_path / module / f"{package.replace('-', '_')}-1.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(
            f"[{plugins.ENTRY_POINT_GROUPS[kind]}]\n{name} = {module} : Thing [extra]\n"
        )
        (tmp_path / module / f"{module}.py").write_text(f"from aptl_mcp_common import *\n{dedent(source)}")
        use_packages(tmp_path / module)
        return module

    return install


@pytest.fixture
async def provider(example):
    async with oauth_provider() as provider:
        yield provider
