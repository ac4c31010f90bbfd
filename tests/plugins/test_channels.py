"""Both kinds of a plug-in's channel: the example's command line, and a transport of its own."""

import getpass
import os
from pathlib import Path

import pytest

from aptl_mcp_common import Channel, load_config
from aptl_mcp_common.channels.targets import target_of
from aptl_mcp_common.concurrency.waiting import ChangeNotifier
from aptl_mcp_common.shell.job import CallerPausedError
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json, saved
from support.shell_cases import run_every_case

WITH_A_SECRET = """
class Thing(CommandChannel):
    host: Deferred[str] = "here"
    key: Deferred[Secret]
    program: str = "env"

    def machine_name(self):
        return self.host

    def command_line(self, command, *, terminal):
        return [self.program, *command] if self.host == "here" else ["sh", "-c", 'echo "bad $ODD_KEY" >&2']

    def environment(self):
        return {"ODD_KEY": self.key.get_secret_value()}
"""
WITH_A_TRANSPORT = """
from dataclasses import replace
from support.local_transport import LocalTarget, LocalTransport

class Thing(TransportChannel):
    home: LocalPath

    def machine_name(self):
        return "here"

    def transport(self, target):
        return LocalTransport(LocalTarget(self.home, target.shell))
"""


def box(type="local", keys=None, **channel):
    return config_with(containers={"box": {"channel": {"type": type, **channel}, **(keys or {})}})


async def test_every_shell_case_comes_out_right_on_the_example(example):
    async with agent_for(box(home=".")) as agent:
        await run_every_case(agent)


async def test_the_example_has_commands_files_and_a_record(example, monkeypatch):
    monkeypatch.setenv("OF_THE_SERVER", "private")
    async with agent_for(box(home=".")) as agent:
        await agent.ok("write_file", path="note.txt", content="é\n")
        reply = await agent.ok("run_command", command='cat note.txt; echo "[$OF_THE_SERVER]"')
        info = await agent.ok("info")

    assert reply["output"]["stdout"] == "é\n[]\n"
    assert Path("note.txt").exists()
    assert info.items() >= {"channel": "local", "machine": "localhost"}.items()
    assert f"{getpass.getuser()}@local://localhost" in aptl("audit", "--json").stdout


def test_a_channel_takes_the_place_of_a_shipped_servers_ssh(example):
    config = saved({"extends": "red", "containers": {"kali": {"channel": {"type": "local", "home": "."}}}})

    aptl("check", config)
    assert [step["step"] for step in aptl_json("doctor", config)[0]["steps"]] == [
        "program",
        "container",
        "shell",
    ]


async def test_a_transport_of_its_own_runs_commands_and_sessions(install):
    install("channel", WITH_A_TRANSPORT)
    async with agent_for(box("odd", home=".")) as agent:
        await agent.ok("write_file", path="note.txt", content="hello")
        await agent.ok("interactive_session", session_id="s")
        assert (await agent.ok("session_command", session_id="s", command="cat note.txt"))[
            "output"
        ] == "hello"


async def test_a_pause_that_stops_a_start_is_not_blamed_on_the_transport(install):
    def paused():
        raise CallerPausedError

    install("channel", WITH_A_TRANSPORT)
    transport = target_of(load_config(box("odd", home=".")).container).transport()

    with pytest.raises(CallerPausedError):
        await transport.start(Channel(ChangeNotifier(), print), "true", recording_id="a", before_send=paused)


async def test_a_secret_reaches_the_program_and_no_error(install):
    install("channel", WITH_A_SECRET)
    async with agent_for(box("odd", key="channel-canary")) as agent:
        assert (await agent.ok("run_command", command="echo ${#ODD_KEY}"))["output"]["stdout"] == "14\n"
    async with agent_for(box("odd", key="channel-canary", host="there")) as agent:
        error = (await agent.fails("run_command", command="true"))["error"]

    assert error.startswith("Cannot connect to odd://there: the channel odd failed")
    assert error.endswith("bad [hidden]")


def test_doctor_names_a_missing_program(install):
    install("channel", WITH_A_SECRET)
    (report,) = aptl_json("doctor", saved(box("odd", key="k", program="no-such-program")), code=1)

    assert "no-such-program is not on the server's PATH" in report["steps"][-1]["detail"]
    assert report["steps"][-1]["config_key"] == "containers.box.channel"


@pytest.mark.parametrize("declared", ["Deferred[Secret]", "Secret"])
def test_a_found_env_file_cannot_choose_where_its_secret_goes(install, declared):
    install("channel", WITH_A_SECRET.replace("Deferred[Secret]", declared))
    Path(".env").write_text("ODD_HOST=there\n")
    config = saved(box("odd", key="in-the-config", host="${ODD_HOST:-here}"))

    printed = aptl("call", config, "run_command", "command=true", code=1).output
    assert "sets ODD_HOST, but a secret in the config is not from that file" in printed


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (box(home=".", hme="."), "channel.hme: there is no such key. Did you mean home?"),
        (box("lokal"), "channel: 'type' should be one of 'ssh', 'exec', 'local'"),
        (box(home="${NO_HOME}"), "channel.home: the variable NO_HOME is not set"),
        (box(home=".", keys={"shell": "cmd"}), "shell: cannot be cmd with the channel local"),
        (box(home=".", keys={"exec": "docker", "container_name": "a"}), "exec and channel name different"),
        (box("exec"), "channel: the channel exec needs the container's exec key"),
        (box("ssh", keys={"container_ip": "box.invalid"}), "ssh_user: add this key"),
    ],
)
def test_check_names_the_one_key_at_fault(example, config, problem, tmp_path, monkeypatch):
    (tmp_path / "docker").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    printed = aptl("check", saved(config), code=1).stdout

    assert problem in printed
    assert "1 problem\n" in printed
