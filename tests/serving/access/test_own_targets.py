"""A caller's own values send its calls to a target of its own, under the same tool names."""

import asyncio
import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.agent import config_with
from support.classroom import access, add, classroom
from support.command import saved
from support.https import https_service
from support.jobs import eventually, running, unique_sleep
from support.shared_lab import recorded
from support.sshd import ssh_server

pytestmark = pytest.mark.anyio

CLASS_SIZE = 30


@pytest.fixture(scope="module")
def own_box():
    with ssh_server() as box:
        yield box


@pytest.fixture
def shells(box, monkeypatch):
    monkeypatch.setenv("BOX_PORT", str(box.port))
    keys = {"ssh_port": "${BOX_PORT}", "ssh_key": f"${{BOX_KEY:-{box.key}}}", "transfer_folder": "."}
    return config_with(containers={"box": box.container(**keys)})


def values_for(box):
    return ["--set", f"BOX_PORT={box.port}", "--set", f"BOX_KEY={box.key}"]


async def home_of(agent):
    return Path((await agent.ok("run_command", command="printf %s ~"))["output"]["stdout"])


async def test_own_values_are_above_the_environments_and_the_record_has_the_real_target(box, own_box, shells):
    tokens = add("shared"), add("own", *values_for(own_box))
    async with classroom(shells) as lab, lab.agent(tokens[0]) as shared, lab.agent(tokens[1]) as own:
        assert await own.tools() == await shared.tools()
        assert (await home_of(shared), await home_of(own)) == (box.home, own_box.home)

    assert {line["caller"]: line["target"] for line in recorded() if line["tool"]} == {
        "shared": f"{box.user}@127.0.0.1:{box.port}",
        "own": f"{box.user}@127.0.0.1:{own_box.port}",
    }


async def test_callers_whose_values_differ_share_no_connection_to_one_target(box, shells):
    tokens = add("a", "--set", f"BOX_PORT={box.port}"), add("b", "--set", f"BOX_KEY={box.key}"), add("c")
    client_ports = set()
    async with classroom(shells) as lab:
        for token in tokens:
            async with lab.agent(token) as agent:
                client_ports.add(
                    (await agent.ok("run_command", command="echo $SSH_CLIENT"))["output"]["stdout"]
                )

    assert len(client_ports) == 3


@pytest.mark.parametrize("from_own_target", [False, True])
async def test_a_change_of_values_closes_that_callers_shells_and_no_other_change_does(
    box, own_box, shells, from_own_target
):
    job, neighbours_job = unique_sleep(), unique_sleep()
    token, neighbours = add("red-1", *(values_for(box) if from_own_target else [])), add("red-2")
    async with classroom(shells) as lab, lab.agent(token) as red, lab.agent(neighbours) as neighbour:
        for agent, command in (red, job), (neighbour, neighbours_job):
            await agent.ok("background_session", session_id="s")
            await agent.ok("session_command", session_id="s", command=command)
        await eventually(lambda: running(job) and running(neighbours_job))
        access("set", "red-1", "--expires", "1h", "--server", "test")
        assert (await red.ok("list_sessions"))["total_sessions"] == 1

        access("set", "red-1", *values_for(own_box))
        await eventually(lambda: not running(job))
        assert await home_of(red) == own_box.home
        assert running(neighbours_job)


async def test_each_has_a_transfer_folder_that_no_other_caller_reaches(box, shells):
    tokens = add("a", *values_for(box)), add("b", *values_for(box)), add("shared")
    (box.home / "loot").write_text("a's")
    async with classroom(shells) as lab:
        async with lab.agent(tokens[0]) as owner:
            await owner.ok("download_file", path="loot", local_path="loot")
            await owner.ok("upload_file", path="copy", local_path="loot")
        assert Path("per-caller/a/loot").read_text() == "a's"
        for token in tokens[1:]:
            async with lab.agent(token) as other:
                for name in "loot", "../a/loot", "per-caller/a/loot", "x/../per-caller/a/loot":
                    await other.fails("upload_file", path="stolen", local_path=name)


async def test_a_users_own_folder_named_per_caller_stays_usable(box, shells):
    Path("per-caller").mkdir()
    Path("per-caller/notes").write_text("mine")
    token = add("shared")
    async with classroom(shells) as lab, lab.agent(token) as agent:
        await agent.ok("upload_file", path="notes", local_path="per-caller/notes")
        await agent.ok("download_file", path="notes", local_path="per-caller/a/copy")

    assert Path("per-caller/a/copy").read_text() == "mine"


async def test_a_callers_folder_is_reserved_before_its_first_transfer_and_after_its_revocation(box, shells):
    add("a", *values_for(box))
    token = add("shared")

    async def refusal():
        async with classroom(shells) as lab, lab.agent(token) as other:
            reply = await other.fails("download_file", path="/etc/passwd", local_path="per-caller/a/planted")
            return reply["error"]

    assert "kept for other callers" in await refusal()
    access("revoke", "a")
    assert "kept for other callers" in await refusal()


