"""Checks the deployment files as far as is possible without a cluster or a Docker engine."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from aptl_mcp_common import __version__
from aptl_mcp_common.cli import main
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.features.chat.settings import KEY_VARIABLE, ChatSettings
from support.outside import PROJECT, documented_servers, program
from support.pages import examples
from support.shared_lab import IDLE_API, TOKEN, add_caller, bearer, shared_lab

CHART = PROJECT / "deploy/helm/aptl-mcp"
AUTH = {"auth": {"token": TOKEN}}


def helm(values, *command):
    Path("values.json").write_text(json.dumps(values))
    arguments = [program("helm"), *(command or ["template", "lab"]), CHART, "-f", "values.json"]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def rendered(values):
    result = helm(values)
    assert result.returncode == 0, result.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(result.stdout) if one}


def pod_of(objects, name):
    return objects["StatefulSet", f"lab-{name}"]["spec"]["template"]["spec"]


def test_the_chart_lints_and_renders_with_the_values_in_the_docs():
    (values,) = map(yaml.safe_load, examples("shared-lab.md", "yaml"))
    objects = rendered(values)

    for given in AUTH, values:
        assert (linted := helm(given, "lint", "--strict")).returncode == 0, linted.stdout
    assert objects["Ingress", "lab-red"]["spec"]["tls"][0]["hosts"] == ["red.lab.example"]
    for name in "red", "wazuh":
        pod = pod_of(objects, name)
        mounted = {mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
        assert mounted == {"state", *(volume["name"] for volume in pod["volumes"])}
        assert pod["securityContext"]["runAsNonRoot"]
        assert (
            objects["StatefulSet", f"lab-{name}"]["spec"]["volumeClaimTemplates"][0]["metadata"]["name"]
            == "state"
        )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "a token is needed"),
        ({"auth": {"token": "short"}}, "at least 32"),
        ({**AUTH, "allowOrigins": ["*"]}, "no wildcard"),
        ({**AUTH, "allowOrigins": ["https://a.example", "https://*.example"]}, "no wildcard"),
        ({**AUTH, "env": {"APTL_STATE_DIR": "/tmp"}}, "leave their volume"),
        ({**AUTH, "ingress": {"domain": "lab.example"}}, "tlsSecret"),
        ({**AUTH, "servers": {"wazuh": {"readonly": True}}}, "readonly"),
        ({**AUTH, "servers": {"own": {"replicas": 2, "config": {"containers": {"a": {}}}}}}, "one replica"),
        ({**AUTH, "servers": {"own": {"replicas": 2, "config": '{"containers": {"a": {}}}'}}}, "one replica"),
    ],
)
def test_unsafe_values_do_not_render(values, cause):
    result = helm(values)

    assert result.returncode
    assert cause in result.stderr


@pytest.mark.parametrize(("name", "path"), shipped_configs().items())
def test_only_a_server_without_shells_scales(name, path):
    result = helm({**AUTH, "servers": {name: {"replicas": 5}}})

    may_scale = name in documented_servers() and "containers" not in json.loads(path.read_text())
    assert ("replicas: 5" in result.stdout) is may_scale, result.stderr


def test_the_rendered_config_and_flags_start_a_server_that_answers_to_its_service_name(tmp_path):
    values = {
        "auth": {"accessSecret": "callers"},
        "allowOrigins": ["https://class.example"],
        "limits": {"body": 8_000_000},
        "recordSessions": True,
        "servers": {"own": {"config": IDLE_API, "readOnly": True, "env": {"PORT": 2_000_000}}},
    }
    objects = rendered(values)
    (container,) = pod_of(objects, "own")["containers"]
    config = json.loads(objects["ConfigMap", "lab-own"]["data"]["config.json"])
    flags = [flag for flag in container["args"][2:] if not flag.startswith(("--http", "--access-file"))]
    token = add_caller(tmp_path, "me", "--server", "idle")

    assert {"name": "PORT", "value": "2000000"} in container["env"]
    with shared_lab(tmp_path, [config], *flags, token=None) as lab:
        headers = {**bearer(token), "host": "lab-own.default.svc:8000", "origin": "https://class.example"}
        assert lab.post(headers).status_code == 200
        assert lab.get(container["readinessProbe"]["httpGet"]["path"]).status_code == 200


@pytest.mark.parametrize("release", ["1lab", "lab.v2", "7", "a" * 29 + ".b", "9." + "a" * 51])
def test_any_release_name_gives_names_that_a_cluster_takes(release):
    result = helm({**AUTH, "servers": {"a" * 20: {"config": IDLE_API}}}, "template", release)
    names = [one["metadata"]["name"] for one in yaml.safe_load_all(result.stdout) if one["kind"] == "Service"]

    assert len(names) == 3
    # A StatefulSet's name has the same rule, but must leave 11 of the 63 characters for a suffix.
    assert all(re.fullmatch("[a-z][-a-z0-9]{0,50}[a-z0-9]", name) for name in names)


def test_every_server_of_the_chart_and_of_compose_states_that_its_network_is_protected():
    objects = rendered({**AUTH, "servers": {"ask": {"chat": {}}}})
    services = yaml.safe_load((PROJECT / "deploy/compose.yml").read_text())["services"]
    commands = [pod_of(objects, name)["containers"][0]["args"] for name in ("red", "ask")]

    for name, *words in (*commands, services["mcp"]["command"], services["chat"]["command"]):
        assert main.commands[name].make_context(name, words).params["protected_network"]


def test_the_image_and_compose_agree_with_the_program():
    service = yaml.safe_load((PROJECT / "deploy/compose.yml").read_text())["services"]["mcp"]
    name, *words = service["command"]
    shipped = "".join(path.read_text() for path in shipped_configs().values())

    main.commands[name].make_context(name, words)
    assert all(f"${{{one}" in shipped for one in service["environment"] if not one.startswith("APTL_"))
    assert service["image"] == f"aptl-mcp:{__version__}"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    assert re.findall("^USER (.+)", (PROJECT / "deploy/Dockerfile").read_text(), re.MULTILINE) == [
        "10001:10001"
    ]


def test_the_chart_runs_the_chat_service_with_flags_that_it_takes():
    chat = {"targets": ["wazuh", "red"], "tools": ["kali_read_*"], "allowWrites": True}
    values = {
        **AUTH,
        "recordSessions": True,
        "limits": {"shells": 3},
        "ingress": {"domain": "lab.example", "tlsSecret": "tls"},
    }
    objects = rendered({**values, "servers": {"ask": {"chat": chat}, "remote": {"chat": {}, "replicas": 3}}})
    (container,) = pod_of(objects, "ask")["containers"]
    name, *words = container["args"]

    given = main.commands[name].make_context(name, words).params

    assert (name, given["targets"], given["only_tools"]) == ("chat", ("wazuh", "red"), ["kali_read_*"])
    assert given["allow_writes"]
    assert "AGENT_API_KEY" in [variable["name"] for variable in container["env"]]
    assert objects["Ingress", "lab-ask"]["spec"]["rules"][0]["http"]["paths"][0]["path"] == "/v1"
    assert pod_of(objects, "remote")["containers"][0]["args"][:2] == ["chat", "--http=0.0.0.0:8000"]
    assert "one replica" in helm({**AUTH, "servers": {"ask": {"chat": chat, "replicas": 2}}}).stderr


def test_compose_joins_open_webui_to_the_chat_service_and_that_to_the_mcp_server():
    services = yaml.safe_load((PROJECT / "deploy/compose.yml").read_text())["services"]
    name, *words = services["chat"]["command"]
    known = {field.alias for field in ChatSettings.model_fields.values()} | {KEY_VARIABLE}
    known |= {"LLM_PROTECTED_NETWORK", "MCP_PROTECTED_NETWORK"}

    assert main.commands[name].make_context(name, words).params["allow_host"] == ("chat",)
    assert services["chat"]["environment"].keys() <= known
    assert "localhost,127.0.0.1,mcp" in services["mcp"]["command"]
    assert re.search(r":v\d+\.\d+\.\d+$", services["open-webui"]["image"])
