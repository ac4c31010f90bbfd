"""The rest of the product in a lab: the shipped servers, `doctor`, the record and the debrief."""

import asyncio
import base64
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from support.agent import Agent
from support.command import aptl, aptl_json, saved
from support.https import https_service
from support.lilrae import KALI_ADDRESS, SECRETS
from support.sshd import ssh_server

pytestmark = pytest.mark.xdist_group("lilrae")

APTL_MCP = (sys.executable, "-P", "-m", "aptl_mcp_common")


async def test_the_shipped_red_has_all_its_tools_and_the_run_still_seals(lab):
    lab.start()
    saved(b"x" * (2**20 + 1), lab.home / "large")
    command = (*APTL_MCP, "serve", "red", "--project", lab.project)
    async with lab.agent(*command, environment=lab.bare_environment()) as connected:
        agent = Agent(connected.client, "kali")
        assert (await agent.ok("info"))["target_ip"] == KALI_ADDRESS
        assert (await agent.ok("run_command", command="exit 3"))["output"]["code"] == 3
        await agent.ok("write_file", path="note", content="~.\ngröße\n")
        assert (await agent.ok("read_file", path="note"))["content"] == "~.\ngröße\n"
        before = lab.items()
        refused = await agent.fails("write_file", path="note", content="x" * (2**20 + 1))
        assert "at most 1 MiB" in refused["error"]
        assert lab.items() - before < 50
    assert (lab.home / "note").read_text() == "~.\ngröße\n"
    doctor = lab.in_network(*APTL_MCP, "doctor", "red", "--project", lab.project)
    report = subprocess.run(doctor, env=lab.bare_environment(), capture_output=True, text=True)
    assert (report.returncode, f"kali@{KALI_ADDRESS}:22" in report.stdout) == (0, True), report.stdout
    assert "exit 3" in lab.stop()


async def test_doctor_takes_moved_ports_and_secrets_from_the_project(project, monkeypatch):
    answer = {"data": {"token": "jwt", "affected_items": []}, "hits": {"hits": []}, "_shards": {"total": 1}}
    async with https_service(answer, name="localhost") as siem, https_service(answer) as decoy:
        port = siem.url.rpartition(":")[2]
        ports = {"APTL_HP_WAZUH_INDEXER_9200": port, "APTL_HP_WAZUH_MANAGER_55000": port}
        other = {"env": {"INDEXER_PASSWORD": "of another server"}}
        saved({"mcpServers": {"aptl-wazuh": {"env": ports}, "mine": other}}, project / ".mcp.json")
        saved("".join(f"{k}={v}\n" for k, v in SECRETS.items()).encode(), project / ".env")
        saved(f"WAZUH_INDEXER_URL={decoy.url}\n".encode(), ".env")
        reports = await asyncio.to_thread(aptl_json, "doctor", "wazuh", "--project", project)
    assert [report["address"].removesuffix("/") for report in reports] == [f"https://localhost:{port}"] * 2
    login = base64.b64encode(f"admin:{SECRETS['INDEXER_PASSWORD']}".encode()).decode()
    assert f"Basic {login}" in [request.headers.get("authorization") for request in siem.requests]


async def test_an_exercise_on_a_run_is_debriefed_and_writes_no_trace_context(lab, monkeypatch, tmp_path):
    lab.start()
    monkeypatch.delenv("APTL_STATE_DIR")
    monkeypatch.chdir(lab.project)
    exercise = tmp_path / "week.json"
    aptl("exercise", "new", exercise, "--red-address", KALI_ADDRESS)
    assert lab.run_id in aptl("exercise", "start", exercise).stdout
    assert not (lab.project / ".aptl/trace-context.json").exists()
    command = "curl -s -m 1 http://127.0.0.1:9/marker; exit 0"
    async with lab.agent() as agent:
        began = datetime.now(UTC)
        await agent.ok("run_command", command=command)
        await agent.ok("background_session", session_id="s")
        await agent.ok("session_command", session_id="s", command="true")
    aptl("exercise", "stop", exercise)
    lab.stop()

    alert = {"timestamp": f"{began:%Y-%m-%dT%H:%M:%S.%f%z}", "event_type": "alert", "src_ip": KALI_ADDRESS}
    alert |= {"dest_ip": "127.0.0.1", "dest_port": 9, "proto": "TCP", "http": {"url": "/marker"}}
    alert |= {"alert": {"signature_id": 1, "signature": "marker", "severity": 1}}
    monkeypatch.chdir(tmp_path)
    report = aptl_json("debrief", exercise, "--project", lab.project, "--alerts", saved(alert, "eve.json"))
    assert [(one["caller"], one["command"]) for one in report["actions"]] == [
        ("red-agent", command),
        ("red-agent", "true"),
    ]
    events = map(json.loads, (lab.run / "mcp-side/ocsf.jsonl").read_text().splitlines())
    pieces = [(one["process"]["cmd_line"], one["metadata"]["correlation_uid"]) for one in events]
    assert pieces == [(piece, lab.run_id) for piece in (*command.split("; "), "true")]


def test_a_clients_entry_names_the_project_and_so_needs_no_variable_from_the_lab(project):
    saved({"mcpServers": {"aptl-red": {"env": {"APTL_MCP_KALI_HOST": KALI_ADDRESS}}}}, project / ".mcp.json")
    printed = aptl("client-config", "red", "--client", "cursor", "--project", project)
    (entry,) = json.loads(printed.stdout)["mcpServers"].values()
    assert entry["args"][-4:] == ["serve", "red", "--project", str(project)]
    assert "will not have" not in printed.stderr
    assert aptl_json("call", "red", "info", "--project", project)["target_ip"] == KALI_ADDRESS


def test_a_machine_other_than_the_labs_kali_is_not_taken_for_the_broker(project, monkeypatch):
    saved({"mcpServers": {"aptl-red": {"env": {"APTL_MCP_KALI_HOST": KALI_ADDRESS}}}}, project / ".mcp.json")
    with ssh_server() as box:
        login = {"HOST": "127.0.0.1", "PORT": box.port, "USER": box.user, "KEY": box.key}
        for name, value in login.items():
            monkeypatch.setenv(f"RED_SSH_{name}", str(value))
        aptl("call", "red", "run_command", "command=true", "--project", project)
    assert f"[127.0.0.1]:{box.port}" in (project / ".aptl/known_hosts").read_text()
    assert not list(project.rglob("sessions/*.jsonl"))
