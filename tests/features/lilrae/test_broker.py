"""Commands and sessions through LilRAE's real broker. Each test ends with the lab's own sealing."""

import asyncio
import json
import re

import psutil
import pytest

from support.command import aptl
from support.jobs import end, eventually, running, unique_sleep
from support.shell_cases import run_every_case

pytestmark = pytest.mark.xdist_group("lilrae")


async def command_in(agent, command, session_id="s", **more):
    reply = await agent.call("session_command", session_id=session_id, command=command, **more)
    return reply["output"], reply["exit_code"]


async def one_shot(agent, command, **more):
    output = (await agent.call("run_command", command=command, **more))["output"]
    return output["stdout"] + output["stderr"], output["code"]


def census(lab):
    return sorted(path.stem for path in (lab.run / "mcp-side/sessions").iterdir())


def servers_of(lab):
    """Return the Python processes behind the launchers that this test has started."""
    launchers = [one for one in psutil.Process().children() if one.name() == "node"]
    return [server for launcher in launchers for server in launcher.children()]


# The lab makes Kali's account with useradd's default shell, which is dash on Debian.
@pytest.mark.parametrize("login_shell", ["bash", "dash"])
async def test_a_short_session_takes_few_items_and_stays_readable(lab, login_shell):
    (lab.home / ".profile").write_text("export FROM=profile\n")
    lab.start(login_shell=login_shell)
    async with lab.agent() as agent:
        await agent.ok("interactive_session", session_id="s")
        assert await command_in(agent, "echo $FROM-$((6 * 7))") == ("profile-42\n", 0)
        assert await agent.ok("close_session", session_id="s") == {"success": True, "session_id": "s"}
        metadata = json.loads((lab.captures / lab.run_id / "sessions/s/metadata.json").read_text())
    assert metadata["close_reason"] == "clean-exit"
    assert lab.items() <= 12
    transcript = lab.stop()
    assert "echo $FROM-$((6 * 7))" in transcript
    assert "profile-42" in transcript
    assert "[REDACTED]" not in transcript


async def test_every_shell_case(lab):
    lab.start()
    async with lab.agent() as agent:
        await run_every_case(agent, but="bytes that are not UTF-8")
    lab.stop()


async def test_output_that_is_not_utf8_is_returned_though_the_lab_cannot_seal_it(lab):
    lab.start()
    async with lab.agent() as agent:
        assert await one_shot(agent, "printf 'a\\377b'") == ("a\ufffdb", 0)
    assert "finalization-failed" in lab.ask("stop", lab.project)


async def test_one_shots_have_exact_output_and_the_labs_meaning_of_success(lab):
    lab.start(login_shell="dash")
    farewell = "Connection to 127.0.0.1 closed.\n"
    cases = {
        "printf 'no newline'": ("no newline", 0),
        "printf C": ("C", 0),
        "echo out; echo err >&2; exit 3": ("out\nerr\n", 3),
        "exit 255": ("", 255),
        "exit 143": ("", 143),
        f"printf '{farewell}'": (farewell, 0),
        "cat <<'E'\n~.\n~~\n~\nE": ("~.\n~~\n~\n", 0),
        "[[ é == é ]] && echo größe": ("größe\n", 0),
        "kill -KILL $$": ("", None),
    }
    async with lab.agent() as agent:
        assert (
            dict(zip(cases, await asyncio.gather(*(one_shot(agent, c) for c in cases)), strict=True)) == cases
        )
        assert not (await agent.call("run_command", command="false"))["success"]
        assert not agent.was_error
        assert (await agent.call("run_command", command="true"))["success"]
    assert "echo größe" in lab.stop()
    calls = map(json.loads, aptl("audit", "--project", lab.project, "--json").stdout.splitlines())
    (failed,) = [one for one in calls if one["arguments"] == {"command": "false"}]
    assert (failed["outcome"], failed["exit_code"], failed["trace_id"]) == ("ok", 1, lab.run_id)


async def test_the_farewell_shows_neither_at_a_timeout_nor_when_a_shell_ends(lab):
    lab.start()
    sleep = unique_sleep()
    async with lab.agent() as agent:
        for timeout in (2000, 6000, 18_000):  # it includes the login, which takes long on a busy machine
            reply = await agent.call("run_command", command=f"echo so far; {sleep}", timeout=timeout)
            if reply["output"]["stdout"]:
                break
        assert (reply["output"]["stdout"], reply["timed_out"], "notes" in reply) == ("so far\n", True, True)
        await eventually(lambda: not running(sleep))
        await agent.ok("interactive_session", session_id="s")
        assert await command_in(agent, "exec printf bye") == ("bye", 0)
        assert await command_in(agent, "printf x; exit 255") == ("x", 255)
        assert await command_in(agent, "kill -KILL $$") == ("", None)
        assert "Connection" not in (await agent.ok("get_session_output", session_id="s"))["output"]
    lab.stop()


