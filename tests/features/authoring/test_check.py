import json
from pathlib import Path

import pytest

from aptl_mcp_common.config.shipped import shipped_configs
from support.agent import config_with
from support.command import aptl, aptl_json, saved
from support.sshd import write_key

BOX = {"container_ip": "box.invalid", "ssh_user": "me"}
API = {"baseUrl": "https://siem.invalid"}


def problems_of(document):
    (findings,) = aptl_json("check", saved(document), code=1)
    return findings["problems"]


def test_a_sound_config_passes_in_a_folder_with_spaces_and_accents():
    saved(b"\xef\xbb\xbfTOKEN='a$b'\r\n", "my läb/.env")
    path = saved(config_with(api={**API, "auth": {"type": "bearer", "token": "${TOKEN}"}}), "my läb/é.json")

    assert aptl("check", path).stdout == "my läb/é.json: ok, 2 tools\n"


def test_faults_of_every_kind_come_at_once():
    Path(".env").write_text("A=1\nno value here\n")
    text = json.dumps(
        config_with(containers={"box": {**BOX, "ssh_prot": 22, "ssh_key": "${KEY}", "shell": "fish"}})
    )

    problems = problems_of(text.replace('"name": "test"', '"name": "a", "name": "b"').encode())

    found = {one["key"] or one["line"]: one["message"] for one in problems}
    assert found == {
        2: "write NAME=value, with any quotes closed.",
        "containers.box.ssh_key": "the variable KEY is not set. Set it in the environment or a .env file.",
        "server.name": "appears twice; keep one.",
        "containers.box.shell": "should be 'bash', 'sh', 'powershell' or 'cmd'.",
        "containers.box.ssh_prot": "there is no such key. Did you mean ssh_port?",
    }
    assert {Path(one["file"]).name for one in problems} == {".env", "config.json"}


def test_an_unset_variable_is_reported_once():
    assert [one["key"] for one in problems_of(config_with(api=API, server={"toolPrefix": "${PREFIX}"}))] == [
        "server.toolPrefix"
    ]


def test_a_missing_file_counts_only_where_it_would_be_read():
    containers = {"on": {**BOX, "ssh_key": "gone"}, "off": {**BOX, "ssh_key": "gone", "enabled": False}}
    endpoints = {"lax": {**API, "ca_cert_path": "gone", "verify_ssl": False}}

    problems = problems_of(
        config_with(containers=containers, api={**API, "ca_cert_path": "gone"}, endpoints=endpoints)
    )

    assert [one["key"] for one in problems] == ["containers.on.ssh_key", "api.ca_cert_path"]


def test_each_tool_that_cannot_be_offered_is_named():
    queries = {"a b": {"url": "/"}, "x" * 60: {"url": "/"}}

    problems = problems_of(config_with(api=API, queries=queries, server={"disabled_tools": ["a_b"]}))

    for problem, fault in zip(
        problems, ["only letters", "60 characters", "disabled_tools has a_b"], strict=True
    ):
        assert fault in problem["message"]


def test_one_bad_target_fails_the_run_and_hides_no_other():
    good, bad = saved(config_with(api=API), "good.json"), saved(b'{\n"a": 1\n"b": 2}', "bad.json")

    assert aptl("check", bad, good, code=1).stdout.splitlines() == [
        "bad.json: 1 problem",
        f"  {bad.absolute()}, line 2: add a comma at the end of this line.",
        "good.json: ok, 2 tools",
    ]


def test_a_key_cannot_command_the_terminal():
    path = saved(config_with(api=API, **{"\x1b[2J\x9b": 1}))

    assert r"\u001b[2J\u009b" in aptl("check", path, code=1).stdout
    assert r"\u001b[2J\u009b" in aptl("tools", path, code=1).stderr


def test_a_wrong_key_hides_no_fault_of_other_keys_files_or_tools():
    queries = {
        "a b": {"url": "/", "endpoint": "nowhere"},
        "find": {"url": "/", "method": "FETCH", "arguments": {"x": {}, "y": {}}, "endpoint": "elsewhere"},
    }
    document = config_with(
        server={"configKey": "bx", "disabled_tools": ["nothing"]},
        contaners={"box": {"container_ip": "me@box:22", "ssh_usr": "me", "ssh_key": "gone"}},
        api={"baseUrl": "siem", "auth": {"type": "basic"}, "ca_cert_path": "gone"},
        queries=queries,
    )

    found = sorted(f"{one['key']}: {one['message']}" for one in problems_of(document))

    expected = [
        "None: cannot offer the tool lab_a b",
        "None: server.disabled_tools has nothing",
        "api.auth.password: add this key",
        "api.auth.username: add this key",
        "api.baseUrl: must have the form",
        "api.ca_cert_path: there is no readable file",
        "containers.box.container_ip: should be an address or a host name alone",
        "containers.box.ssh_key: there is no readable file",
        "containers.box.ssh_usr: there is no such key. Did you mean ssh_user?",
        "contaners: there is no such key. Did you mean containers?",
        "queries.a b.endpoint: nowhere is not in endpoints",
        "queries.find.endpoint: elsewhere is not in endpoints",
        "queries.find.method: should be 'GET'",
        "queries.find: the argument x is not used",
        "queries.find: the argument y is not used",
        "server.configKey: bx is not in containers. Did you mean box?",
    ]
    assert [one[: len(start)] for one, start in zip(found, expected, strict=True)] == expected


