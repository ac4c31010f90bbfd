from contextlib import ExitStack
from functools import cache

import pytest

from aptl_mcp_common import SSHConnectionManager
from aptl_mcp_common.channels.exec.target import ExecTarget
from support.agent import agent_for, config_with
from support.docker import docker_engine
from support.jobs import end, unique_sleep
from support.podman import rootless_podman
from support.sshd import POSIX_KINDS, ssh_server
from support.windows import windows_targets


@pytest.fixture(scope="session")
def server_of():
    """Return a function that gives the run's one server of a kind, and starts it on first use."""
    with ExitStack() as servers:
        yield cache(lambda kind: servers.enter_context(ssh_server(kind)))


@pytest.fixture(scope="session")
def windows():
    with windows_targets() as targets:
        yield targets


@pytest.fixture(autouse=True)
def long_stop_timeouts(monkeypatch):
    """Allow more time to end a job, so that no test depends on how fast a busy machine logs in."""
    monkeypatch.setattr("aptl_mcp_common.shell.job._STOP_TIMEOUT", 60)
    monkeypatch.setattr("aptl_mcp_common.shell.manager._CLEANUP_TIMEOUT", 30)
    monkeypatch.setattr("aptl_mcp_common.shell.processes.ending._BATCH_TIMEOUT", 30)


@pytest.fixture(params=POSIX_KINDS)
def kind(request):
    return request.param


@pytest.fixture
def server(server_of, kind):
    """Return a server of each kind in turn, unless the test parametrizes `kind` itself."""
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
    """Yield an agent that has the interactive session `s` open."""
    async with agent_for(config_with(containers={"box": server.container()})) as agent:
        await agent.ok("interactive_session", session_id="s")
        yield agent


@pytest.fixture(scope="session")
def podman():
    with rootless_podman() as podman:
        yield podman


@pytest.fixture(scope="session")
def docker():
    with docker_engine() as docker:
        docker.run_container("lab")
        yield docker


@pytest.fixture
def engine(request, monkeypatch):
    """Return the test's engine, and make sure that it finds none of the machine's own."""
    engine = request.getfixturevalue(request.param)
    monkeypatch.setenv("PATH", str(engine.bin))
    return engine


@pytest.fixture
def lab(engine):
    return ExecTarget(engine.program, "lab")


@pytest.fixture
def sleeps():
    commands = [unique_sleep() for _ in range(4)]
    yield commands
    for command in commands:
        end(command)