@pytest.mark.parametrize("profile", ["stty -onlcr; echo hi; stty onlcr", 'read -p "Continue? " answer'])
async def test_typed_text_that_starts_with_a_tilde_stays_text(lab, profile):
    (lab.home / ".profile").write_text(profile)
    lab.start()
    async with lab.agent() as agent:
        await agent.ok("interactive_session", session_id="s")
        assert await command_in(agent, "stty size; echo $TERM") == ("50 200\ndumb\n", 0)
        await command_in(agent, "echo ready; head -n 4", raw=True)
        await agent.ok("get_session_output", session_id="s", wait_for="ready")
        for typed in ("~.", "~~", "~?\n~"):
            await command_in(agent, typed, raw=True)
        output = (await agent.ok("get_session_output", session_id="s", wait=True))["output"]
        assert output.endswith("ready\n~.\n~~\n~?\n~\n")
        assert await command_in(agent, "echo alive") == ("alive\n", 0)
        await agent.ok("close_session", session_id="s")
    assert not list((lab.folder / "run/aptl-capture/sessions").iterdir())
    lab.stop()


async def test_closing_waits_for_a_slow_broker_and_ends_the_sessions_jobs(lab):
    lab.start()
    (lab.folder / "delay").write_text("1")
    attached, detached = unique_sleep(), unique_sleep()
    async with lab.agent() as agent:
        await asyncio.gather(*(agent.ok("interactive_session", session_id=name) for name in ("s", "idle")))
        await command_in(agent, f"{attached} & nohup {detached} >/dev/null 2>&1 &")
        await eventually(lambda: running(attached) and running(detached))
        assert await agent.ok("close_all_sessions") == {"success": True, "sessions_closed": 2}
        for name in ("s", "idle"):
            assert (lab.captures / lab.run_id / "sessions" / name / "metadata.json").exists()
    assert (bool(running(attached)), bool(running(detached))) == (False, True)
    end(detached)
    lab.stop()


async def test_the_run_seals_after_our_server_is_killed_and_with_sessions_still_open(lab):
    lab.start()
    sleep = unique_sleep()
    async with lab.agent() as killed, lab.agent() as agent:
        await killed.ok("background_session", session_id="s")
        await command_in(killed, "while sleep 0.1; do echo tick; done")
        await killed.ok("get_session_output", session_id="s", wait_for="tick")
        oldest = min(servers_of(lab), key=lambda process: process.create_time())
        await agent.ok("background_session", session_id="s")  # the same id gets a capture of its own
        await command_in(agent, f"echo started; {sleep}")
        await agent.ok("get_session_output", session_id="s", wait_for="started")
        oldest.kill()

        assert "tick" in await asyncio.to_thread(lab.stop)
        (job,) = (await agent.ok("get_session_output", session_id="s", wait=True))["finished"]
        assert job["exit_code"] is None
        assert "outcome is unknown" in job["failure"]
        listed = census(lab)
        assert not (await agent.call("run_command", command="true"))["success"]
    assert census(lab) == listed


async def test_a_channel_that_the_broker_refuses_is_explained_and_leaves_no_file(lab):
    lab.start()
    stale = lab.environment(APTL_MCP_ADMITTED_RUN_ID="run_20250101T000000Z")
    none = {name: value for name, value in stale.items() if name != "APTL_MCP_ADMITTED_RUN_ID"}
    for environment, cause in (
        (stale, "not the one"),
        (none | {"APTL_MCP_DISABLE_DOTENV": "1"}, "given no run"),
    ):
        async with lab.agent(environment=environment) as agent:
            assert cause in (await agent.call("run_command", command="true"))["error"]
            assert cause in (await agent.call("interactive_session"))["error"]
    assert not [*lab.project.glob("runs/run_2025*/*/*/*"), *lab.project.glob("runs/_unbound/*/*/*")]
    async with lab.agent() as agent:
        await agent.ok("interactive_session", session_id="s")
        await agent.ok("close_session", session_id="s")
        await asyncio.to_thread(lab.stop)
        assert "has ended the run" in (await agent.call("run_command", command="true"))["error"]
    assert census(lab) == sorted(path.name for path in (lab.captures / lab.run_id / "sessions").iterdir())


async def test_a_restart_of_the_lab_needs_no_manual_step(lab):
    lab.start()
    async with lab.agent() as left_open:
        assert await one_shot(left_open, "echo first") == ("first\n", 0)
        await left_open.ok("interactive_session", session_id="s")
        await asyncio.to_thread(lab.stop)
        await asyncio.to_thread(lab.start)
        async with lab.agent() as started_anew:
            assert await one_shot(started_anew, "echo second") == ("second\n", 0)
        assert await one_shot(left_open, "echo third") == ("third\n", 0)
    transcript = lab.stop()
    assert ("first" in transcript, "second" in transcript, "third" in transcript) == (False, True, True)


