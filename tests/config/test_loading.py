import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from aptl_mcp_common import ConfigError, load_config
from aptl_mcp_common.config.loading import MAX_CONFIG_BYTES
from support.agent import config_with
from support.command import saved
from support.outside import shared_file

BOX = {"container_ip": "box.invalid", "ssh_user": "zoë"}
API = {"baseUrl": "https://siem.invalid"}
CONFIG = config_with(containers={"box": BOX})


@pytest.mark.parametrize(
    "name", ["casemgmt", "indexer", "network", "red", "reverse", "soar", "threatintel", "wazuh"]
)
def test_aptls_configs_load_unchanged(name):
    path = shared_file(f"aptl/configs/mcp-{name}.json")

    assert load_config(path).server.tool_prefix == json.loads(path.read_text())["server"]["toolPrefix"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_loads_as_a_clean_one(encoding):
    text = json.dumps(CONFIG, indent=2, ensure_ascii=False).replace("\n", "\r\n")

    assert load_config(saved(text.encode(encoding), "my läb/config.json")) == load_config(CONFIG)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": 1\n\n"b": 2}', "line 2: add a comma"),
        (b'{\n"a": 1 "b": 2}', "line 2: Expecting ',' delimiter at column 8"),
        (b'{\n"a": 1,\n}', "line 2: remove the comma"),
        (b'{\n// mine\n"a": 1}', "line 2: JSON has no comments"),
        ("{\n“a”: 1}".encode(), "line 2: Use straight double quotes"),
        (rb'{"a": "C:\Users"}', "line 1: Write each backslash"),
        (config_with(containers={"box": {**BOX, "ssh_key": "C:\temp\new"}}), "ssh_key: holds an escape"),
        (b"```json\n{}\n```", "line 1: Remove the ``` lines"),
        (config_with(api=API, server={"toolPrefix": "a b"}), "toolPrefix: may hold only the letters"),
        (rb'{"a": "\ud83d"}', "ud83d' is only half of a character"),
        (b"", "it is empty"),
        (b'{"lab": {"name": "a", "name": "b"}}', "lab.name: appears twice"),
        (b'{"timeout": NaN}', "holds NaN"),
        (b"1" * 5000, "number that is too long"),
        ('{"a": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        (b"[" * 70 + b"]" * 70, "nested more than 64"),
        (b"[" * 100_000, "nested more than 64"),
        (b" " * (MAX_CONFIG_BYTES + 1), "larger than the limit of"),
        ([], "should be an object"),
        (config_with(containers={"box": "box.invalid"}), "containers.box: should be an object"),
        (config_with(), "needs a containers, api, alerts, knowledge, registry or history block"),
        (config_with(containers={"box": {**BOX, "ssh_prot": 1}}), "ssh_prot: .*Did you mean ssh_port"),
        (
            config_with(containers={"box": BOX}, zzz=1),
            "zzz: there is no such key. The keys here are .*server",
        ),
        (config_with(api={**API, "auth": {"type": "basic", "username": "a"}}), "api.auth.password: add this"),
        (config_with(api={**API, "auth": {"type": "oauth"}}), "api.auth: 'type' should be one of 'basic'"),
        (
            config_with(api={**API, "verify_ssl": "maybe"}),
            "api.verify_ssl: should be true or false, or should",
        ),
        (config_with(containers={"box": BOX}, server={"configKey": "bx"}), "Did you mean box"),
        (config_with(containers={"box": BOX}, server={"toolPrefix": "${NOT_SET}"}), "variable NOT_SET"),
        (config_with(containers={"box": BOX}, server={"name": "${NOT_SET:-a"}), "lacks its closing brace"),
        (config_with(containers={"box": {**BOX, "ssh_port": True}}), "ssh_port"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(content, message):
    with pytest.raises(ConfigError, match=rf"(?s)config\.json.*{message}"):
        load_config(saved(content))


def test_every_problem_is_reported_at_once_and_no_value_is():
    with pytest.raises(ConfigError) as refusal:
        load_config(
            config_with(containers={"box": {"container_ip": "a", "ssh_port": 0, "zecret": "hunter2"}})
        )

    places = [line.split(": ")[1] for line in str(refusal.value).splitlines()]
    assert sorted(places) == ["containers.box.ssh_port", "containers.box.ssh_user", "containers.box.zecret"]
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("reed", r"no shipped server.*Did you mean red\?"),
        (".", "Is a directory"),
        ("~nobody-here/a", "no such file"),
    ],
)
def test_a_target_that_is_no_config_is_explained(source, message):
    with pytest.raises(ConfigError, match=message):
        load_config(source)


@pytest.mark.parametrize(("typed", "meant"), [("key", "lab/key"), ("~/key", "home/key"), ("/key", "/key")])
def test_a_path_starts_at_the_configs_folder_or_at_home(typed, meant, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd() / "home"))
    path = saved(config_with(containers={"box": {**BOX, "ssh_key": typed}}), "lab/config.json")

    assert load_config(path).container.ssh_key == Path.cwd() / meant


def test_a_config_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        load_config(CONFIG).container.ssh_user = "root"


def test_a_misspelt_key_is_not_also_reported_as_missing():
    with pytest.raises(ConfigError) as refusal:
        load_config(config_with(api={"base_url": "https://siem.invalid"}))

    assert str(refusal.value) == "The config: api.base_url: there is no such key. Did you mean baseUrl?"


def test_the_env_file_may_be_given_by_position(tmp_path):
    (tmp_path / "lab.env").write_text("SIEM_HOST=siem.invalid\n")
    config = {"server": {"name": "a", "toolPrefix": "a"}, "api": {"baseUrl": "https://${SIEM_HOST}"}}

    assert load_config(config, tmp_path / "lab.env").api.base_url == "https://siem.invalid"