FIND = {"url": "/", "arguments": {"x": {"type": "string"}}, "params": {"x": "{x}"}}


@pytest.mark.parametrize(
    ("blocks", "key"),
    [
        ({"api": 5}, "api"),
        ({"queries": []}, "queries"),
        ({"endpoints": {"other": []}}, "endpoints.other"),
        ({"endpoints": []}, "endpoints"),
        ({"server": {"toolPrefix": "l b", "disabled_tools": ["lab_find"]}}, "server.toolPrefix"),
        ({"queries": {"find": {**FIND, "params": "x={x}"}}}, "queries.find.params"),
        ({"queries": {"find": {**FIND, "arguments": {"x": "string"}}}}, "queries.find.arguments.x"),
        (
            {"queries": {"find": {**FIND, "required": ["y"]}, "more": {"url": "/{x}", "extends": "find"}}},
            "queries.find",
        ),
        (
            {"queries": {"find": {**FIND, "arguments": {"x": 5}}, "more": {"url": "/", "extends": "find"}}},
            "queries.find.arguments.x",
        ),
        ({"containers": {"box": {**BOX, "ssh_key_pw": "hunter2"}}}, "containers.box.ssh_key_pw"),
    ],
)
def test_one_fault_is_one_problem(blocks, key):
    sound = {
        "server": {"disabled_tools": ["lab_find"]},
        "api": API,
        "endpoints": {"other": API},
        "queries": {"find": {**FIND, "endpoint": "other"}},
    }

    assert [one["key"] for one in problems_of(config_with(**sound | blocks))] == [key]


def test_a_config_without_tools_is_reported_beside_its_other_faults():
    assert [one["message"] for one in problems_of(config_with(version=1))] == [
        "should be a string in double quotes.",
        "a config needs a containers, api, alerts, knowledge, registry or history block.",
    ]


def test_an_unknown_key_is_not_blamed_on_its_variable(monkeypatch):
    monkeypatch.setenv("PORT", "22")

    (problem,) = problems_of(config_with(containers={"box": {**BOX, "ssh_prot": "${PORT}"}}))

    assert problem["message"] == "there is no such key. Did you mean ssh_port?"


def test_a_problem_that_quotes_a_value_holds_no_secret(monkeypatch):
    monkeypatch.setenv("TOKEN", "correct-horse-battery")
    api = {**API, "auth": {"type": "bearer", "token": "${TOKEN}"}}

    (problem,) = problems_of(config_with(api=api, queries={"find": {"url": "/", "endpoint": "${TOKEN}"}}))

    assert "is not in endpoints" in problem["message"]
    assert "correct-horse-battery" not in problem["message"]


def test_a_file_of_the_wrong_kind_is_named_with_its_variable(monkeypatch):
    write_key(Path("key")).write_public_key("key.pub")
    monkeypatch.setenv("CA", "key.pub")

    key, ca = problems_of(
        config_with(containers={"box": {**BOX, "ssh_key": "key.pub"}}, api={**API, "ca_cert_path": "${CA}"})
    )

    assert "it is a public key" in key["message"]
    assert "holds no certificate in PEM form" in ca["message"]
    assert ca["message"].endswith("Its value comes from CA.")


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_server_can_be_checked_without_its_secrets(name):
    (findings,) = aptl_json("check", name, "--no-secrets")

    assert findings["tools"] > 0


def test_without_secrets_what_is_absent_is_listed_and_other_faults_still_fail():
    api = {**API, "auth": {"type": "bearer", "token": "${TOKEN}"}, "ca_cert_path": "ca.pem"}
    config = config_with(api=api, containers={"box": {**BOX, "ssh_key": "key"}})

    lines = aptl("check", saved(config), "--no-secrets").stdout.splitlines()
    assert lines[1] == "  Not checked: api.auth.token, containers.box.ssh_key, api.ca_cert_path"

    Path("ca.pem").write_text("no certificate")
    api |= {"timeout": "soon", "baseUrl": "http://siem.invalid"}
    (findings,) = aptl_json("check", saved(config), "--no-secrets", code=1)
    assert {one["key"] for one in findings["problems"]} == {"api.timeout", "api.baseUrl", "api.ca_cert_path"}


def test_an_entry_point_is_not_taken_for_its_config():
    assert "such as web.json" in aptl("check", saved(b"import x", "web.py"), code=1).stdout
