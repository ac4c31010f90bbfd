from contextlib import ExitStack
from functools import cache

import pytest

from aptl_mcp_common import SSHConnectionManager
from support.agent import agent_for, config_with
from support.sshd import POSIX_KINDS, ssh_server
from support.windows import windows_targets


@pytest.fixture(scope="session")
def server_of():
    """One server of each kind for the whole run, started when first needed."""
    with ExitStack() as servers:
        yield cache(lambda kind: servers.enter_context(ssh_server(kind)))


@pytest.fixture(scope="session")
def windows():
    with windows_targets() as targets:
        yield targets


@pytest.fixture(autouse=True)
def patience_with_a_busy_machine(monkeypatch):
    """So that no test turns on how fast the target logs in to end a job."""
    monkeypatch.setattr("aptl_mcp_common.shell.job._STOP_TIMEOUT", 60)
    monkeypatch.setattr("aptl_mcp_common.shell.manager._CLEANUP_TIMEOUT", 30)
    monkeypatch.setattr("aptl_mcp_common.shell.drivers.processes._BATCH_TIMEOUT", 30)


@pytest.fixture(params=POSIX_KINDS)
def kind(request):
    return request.param


@pytest.fixture
def server(server_of, kind):
    """Each kind in turn, unless the test narrows `kind` with parametrize."""
    return server_of(kind)


@pytest.fixture
async def manager():
    async with SSHConnectionManager() as manager:
        yield manager


@pytest.fixture
async def session(manager, server):
    return await manager.open_session(server.target())


@pytest.fixture
async def agent(server):
    """An agent that has the interactive session `s` open."""
    async with agent_for(config_with(containers={"box": server.container()})) as agent:
        await agent.ok("interactive_session", session_id="s")
        yield agent
