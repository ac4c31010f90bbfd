import shutil

import pytest

from support.command import aptl
from support.lilrae import make_project, running_lab


@pytest.fixture(scope="session")
def pristine_project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("lilrae") / "a lab")


@pytest.fixture
def project(pristine_project, tmp_path):
    return shutil.copytree(pristine_project, tmp_path / "a lab")


@pytest.fixture(scope="session")
def stopped_lab(pristine_project, tmp_path_factory):
    """A lab with our servers installed. A test starts its own run, and stops it."""
    project = shutil.copytree(pristine_project, tmp_path_factory.mktemp("lilrae") / "a lab")
    aptl("lilrae", "install", project)
    with running_lab(project) as lab:
        yield lab


@pytest.fixture
def lab(stopped_lab):
    yield stopped_lab
    stopped_lab.clean_up()
