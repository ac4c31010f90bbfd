"""The harvest of APTL's captures: on a real Docker engine, and with a script for a `docker` that fails."""

import os
from pathlib import Path

import pytest

from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.shell import harvest
from support.agent import agent_for, config_with
from support.command import saved
from support.docker import docker_engine
from support.jobs import eventually
from support.sshd import ssh_server


@pytest.fixture(scope="module")
def config():
    with ssh_server() as box:
        yield config_with(containers={"box": box.container(capture_container_name="sidecar")})


@pytest.fixture
def docker(monkeypatch):
    def write(script):
        path = saved(f"#!/bin/sh\n{script}".encode(), "docker").absolute()
        path.chmod(0o755)
        monkeypatch.setenv("APTL_DOCKER_BIN", str(path))

    return write


def harvested(run, name):
    return state_folder() / "runs" / run / "kali-side" / name


@pytest.fixture
def sidecar(monkeypatch):
    """A container whose captures are the folder `container`."""
    Path("container").mkdir()
    with docker_engine() as engine:
        engine.run_container("sidecar", "--volume", f"{Path('container').absolute()}:/var/log/aptl/captures")
        monkeypatch.setenv("APTL_DOCKER_BIN", str(engine.bin / "docker"))
        yield


@pytest.mark.root
async def test_closing_expiry_and_exit_harvest_into_the_run_that_the_shell_began_in(config, sidecar):
    for name in ("one/closed", "one/idle", "one/sessions/open", "_audit"):
        saved(b"typed", f"container/{name}/log").chmod(0o644)
    outside = saved(b"", "outside")
    outside.chmod(0o644)
    Path("container/one/closed/link").symlink_to(outside.absolute())
    saved({"trace_id": "one"}, state_folder() / "trace-context.json")

    async with agent_for(config) as agent:
        await agent.ok("interactive_session", session_id="closed")
        await agent.ok("interactive_session", session_id="open")
        await agent.ok("interactive_session", session_id="idle", timeout_ms=1)
        saved({"trace_id": "two"}, state_folder() / "trace-context.json")
        await agent.ok("close_session", session_id="closed")
        for name in ("closed", "idle"):
            await eventually((harvested("one", name) / "log").exists)
        assert not harvested("one", "open").exists()

    for name in ("closed", "idle", "open"):
        for file in ("log", "_global/audit/log"):
            path = harvested("one", name) / file
            assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"typed", 0o600)
            assert path.parent.stat().st_mode & 0o777 == 0o700
    assert outside.stat().st_mode & 0o777 == 0o644


async def test_each_command_and_each_new_shell_of_a_session_is_harvested(config, docker):
    docker('echo "$2" >> asked')
    async with agent_for(config) as agent:
        recording_id = (await agent.ok("run_command", command="true"))["output"]["sessionId"]
        await agent.ok("interactive_session", session_id="s")
        await agent.ok("session_command", session_id="s", command="exit")
        await agent.ok("session_command", session_id="s", command="true")

    asked = Path("asked").read_text()
    for start in (f"{recording_id}/.", "s/.", "s-"):
        assert f"sidecar:/var/log/aptl/captures/_unbound/{start}" in asked


@pytest.mark.parametrize(
    ("script", "logged"),
    [("echo No such container >&2; exit 1", "No such container"), ("exec sleep 600", "took more than")],
)
async def test_a_failed_harvest_is_logged_and_fails_no_call(
    config, docker, script, logged, monkeypatch, caplog
):
    docker(script)
    monkeypatch.setattr(harvest, "COPY_SECONDS", 0.2 if "sleep" in script else 60)
    async with agent_for(config) as agent:
        await agent.ok("run_command", command="true")

    assert logged in caplog.text


async def test_a_stuck_docker_holds_up_no_reply_and_does_not_outlive_the_server(config, docker, monkeypatch):
    docker("echo $$ > pid.new; mv pid.new pid; exec sleep 600")
    monkeypatch.setattr(harvest, "EXIT_SECONDS", 0)
    async with agent_for(config) as agent:
        await agent.ok("run_command", command="true")
        await eventually(Path("pid").exists)
        await agent.ok("run_command", command="true")

    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)
