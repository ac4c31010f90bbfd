import asyncio
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import asyncssh
import psutil
import pytest
from mcp import Client

from aptl_mcp_common import HTTPClient, ToolError, create_mcp_server
from aptl_mcp_common.features.demo.exercise import DemoExercise
from aptl_mcp_common.features.demo.lab import embedded_lab
from support.agent import Agent

DEMO = [sys.executable, "-m", "aptl_mcp_common", "demo"]


@pytest.fixture
def clean_environment():
    """Return an environment with no settings, whose home and temporary folders are in the working folder."""
    for name in "home", "tmp":
        Path(name).mkdir()
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(Path("home").absolute()),
        "TMPDIR": str(Path("tmp").absolute()),
    }


def files_left():
    return sorted(str(path) for path in Path().rglob("*") if path.name not in ("home", "tmp"))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_demo_runs_and_leaves_no_files(clean_environment):
    Path(".env").write_bytes(b"\xff not the demo's business")

    result = subprocess.run(DEMO, env=clean_environment, capture_output=True, text=True, check=True)

    for line in "watching 203.0.113.7 in case-7", "level 12  web-01", "Did you mean session_id?":
        assert line in result.stdout
    assert re.search(r"Actions +3: 2 detected, 1 missed\n", result.stdout)
    assert re.search(r"missed +red-1 +curl -s http://127.0.0.1:\d+/old/config\n", result.stdout)
    assert "no sandbox" in result.stderr
    assert files_left() == [".env"]


async def test_the_exercise_needs_no_curl_on_the_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    exercise = DemoExercise(tmp_path)
    async with exercise.running() as url:
        variables = {"PATH": exercise.search_path()}
        curl = await asyncio.create_subprocess_exec("curl", "-s", f"{url}/admin/", env=variables, stdout=PIPE)

        assert await curl.communicate() == (b"a page\n", None)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_files_or_processes(stop, clean_environment):
    with subprocess.Popen(DEMO, env=clean_environment, stdout=PIPE, stderr=PIPE, text=True) as demo:
        next(line for line in demo.stdout if "session tour is open" in line)
        started = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(stop)
        _, errors = demo.communicate()

    assert "Traceback" not in errors
    assert files_left() == []
    assert all(map(has_ended, started))


async def test_the_lab_hides_the_users_variables_and_ends_what_was_left_running(monkeypatch):
    monkeypatch.setenv("PRIVATE", "hunter2")
    async with embedded_lab() as lab, Client(create_mcp_server(*lab)) as client:
        command = "nohup sleep 600 >/dev/null 2>&1 & echo $! ${PRIVATE-unset}"
        pid, private = (await Agent(client, "demo").ok("run_command", command=command))["output"][
            "stdout"
        ].split()
        left_running = psutil.Process(int(pid))

    psutil.wait_procs([left_running], timeout=0.5)
    assert private == "unset"
    assert has_ended(left_running)


async def test_a_lab_refuses_another_labs_key_token_and_ca():
    async with embedded_lab() as (machine, siem), embedded_lab() as (other_machine, other_siem):
        box, token = machine.container, other_siem.api.auth.token.get_secret_value()
        with pytest.raises(asyncssh.PermissionDenied):
            await asyncssh.connect(
                box.container_ip,
                box.ssh_port,
                username=box.ssh_user,
                client_keys=[other_machine.container.ssh_key],
                known_hosts=None,
                agent_path=None,
                config=None,
            )
        for ca_of, refusal in (siem, "got 401"), (other_siem, "certificate .* was refused"):
            access = {"auth": {"type": "bearer", "token": token}, "ca_cert_path": ca_of.api.ca_cert_path}
            async with HTTPClient(siem.api.base_url, **access) as client:
                with pytest.raises(ToolError, match=refusal):
                    await client.request("GET", "/alerts")


async def test_the_siem_filters_and_finds_alerts():
    async with embedded_lab() as lab, Client(create_mcp_server(*lab)) as client:
        siem = Agent(client, "siem")

        assert [one["id"] for one in (await siem.ok("list_alerts", min_level=7))["data"]["alerts"]] == [
            "3",
            "4",
            "5",
        ]
        assert (await siem.ok("get_alert", id=4))["data"]["agent"] == "db-01"
        assert (await siem.fails("get_alert", id="9"))["status"] == 404
