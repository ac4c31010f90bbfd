import pytest

from support.sshd import ssh_server


@pytest.fixture(scope="package")
def box():
    with ssh_server() as box:
        yield box