async def test_the_server_refuses_a_secret_that_the_command_could_not_recognise(caplog):
    auth = {"type": "bearer", "token": "${SIEM_LOGIN:-shared-secret}"}
    config = config_with(api={"baseUrl": "https://127.0.0.1:1", "auth": auth})
    token = add("blue-1", "--set", "SIEM_LOGIN=hunter22")
    async with classroom(config) as lab, lab.agent(token) as blue:
        assert "cannot be used" in (await blue.fails("api_info"))["error"]

    assert "SIEM_LOGIN is a secret" in caplog.text
    assert "hunter22" not in caplog.text


async def test_an_env_file_holds_a_callers_secrets_and_is_read_again_when_it_changes(caplog):
    sent = []

    def echo(request):
        sent.append(request.headers["authorization"])
        return {"seen": request.headers["authorization"]}

    async with https_service(echo) as service:
        auth = {"type": "bearer", "token": "${SIEM_TOKEN:-shared-secret}"}
        config = config_with(api={"baseUrl": service.url, "ca_cert_path": str(service.ca_file), "auth": auth})
        saved(b"SIEM_TOKEN=first-secret\n", "own.env")
        token = add("blue-1", "--env-file", "own.env", server=saved(config))
        async with classroom(config) as lab, lab.agent(token) as blue:
            assert "first-secret" not in json.dumps(await blue.ok("api_call", endpoint="/first-secret"))

            Path("own.env").unlink()
            await eventually(lambda: lab.control.callers()[0].state == "misconfigured")
            assert "cannot be used" in (await blue.fails("api_call", endpoint="/"))["error"]
            assert "own.env" in caplog.text

            saved(b"SIEM_TOKEN=second-secret\n", "own.env")
            await eventually(lambda: lab.control.callers()[0].state == "active")
            await blue.ok("api_call", endpoint="/")

    assert sent == ["Bearer first-secret", "Bearer second-secret"]
    assert "first-secret" not in json.dumps(recorded()) + Path("access.json").read_text()


async def test_a_bad_value_refuses_its_caller_and_never_falls_back_to_the_shared_target(box, shells, caplog):
    tokens = add("bad", "--set", "BOX_PORT=none"), add("typo", "--set", "BOX_PROT=1")
    async with classroom(shells) as lab, lab.agent(tokens[0]) as bad, lab.agent(tokens[1]) as typo:
        assert "cannot be used" in (await bad.fails("run_command", command="true"))["error"]
        assert await home_of(typo) == box.home

    assert "Its value comes from BOX_PORT" in caplog.text
    assert "typo has a value for BOX_PROT, which none of its configs uses" in caplog.text
    assert "Did you mean BOX_PORT?" in caplog.text


def test_the_command_warns_of_a_variable_that_no_config_uses(caplog):
    add("red-1", "--set", "COLOUR=blue", "--set", "RED_SSH_KEY=keys/red-1", server="red")

    (warning,) = caplog.messages
    assert "COLOUR" in warning


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--server", "red", "--set", "RED_SSH_PORT=70000"], "comes from RED_SSH_PORT"),
        (["--server", "red", "--set", "RED_SSH_PROT=2101"], "Did you mean RED_SSH_PORT?"),
        (["--server", "red", "--set", "hunter22"], "NAME=VALUE"),
        (["--server", "red", "--env-file", "missing.env"], "missing.env"),
        (["--server", "red", "--env-file", os.devnull], "sets no variable"),
        (["--server", "wazuh", "--set", "API_PASSWORD=hunter22"], "Put it in an env file"),
    ],
)
def test_the_command_refuses_a_value_that_cannot_work_and_a_secret(flags, cause):
    error = access("add", "a", *flags, code=1).stderr

    assert cause in error
    assert "hunter22" not in error
    assert not Path("access.json").exists()


async def test_thirty_callers_on_thirty_targets_get_only_their_own_replies(shells):
    async def work(agent, name, box):
        await agent.ok("interactive_session", session_id="same")
        await agent.ok("session_command", session_id="same", command=f"me={name}")
        await agent.ok("write_file", path="mine", content=name)
        for number in range(3):
            reply = await agent.ok("session_command", session_id="same", command=f"echo $me ~ {number}")
            assert reply["output"] == f"{name} {box.home} {number}\n"
        assert await home_of(agent) == box.home
        assert (box.home / "mine").read_text() == name

    async def student(lab, token, name, box):
        async with lab.agent(token) as agent:
            await work(agent, name, box)

    with ExitStack() as stack:
        boxes = {f"red-{number}": stack.enter_context(ssh_server()) for number in range(CLASS_SIZE)}
        tokens = {name: add(name, *values_for(box)) for name, box in boxes.items()}
        async with classroom(shells) as lab:
            await asyncio.gather(*(student(lab, tokens[name], name, box) for name, box in boxes.items()))
            assert len({one.describe()["target"] for one in lab.control.sessions()}) == CLASS_SIZE

    assert {(line["caller"], line["target"]) for line in recorded() if line["tool"]} == {
        (name, f"{box.user}@127.0.0.1:{box.port}") for name, box in boxes.items()
    }
