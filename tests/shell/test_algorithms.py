"""Old servers' algorithms, and the ways to write an address."""

import re
from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, SSHTarget, ToolError, load_config
from aptl_mcp_common.channels.ssh.algorithms import AlgorithmSettings
from support.agent import config_with
from support.sshd import ssh_server


@pytest.mark.parametrize(
    "settings",
    [
        ["Ciphers aes128-cbc"],
        ["KexAlgorithms diffie-hellman-group1-sha1"],
        ["MACs hmac-md5", "Ciphers aes128-ctr"],
    ],
)
async def test_the_error_names_a_line_that_makes_an_old_server_work(manager, settings):
    with ssh_server(settings=settings) as server:
        with pytest.raises(ToolError) as refusal:
            await manager.run(server.target(), "true")
        line = re.search("`(.*)`", str(refusal.value))[1]
        assert (line, refusal.value.details["config_key"]) == (settings[0].replace(" ", " +"), "ssh_config")
        Path("config").write_text(f"Host 127.0.0.1\n  {line}\n")
        assert (await manager.run(server.target(ssh_config="config"), "echo in")).stdout == "in\n"
        await manager.close()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("+ssh-dss", ["ssh-ed25519", "ssh-rsa", "ssh-dss"]),
        ("-*rsa", ["ssh-ed25519"]),
        ("ssh-rsa,unknown", ["ssh-rsa"]),
    ],
)
def test_host_key_algorithms_follow_the_ssh_config(line, offered):
    assert AlgorithmSettings(host_keys=line).host_key_algs(["ssh-ed25519", "ssh-rsa"]) == offered


@pytest.mark.parametrize("kind", ["bash"])
async def test_an_address_may_be_in_brackets(manager, server):
    container = server.container(container_ip="[::1]")
    host = load_config(config_with(containers={"box": container})).served_containers["box"].container_ip
    assert (host, SSHTarget("[::1]", "tester").address) == ("::1", "[::1]:22")
    target = SSHTarget("[127.0.0.1]", server.user, port=server.port, key=server.key)
    assert (await manager.run(target, "echo in")).stdout == "in\n"


@pytest.mark.parametrize("host", ["[::1]:22", "[::1", "[]"])
def test_brackets_with_anything_else_are_refused(host):
    with pytest.raises(ConfigError, match=r"container_ip.*alone"):
        load_config(config_with(containers={"box": {"container_ip": host, "ssh_user": "tester"}}))
