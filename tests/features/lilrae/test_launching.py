"""The lab's own ways to start a server: readiness checks, seats and `aptl kill`."""

import asyncio
import json
import shutil

import pytest
from mcp import Client, StdioServerParameters

from support.command import aptl, saved
from support.https import https_service
from support.jobs import running, unique_sleep
from support.lilrae import SECRETS, LabAgent, labs_own_code
from support.outside import program
from support.sshd import ssh_server

pytestmark = pytest.mark.xdist_group("lilrae")

SEAT = {"APTL_MCP_DISABLE_DOTENV": "1", "APTL_MCP_REQUIRE_REMOTE_CLOSE": "1"}
PORTS = ("WAZUH_INDEXER_9200", "WAZUH_MANAGER_55000", "THEHIVE_9000", "MISP_443", "SHUFFLE_FRONTEND_443")


def launcher(project, name, environment):
    entry_point = str(project / f"mcp/mcp-{name}/build/index.js")
    return Client(StdioServerParameters(command=program("node"), args=[entry_point], env=environment))


def soc_variables(siem):
    return SECRETS | {f"APTL_HP_{name}": siem.url.rpartition(":")[2] for name in PORTS}


def test_red_passes_the_labs_readiness_check(lab):
    lab.start(login_shell="dash")
    assert lab.ask("readiness", lab.project, "mcp.red.kali-command", lab.environment(**SEAT)) is True
    assert "(kali)" in lab.stop()


async def test_the_other_six_pass_theirs(project, tmp_path):
    aptl("lilrae", "install", project)
    checks = ("indexer", "wazuh", "network", "case", "threat", "workflow")
    async with https_service({"hits": {"hits": [{"_id": "1"}]}}, name="localhost") as siem:
        (project / "config/soc_certs").mkdir(exist_ok=True)
        shutil.copy(siem.ca_file, project / "config/soc_certs/lab-ca.pem")
        with labs_own_code(tmp_path) as ask:
            for check in checks:
                arguments = (project, f"mcp.blue.{check}-investigation", soc_variables(siem) | SEAT)
                assert await asyncio.to_thread(ask, "readiness", *arguments) is True
        assert len(siem.requests) == len(checks)


async def test_wazuhs_config_is_enforced_and_a_seat_reads_no_file(project):
    aptl("lilrae", "install", project)
    async with https_service({"data": {"token": "jwt"}}, name="localhost") as siem:
        saved("".join(f"{k}={v}\n" for k, v in soc_variables(siem).items()).encode(), project / ".env")
        async with launcher(project, "wazuh", SEAT) as client:
            assert "is not set" in (await LabAgent(client, "wazuh").call("query_alerts"))["error"]
        async with launcher(project, "wazuh", {}) as client:
            agent, rule = LabAgent(client, "wazuh"), "create_detection_rule"
            assert not (await agent.call(rule, params={"filename": "a.xml.sh"}, body="<group/>"))["success"]
            assert not siem.requests
            await agent.ok(rule, params={"filename": "a.xml"}, body="<group/>")
        assert (siem.last.path, siem.last.body) == ("/rules/files/a.xml", b"<group/>")


async def test_a_shell_config_may_disable_one_of_the_nine_tools(project):
    path = project / "mcp/mcp-reverse/docker-lab-config.json"
    config = json.loads(path.read_text())
    config["server"]["disabled_tools"] = ["run_command"]
    saved(config, path)
    aptl("lilrae", "install", project, "--force")

    async with launcher(project, "reverse", {}) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]

    assert (len(names), "reverse_run_command" in names) == (8, False)


def test_a_seat_admits_red_and_sees_a_clean_end(lab):
    lab.start()
    sleep = unique_sleep()
    calls = [
        ("kali_interactive_session", {"session_id": "s"}),
        ("kali_session_command", {"session_id": "s", "command": f"{sleep} & echo here"}),
        ("kali_list_sessions", {}),
    ]
    seen = lab.ask("seat", lab.project, "aptl-red", lab.environment(**SEAT), calls)
    opened, ran, listed = seen["replies"]
    assert (opened["session_id"], ran["output"], ran["session_mode"]) == ("s", "here\n", "normal")
    assert (listed["total_sessions"], listed["sessions"][0]["session_id"]) == (1, "s")
    assert seen["clean"]
    assert not running(sleep)
    lab.stop()


def test_for_a_seat_an_unconfirmed_close_is_an_error(lab):
    lab.start()
    calls = [
        ("kali_background_session", {"session_id": "s"}),
        ("kali_session_command", {"session_id": "s", "command": unique_sleep()}),
        ("kali_close_session", {"session_id": "s"}),
    ]
    before_close = ("stop_broker", lab.run_id, "s")
    seen = lab.ask("seat", lab.project, "aptl-red", lab.environment(**SEAT), calls, before_close)
    assert "did not confirm" in seen["replies"][-1]["error"]
    assert not seen["clean"]
    lab.ask("resume_broker", "s")
    lab.stop()


def test_aptl_kill_finds_the_launcher_and_the_server(lab):
    lab.start()
    calls = [("kali_interactive_session", {"session_id": "s"})]
    killed = lab.ask("kill_switch", lab.project, lab.environment(), calls)
    assert killed == {"found": ["mcp-red"] * 2, "errors": [], "code": 0, "left": []}
    assert (lab.captures / lab.run_id / "sessions/s/metadata.json").exists()
    lab.stop()


async def test_a_kali_with_no_broker_works_and_other_host_keys_are_checked(project):
    aptl("lilrae", "install", project)
    with ssh_server() as box:
        for name, key in (("red", "kali"), ("reverse", "reverse")):
            path = project / f"mcp/mcp-{name}/docker-lab-config.json"
            config = json.loads(path.read_text())
            config["containers"][key] |= box.container()
            saved(config, path)
        other_key = (box.home / ".ssh/authorized_keys").read_text()
        saved(f"[127.0.0.1]:{box.port} {other_key}".encode(), project / ".aptl/known_hosts")
        async with launcher(project, "reverse", {}) as client:
            refused = await LabAgent(client, "reverse").call("run_command", command="true")
            assert "has changed" in refused["error"]
        async with launcher(project, "red", {"APTL_DOCKER_BIN": "/bin/false"}) as client:
            agent = LabAgent(client, "kali")
            await agent.ok("interactive_session", session_id="s")
            reply = await agent.ok("session_command", session_id="s", command="cat <<E\n~.\nE\ntty -s")
            assert (reply["output"], reply["exit_code"]) == ("~.\n", 0)
            output = (await agent.call("run_command", command="echo '\n~'; echo e >&2; exit 143"))["output"]
            assert (output["stdout"], output["stderr"], output["code"]) == ("\n~\n", "e\n", 143)
