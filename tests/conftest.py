import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import settings

from support.https import https_service

pytest_plugins = ["support.skips"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under `&` or nohup these signals are ignored, and the programs under test would inherit that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Keep each test away from the developer's home, state, SSH agent and working folder."""
    # pytest's own mktemp lists all earlier folders each time, which is slow in a long run.
    private = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))
    for name in "home", "state", "cwd":
        (private / name).mkdir()
    monkeypatch.setenv("HOME", str(private / "home"))
    monkeypatch.setenv("APTL_STATE_DIR", str(private / "state"))
    for name in "SSH_AUTH_SOCK", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(private / "cwd")


@pytest.fixture
def serve_https():
    """Starts services on another thread, since a command runs an event loop of its own."""
    with start_blocking_portal() as portal, ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(
            portal.wrap_async_context_manager(https_service(*given, **options))
        )
