import re
from pathlib import Path

import pytest

from aptl_mcp_common import load_config
from aptl_mcp_common.config.shipped import shipped_configs
from support.outside import PROJECT, documented_servers, shared_file


def test_each_server_has_a_config_and_a_short_entry_point():
    names = {"red", "reverse", "blue", "wazuh", "indexer", "network", "threatintel", "casemgmt", "soar"}
    names |= {"cortex", "knowledge", "registry", "history", "sbom"}

    assert names <= set(documented_servers()) <= set(shipped_configs())
    for name in shipped_configs():
        lines = (PROJECT / "servers" / f"{name}.py").read_text().splitlines()
        assert len(lines) <= 5
        assert lines[-1].endswith((f'start_server("{name}")', f'/ "configs/{name}.json")'))


@pytest.mark.parametrize("name", ["red", "reverse"])
def test_the_defaults_are_aptls(name):
    ours, theirs = load_config(name), load_config(shared_file(f"aptl/configs/mcp-{name}.json"))

    assert ours.server.tool_prefix == theirs.server.tool_prefix
    for key in "container_ip", "ssh_port", "ssh_user", "ssh_key":
        assert getattr(ours.container, key) == getattr(theirs.container, key)


@pytest.mark.parametrize("name", ["red", "reverse", "blue"])
def test_variables_point_a_shell_server_at_another_lab(name):
    values = {"HOST": "box.invalid", "PORT": 2200, "USER": "me", "KEY": "keys/mine"}
    Path("lab").mkdir()
    Path("lab/.env").write_text("".join(f"{name.upper()}_SSH_{key}={one}\n" for key, one in values.items()))

    box = load_config(name, env_file="lab/.env").container

    assert (box.container_ip, box.ssh_port, box.ssh_user) == ("box.invalid", 2200, "me")
    assert box.ssh_key == Path.cwd() / "lab/keys/mine"


def test_the_docs_name_every_server_and_variable():
    page = (PROJECT / "docs/servers.md").read_text()

    for name in documented_servers():
        for word in name, *re.findall(r"\$\{(\w+)", shipped_configs()[name].read_text()):
            assert f"`{word}`" in page
