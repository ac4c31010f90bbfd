"""The config keys of `exec`, and what needs no container. No test here can find a real docker or kubectl."""

import pytest

from support.agent import agent_for, config_with
from support.command import aptl, saved


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def config_of(**keys):
    return config_with(containers={"box": keys})


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"exec": "docker"}, "exec needs a container_name"),
        ({"exec": "lxc", "container_name": "a"}, "exec: should be 'docker', 'podman' or 'kubectl'"),
        ({"exec": "docker", "container_name": "--privileged"}, "container_name: should be a name"),
        ({"exec": "kubectl", "container_name": "deployment/web"}, "container_name: should be a name"),
        ({"exec": "kubectl", "container_name": "a", "namespace": "-A"}, "namespace: should be a name"),
        ({"exec": "podman", "container_name": "a", "exec_user": "-l"}, "exec_user: should be a name"),
        ({"exec": "podman", "container_name": "a", "ssh_user": "-l"}, "ssh_user: should be a name"),
        ({"exec": "kubectl", "container_name": "a", "exec_user": "b"}, "exec_user: kubectl exec has no such"),
        ({"exec": "docker", "container_name": "a", "namespace": "b"}, "namespace: docker exec has no such"),
        ({"exec": "docker", "container_name": "a", "shell": "cmd"}, "shell: cannot be cmd"),
        ({"exec": "", "container_name": "a", "ssh_user": "b"}, "container_ip: add this key"),
    ],
)
def test_check_names_the_one_key_at_fault(programs, keys, problem):
    for name in "docker", "podman", "kubectl":
        (programs / name).touch(0o755)
    printed = aptl("check", saved(config_of(**keys)), code=1).stdout
    assert problem in printed
    assert "1 problem\n" in printed


def test_check_does_not_ask_for_the_ssh_key_of_a_server_that_uses_exec(programs, monkeypatch):
    assert "ssh_key" in aptl("check", "blue", code=1).stdout
    monkeypatch.setenv("BLUE_EXEC", "docker")
    assert "there is no program docker on PATH" in aptl("check", "blue", code=1).stdout
    (programs / "docker").touch(0o755)
    aptl("check", "blue")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"exec": "docker"}, {"user": "(default)"}),
        ({"exec": "docker", "ssh_user": "kali", "ssh_password": "${NOT_SET}"}, {"user": "kali"}),
        ({"exec": "podman", "ssh_user": "${NOT_SET}", "exec_user": "1000:1000"}, {"user": "1000:1000"}),
        ({"exec": "kubectl", "ssh_user": "kali", "namespace": "n"}, {"user": "(default)", "namespace": "n"}),
    ],
)
async def test_info_describes_the_container_and_needs_no_ssh_variable(keys, expected):
    async with agent_for(config_of(container_name="web", **keys)) as agent:
        info = await agent.ok("info")
    assert info.items() >= {"exec": keys["exec"], "container_name": "web", **expected}.items()
    assert "ssh_port" not in info


@pytest.mark.parametrize("tool", ["run_command", "interactive_session", "list_files"])
async def test_a_program_that_is_missing_or_cannot_start_is_named(programs, tool):
    arguments = {"command": "true"} if tool == "run_command" else {}
    async with agent_for(config_of(exec="podman", container_name="web")) as agent:
        assert "podman is not on the server's PATH" in (await agent.fails(tool, **arguments))["error"]
        (programs / "podman").touch(0o755)
        assert "podman could not be started" in (await agent.fails(tool, **arguments))["error"]
