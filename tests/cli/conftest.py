import pytest

from support.sshd import ssh_server


@pytest.fixture(scope="session")
def box():
    with ssh_server() as server:
        yield server
