"""The record says in which folder, and in which kind of shell, each command began."""

import secrets

import pytest

from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.verification import verify_record
from support.agent import agent_for, config_with
from support.shared_lab import recorded
from support.sshd import ssh_server

SHELLS = {"bash": "bash", "zsh": "zsh", "dash": "sh", "ash": "sh", "wrapped": "bash"}


async def folder_after(agent, command):
    """Run a command, and return the folder that is recorded for the next one."""
    await agent.ok("session_command", session_id="s", command=command)
    reply = await agent.ok("session_command", session_id="s", command="echo next")
    assert (reply["output"], reply["exit_code"]) == ("next\n", 0)
    return recorded()[-1].get("cwd")


async def test_each_kind_of_call_has_the_folder_in_which_it_began(agent, server, kind):
    await agent.ok("run_command", command="cd /usr")
    await agent.ok("session_command", session_id="s", command="cd /usr")
    await agent.ok("session_command", session_id="s", command="cd /no/such; cd bin; cat", raw=True)
    await agent.ok("session_input", session_id="s", keys=["ctrl-d"])
    await agent.ok("session_command", session_id="s", command="true")
    calls = recorded()[1:]
    home = str(server.home)
    assert [one.get("cwd") for one in calls] == [home, home, "/usr", None, "/usr/bin"]
    assert (calls[0]["shell"], calls[1]["shell"]) == (server.shell, SHELLS[kind])


async def test_a_hostile_folder_is_recorded_truly_or_not_at_all(agent, server):
    top = f"{server.home}/{secrets.token_hex(4)}"
    for name, expected in [
        (r"a \042b\047 $c >", "a \"b' $c >"),
        (r"two\nlines", "two\nlines"),
        (r"caf\303\251", "café"),
        (r"a\377b", "a\ufffdb"),
        (r"password=hunter2", "password=[hidden]"),
        (r"ends\037\nthe marker", None),
    ]:
        enter = f'd={top}/$(printf \'{name}\'); mkdir -p "$d" && cd "$d"'
        assert await folder_after(agent, enter) == (expected and f"{top}/{expected}")
    assert await folder_after(agent, f"mkdir {top}/gone; cd {top}/gone; rmdir {top}/gone") is None
    assert await folder_after(agent, "cd /usr; PWD=/etc") is None
    assert await folder_after(agent, "PWD=/$(printf %020000d 0)") is None
    assert await folder_after(agent, "cd /usr; set -u; unset PWD") is None
    assert await folder_after(agent, "cd /usr") == "/usr"
    assert not verify_record(record_folder(), None).problems


@pytest.mark.parametrize(("name", "expected"), [(r"a>/b\nc", "/a>/b\nc"), (r"a\037\nb", None)])
async def test_a_one_shot_has_the_folder_to_which_its_login_led(name, expected):
    start_up = f'd=$(printf \'{name}\'); mkdir -p "$d"; cd "$d"\n'
    with ssh_server("zsh", home_files={".zshenv": start_up}) as server:
        async with agent_for(config_with(containers={"box": server.container()})) as agent:
            assert (await agent.ok("run_command", command="echo ran"))["output"]["stdout"] == "ran\n"
        assert recorded()[-1].get("cwd") == (expected and f"{server.home}{expected}")


async def test_powershell(windows):
    server = windows.server("powershell")
    async with agent_for(config_with(containers={"box": server.container()})) as agent:
        await agent.ok("interactive_session", session_id="s")
        assert (
            await folder_after(agent, '$d = "a`u{1f}`nb"; $null = New-Item -Type Directory $d; cd $d') is None
        )
        assert await folder_after(agent, "cd /usr") == "/usr"
    assert recorded()[-1]["shell"] == "powershell"


@pytest.mark.xdist_group("wine")
async def test_cmd(windows):
    async with agent_for(config_with(containers={"box": windows.server("cmd").container()})) as agent:
        await agent.ok("interactive_session", session_id="s")
        assert await folder_after(agent, r"cd /d C:\windows") == r"C:\windows"
    assert recorded()[-1]["shell"] == "cmd"