async def test_long_output_is_reachable_with_the_nine_tools(lab):
    lab.start()
    async with lab.agent() as agent:
        reply = await agent.ok("run_command", command="seq 30000")
        assert "get_session_output" in reply["notes"][-1]
        pages, offset = [], 0
        while offset is not None:
            page = await agent.ok("get_session_output", output_id=reply["output_id"], offset=offset)
            pages.append(page["output"])
            offset = page["next_offset"]
        assert "".join(pages) == "".join(f"{number}\n" for number in range(1, 30001))
        listed = json.dumps([tool.model_dump() for tool in (await agent.client.list_tools()).tools])
        assert not re.search("read_output|session_input|_file", listed + agent.client.instructions)
    lab.stop()


async def test_nothing_that_we_send_or_ask_for_breaks_the_transcripts_utf8(lab):
    lab.start()
    count = f"printf %s {'€' * 40_000} | wc -c"
    odd_name = "cp /bin/sleep ~/$'\\377x'; ~/$'\\377x' 300 2>/dev/null &"
    async with lab.agent() as agent:
        assert await one_shot(agent, count) == ("120000\n", 0)
        await agent.ok("interactive_session", session_id="s")
        assert await command_in(agent, count) == ("120000\n", 0)
        await command_in(agent, odd_name)  # closing must then list this process
        await command_in(agent, "cat >/dev/null", raw=True)
        refused = await agent.call("session_command", session_id="s", command="€€€\n" * 9000, raw=True)
        assert "smaller parts" in refused["error"]
    lab.stop()


async def test_more_commands_at_once_than_kalis_sshd_takes_logins(lab):
    lab.start()
    async with lab.agent() as agent:
        results = await asyncio.gather(*(one_shot(agent, f"echo {number}") for number in range(25)))
    assert results == [(f"{number}\n", 0) for number in range(25)]
    lab.stop()


async def test_a_failure_between_the_broker_and_kali_is_named_and_is_no_result(lab):
    lab.start()
    key = lab.folder / "inner.pub"
    async with lab.agent() as agent:
        await agent.ok("interactive_session", session_id="s")
        broken = await agent.call("session_command", session_id="s", command="kill -KILL $PPID; sleep 9")
        assert (broken["output"], broken["exit_code"], "is unknown" in broken["error"]) == ("", None, True)
        key.rename(key.with_suffix(".away"))
        try:
            assert "could not log in to Kali" in (await agent.call("run_command", command="true"))["error"]
        finally:
            key.with_suffix(".away").rename(key)
    lab.stop()


async def test_the_lab_can_hide_the_secrets_in_our_commands(lab):
    lab.start()
    commands = [
        "export PASSWORD='S3cret'",
        ": curl -u 'admin:S3cret' http://192.0.2.1/",
        ": mysql --password='S3cret'",
        "echo hi\nTOKEN=S3cret",
    ]
    exact = "printf '%s|' \"a\tb\" 'c\\d' \\\n  $((1 + 1)) '\n\n'\n\n"
    async with lab.agent() as agent:
        await agent.ok("interactive_session", session_id="s")
        for command in commands:
            assert (await command_in(agent, command))[1] == (await one_shot(agent, command))[1] == 0
        assert await command_in(agent, exact) == await one_shot(agent, exact) == ("a\tb|c\\d|2|\n\n|", 0)
    transcript = lab.stop()
    assert (transcript.count("export PASSWORD='[REDACTED]'"), "S3cret" in transcript) == (2, False)


async def test_a_cancelled_start_leaves_no_shell_and_the_run_seals(lab):
    lab.start()
    (lab.home / ".profile").write_text("touch ~/.reached; sleep 300")
    async with lab.agent() as agent:
        opening = asyncio.create_task(agent.call("interactive_session", session_id="s"))
        await eventually((lab.home / ".reached").exists)
        opening.cancel()
        await eventually((lab.captures / lab.run_id / "sessions/s/metadata.json").exists)
    lab.stop()


async def test_a_channel_is_in_the_census_only_once_accepted_or_if_we_are_killed_before(lab):
    lab.start()
    (lab.home / ".profile").write_text("touch ~/.reached; sleep 300")
    async with lab.agent() as agent:
        opening = asyncio.create_task(agent.call("interactive_session", session_id="s"))
        await eventually((lab.home / ".reached").exists)
        assert "s" not in census(lab)
        servers_of(lab)[0].kill()
        await asyncio.gather(opening, return_exceptions=True)
    await eventually(lambda: "s" in census(lab))
    lab.stop()
