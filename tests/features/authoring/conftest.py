from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from support.https import https_service
from support.sshd import ssh_server


@pytest.fixture
def serve_https():
    """Starts services on another thread, since a command runs an event loop of its own."""
    with start_blocking_portal() as portal, ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(
            portal.wrap_async_context_manager(https_service(*given, **options))
        )


@pytest.fixture(scope="session")
def box():
    with ssh_server() as server:
        yield server
