import asyncio
import json
import shutil

import pytest

from support.command import aptl, saved
from support.jobs import eventually, running, unique_sleep
from support.shared_lab import IDLE_API, TOKEN, add_caller, bearer, shared_lab
from support.sshd import ssh_server

pytestmark = pytest.mark.xdist_group("http-callers")

each_era = pytest.mark.parametrize("mode", ["auto", "legacy"])


@pytest.fixture(scope="module")
def box():
    with ssh_server() as box:
        yield box


def shells(box, name):
    identity = {"name": f"{name}-team", "toolPrefix": name, "instructions": f"Plans of {name}."}
    return {"server": identity, "containers": {"box": box.container()}}


@pytest.fixture(scope="module")
def lab(box, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    add_caller(folder, "first", "--server", "idle")
    configs = [shells(box, "red"), shells(box, "blue"), IDLE_API]
    with shared_lab(folder, configs, "--max-shells", "3", "--max-calls", "4", token=None) as lab:
        yield lab


def revoke(lab, name):
    aptl("access", "revoke", name, "--access-file", lab.folder / "access.json")


def edit(lab, name, **keys):
    path = lab.folder / "access.json"
    document = json.loads(path.read_text())
    document["callers"][name].update(keys)
    path.write_text(json.dumps(document))


@each_era
async def test_blue_neither_sees_nor_calls_reds_tools(mode, lab, box):
    token = add_caller(lab.folder, f"blue-{mode}", "--server", "blue-team")
    async with lab.agent(token, "red", mode) as agent:
        names, instructions = list(await agent.tools()), agent.client.instructions
        refusal = await agent.fails("run_command", command="touch by-blue")
        misspelt = await agent.fails("run_comand", command="true")

    assert names
    assert all(name.startswith("blue_") for name in names)
    assert "Plans of blue" in instructions
    assert "red_" not in instructions
    assert refusal["error"].startswith("There is no tool named red_run_command.")
    assert "red_run_command" not in misspelt["error"]
    assert not (box.home / "by-blue").exists()
    noted = {"caller": f"blue-{mode}", "server": "red-team", "arguments": {"command": "touch by-blue"}}
    assert (noted | {"outcome": "refused"}).items() <= lab.recorded()[-2].items()


async def test_tools_and_read_only_narrow_a_grant(lab):
    few = add_caller(lab.folder, "few", "--server", "*", "--tool", "red_run_*,api_info")
    reader = add_caller(lab.folder, "reader", "--server", "red-team", "--read-only")
    async with lab.agent(few) as narrow, lab.agent(reader, "red") as reading:
        assert set(await narrow.tools()) == {"red_run_command", "api_info"}
        assert "no tool named" in (await narrow.fails("api_call", endpoint="/"))["error"]
        assert all(tool.annotations.read_only_hint for tool in (await reading.tools()).values())
        assert "read-only" in (await reading.fails("run_command", command="true"))["error"]
        await reading.ok("info")


async def test_callers_share_no_shell_or_output_even_under_one_id(lab):
    tokens = [add_caller(lab.folder, name, "--server", "red-team") for name in ("one", "two")]
    async with lab.agent(tokens[0], "red") as one, lab.agent(tokens[1], "red", "legacy") as two:
        await one.ok("interactive_session", session_id="s")
        flood = await one.ok("session_command", session_id="s", command="mine=one; seq 99999")

        assert (await two.ok("list_sessions"))["sessions"] == []
        await two.fails("get_session_output", session_id="s")
        await two.fails("close_session", session_id="s")
        await two.fails("read_output", output_id=flood["output_id"])
        await two.ok("interactive_session", session_id="s")
        assert (await two.ok("session_command", session_id="s", command="echo $mine"))["output"] == "\n"
        assert (await two.ok("close_all_sessions"))["sessions_closed"] == 1
        assert (await one.ok("session_command", session_id="s", command="echo $mine"))["output"] == "one\n"
        await one.ok("read_output", output_id=flood["output_id"])


def test_a_protocol_session_belongs_to_its_caller(lab):
    owner, other = (add_caller(lab.folder, name, "--server", "*") for name in ("owner", "other"))
    session = {"mcp-session-id": lab.post(bearer(owner)).headers["mcp-session-id"]}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}

    assert lab.post({**session, **bearer(other)}, ping).status_code == 404
    assert lab.post({**session, **bearer(owner)}, ping).status_code == 200
    call = {**ping, "method": "tools/call", "params": {"name": "red_info"}}
    assert lab.post({**session, **bearer(other)}, call).status_code == 404
    assert [
        (line["tool"], line["outcome"], line["status"])
        for line in lab.recorded()
        if line["caller"] == "other"
    ] == [("red_info", "refused", 404)]


@each_era
async def test_revoking_ends_calls_shells_and_output_and_the_name_starts_afresh(mode, lab):
    name, in_session, in_flight = f"leaver-{mode}", unique_sleep(), unique_sleep()
    token = add_caller(lab.folder, name, "--server", "red-team")
    async with lab.agent(token, "red", mode) as agent:
        await agent.ok("background_session", session_id="s")
        queued = await agent.ok("session_command", session_id="s", command=in_session)
        call = asyncio.create_task(agent.fails("run_command", command=in_flight))
        await eventually(lambda: running(in_session) and running(in_flight))
        revoke(lab, name)

        assert "your access has changed" in (await call)["error"]
        await eventually(lambda: not running(in_session) and not running(in_flight))
    assert lab.post(bearer(token)).status_code == 401
    async with lab.agent(add_caller(lab.folder, name, "--server", "red-team"), "red") as successor:
        assert (await successor.ok("list_sessions"))["sessions"] == []
        await successor.fails("read_output", output_id=queued["output_id"])


