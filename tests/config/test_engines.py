from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, load_config
from support.agent import config_with


@pytest.mark.parametrize(("program", "variable"), [("docker", "DOCKER_HOST"), ("kubectl", "KUBECONFIG")])
def test_an_engine_that_only_a_file_chooses_is_refused(monkeypatch, program, variable):
    monkeypatch.delenv(variable, raising=False)
    Path(".env").write_text(f"{variable}=elsewhere\n")
    config = config_with(containers={"box": {"exec": program, "container_name": "lab"}})
    with pytest.raises(ConfigError, match=f"export {variable}="):
        load_config(config)
    assert load_config(config_with(containers={"box": {"exec": "podman", "container_name": "lab"}}))
    monkeypatch.setenv(variable, "elsewhere")
    assert load_config(config)