async def test_an_edit_applies_to_an_open_connection_and_closes_only_the_shells_it_concerns(lab):
    token, job = add_caller(lab.folder, "mover", "--server", "red-team"), unique_sleep()
    async with lab.agent(token, "red", "legacy") as agent:
        await agent.ok("background_session", session_id="s")
        await agent.ok("session_command", session_id="s", command=job)
        await eventually(lambda: running(job))
        edit(lab, "mover", servers=["red-team", "idle"])
        assert "lab_api_info" in await agent.tools()
        edit(lab, "mover", servers=["red-team"])
        assert (await agent.ok("list_sessions"))["total_sessions"] == 1

        edit(lab, "mover", read_only=True)
        await agent.fails("session_command", session_id="s", command="true")
        await eventually(lambda: not running(job))


def test_an_edit_that_leaves_a_caller_nothing_is_logged_once(lab):
    token = add_caller(lab.folder, "slip", "--server", "red-team")
    lab.post(bearer(token))
    for keys in ({"servers": ["Red-team"]}, {"read_only": True}):
        edit(lab, "slip", **keys)
        lab.post(bearer(token))

    assert lab.log.count("slip has no tool here. The servers are: red-team") == 1


@pytest.mark.parametrize("damage", ["emptied", "deleted"])
async def test_a_damaged_file_admits_nobody_and_loses_no_shell(damage, lab):
    token, path = add_caller(lab.folder, damage, "--server", "red-team"), lab.folder / "access.json"
    async with lab.agent(token, "red") as agent:
        await agent.ok("interactive_session", session_id="s")
        whole = path.read_bytes()
        path.unlink() if damage == "deleted" else path.write_text("")
        statuses = [
            one.status_code for one in (lab.post(bearer(token)), lab.get("/ready"), lab.get("/health"))
        ]
        path.write_bytes(whole)

        assert statuses == [503, 503, 200]
        assert lab.get("/ready").status_code == 200
        await agent.ok("session_command", session_id="s", command="true")


async def test_shells_are_limited_across_servers_and_for_that_caller_alone(lab):
    token, neighbour = (add_caller(lab.folder, name, "--server", "*") for name in ("greedy", "neighbour"))
    async with (
        lab.agent(token, "red") as red,
        lab.agent(token, "blue") as blue,
        lab.agent(neighbour, "red") as other,
    ):
        await blue.ok("interactive_session")
        replies = await asyncio.gather(*(red.call("interactive_session") for _ in range(4)))

        assert sum(reply["success"] for reply in replies) == 2
        assert "limit of 3 shells" in (await red.fails("run_command", command="true"))["error"]
        await other.ok("run_command", command="true")
        await blue.ok("close_all_sessions")
        await red.ok("run_command", command="true")


async def test_calls_in_flight_are_limited(lab):
    async with lab.agent(add_caller(lab.folder, "busy", "--server", "red-team"), "red") as agent:
        await agent.ok("interactive_session", session_id="s")
        calls = [
            asyncio.create_task(agent.call("session_command", session_id="s", command=unique_sleep()))
            for _ in range(5)
        ]
        (refused,), waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        revoke(lab, "busy")

        assert "limit of 4 calls in flight" in refused.result()["error"]
        assert all("interrupted" in reply["error"] for reply in await asyncio.gather(*waiting))


async def test_the_rate_and_read_only_hold_for_the_shared_token_and_a_lost_record_is_unready(tmp_path):
    with shared_lab(tmp_path, [IDLE_API], "--max-rate", "1", "--read-only") as lab:
        async with lab.agent() as agent:
            assert "read-only" in (await agent.fails("api_call", endpoint="/"))["error"]
            replies = await asyncio.gather(*(agent.call("api_info") for _ in range(40)))
        refused = [reply for reply in replies if not reply["success"]]

        assert 4 <= len(replies) - len(refused) < 40
        assert all("limit of 1 calls a second" in one["error"] and one["retry_after_ms"] for one in refused)
        assert sum(line["outcome"] == "refused" for line in lab.recorded()) == len(refused) + 1
        shutil.rmtree(tmp_path / "state/record")
        (tmp_path / "state/record").touch()
        assert lab.get("/ready").status_code == 503
        (tmp_path / "state/record").unlink()
        assert lab.get("/ready").status_code == 200


async def test_sigterm_answers_calls_and_closes_shells(box, tmp_path):
    job = unique_sleep()
    with shared_lab(tmp_path, [shells(box, "red")]) as lab:
        async with lab.agent(prefix="red") as agent:
            call = asyncio.create_task(agent.fails("run_command", command=job))
            await eventually(lambda: running(job))
            lab.process.terminate()

            assert "the server is stopping" in (await call)["error"]
        assert lab.process.wait() == 0
    await eventually(lambda: not running(job))
    assert [line["outcome"] for line in lab.recorded()] == ["cancelled"]


async def test_a_shipped_server_is_granted_by_the_name_that_serves_it(tmp_path):
    token = add_caller(tmp_path, "red-1", "--server", "red")
    with shared_lab(tmp_path, [], "red", "wazuh", token=None) as lab:
        async with lab.agent(token) as agent:
            assert {name.partition("_")[0] for name in await agent.tools()} == {"kali"}
        assert lab.post(bearer(TOKEN)).status_code == 401


def test_two_servers_of_one_name_are_refused(tmp_path):
    add_caller(tmp_path, "one", "--server", "idle")
    twin = {**IDLE_API, "server": {"name": "idle", "toolPrefix": "twin"}}
    flags = ["--http", "127.0.0.1:0", "--access-file", tmp_path / "access.json"]

    assert "Two servers" in aptl("serve", saved(IDLE_API), saved(twin, "twin.json"), *flags, code=1).stderr
