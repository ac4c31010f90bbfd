"""The strip at the top of every page: starting and stopping the exercise, and the checks of the lab."""

import asyncio
import re
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise.console import checks, watches
from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.record.trace_context import trace_context_path
from support.agent import config_with
from support.classroom import access, add, outcomes
from support.command import aptl, saved
from support.console import add_instructor, call_as, console, logged_in
from support.debrief_pages import ready, text_of
from support.https import Answer, https_service
from support.shared_lab import IDLE_API
from support.slow_link import slow_link
from support.sshd import ssh_server

pytestmark = pytest.mark.anyio

EXERCISE = {"name": "week-3", "red": {"callers": ["red-*"]}, "blue": {"callers": ["blue-*"]}}
UNCHECKED = "not checked yet|Checking…"


async def strip_of(client, unless=UNCHECKED):
    page = await ready(client, "/approvals", unless)
    return text_of(re.search('<section class="strip".*?</section>', page, re.DOTALL)[0])


async def shown(client):
    return re.search('name="shown" value="([^"]+)"', await client.text("/approvals"))[1]


async def test_start_and_stop_act_once_and_only_on_the_state_that_was_shown():
    file = saved(EXERCISE, "exercise.json")

    async def press_twice(path, state):
        answers = await asyncio.gather(*(client.submit(path, shown=state) for _ in range(2)))
        return sorted(answer.status_code for answer in answers)

    async with console(IDLE_API, exercise=file) as (_, client):
        assert re.search("not started week-3 .*Start exercise", await strip_of(client))
        assert await press_twice("/exercise/start", await shown(client)) == [200, 400]
        assert re.search("running week-3 since .*Stop exercise", await strip_of(client))
        first_round = await shown(client)
        assert await press_twice("/exercise/stop", first_round) == [200, 400]
        assert not trace_context_path().exists()
        assert re.search("stopped week-3 at .*Start round 2", await strip_of(client))
        assert await press_twice("/exercise/start", await shown(client)) == [200, 400]
        assert await press_twice("/exercise/stop", first_round) == [400, 400]
        assert "running week-3 round 2" in await strip_of(client)

    assert [bool(one.record_heads) for one in load_exercise(file).all_rounds] == [True, False]
    assert outcomes("exercise.start") == [("teacher", "ok")] * 2
    assert outcomes("exercise.stop") == [("teacher", "ok")]
    assert outcomes("console.action") == [("teacher", "failed")] * 5
    aptl("audit", "--verify", "--exercise", file)


async def test_a_source_is_not_fine_until_it_has_answered_and_all_viewers_share_its_check():
    may_answer, searches = asyncio.Event(), []

    async def answer(request):
        searches.append(request)
        await may_answer.wait()
        return Answer({"error": "The cluster is starting."}, 400)

    options = {"exercise": saved(EXERCISE, "exercise.json"), "alert_files": [saved(b"", "eve.json")]}
    async with https_service(answer) as siem:
        search = {"description": "Search.", "url": f"{siem.url}/wazuh-alerts-*/_search", "method": "POST"}
        config = config_with(server={"name": "siem"}, api=siem.api, queries={"alerts": search})
        async with console(config, **options) as (lab, client), logged_in(lab, add_instructor("b")) as other:
            assert "siem not checked yet" in await strip_of(client, unless="^$")
            may_answer.set()
            strips = [await strip_of(viewer) for viewer in (client, other, client)]
            assert len(searches) == 1
            options["alert_files"][0].unlink()
            await client.submit("/exercise/check")
            assert "eve.json does not answer" in await strip_of(client, unless="eve.json answers")

    for strip in strips:
        assert re.search(r"siem does not answer eve.json answers Checked \d.*The cluster is starting", strip)


async def test_it_names_whose_target_is_down_and_a_team_learns_nothing_of_the_other(box, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SECONDS_BETWEEN_LOGINS", 0)
    with ExitStack() as servers, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        own = servers.enter_context(ssh_server())
        key = Path(shutil.copy(own.key, "own.key")).absolute()
        settings = {"ssh_port": f"${{PORT:-{box.port}}}", "ssh_key": f"${{KEY:-{box.key}}}"}
        config = saved(config_with(containers={"box": box.container(**settings)}), "lab.json")
        add("red-1", "--set", f"PORT={closed.getsockname()[1]}")
        token = add("red-2", "--env-file", saved(f"PORT={own.port}\nKEY={key}".encode(), "red-2.env"))
        add("blue-1")
        options = {"exercise": saved(EXERCISE, "exercise.json"), "alert_files": [saved(b"", "eve.json")]}
        async with (
            console(config, **options) as (lab, teacher),
            logged_in(lab, add_instructor("blue-lead")) as lead,
        ):
            assert re.search("Target down: red-1 Checked .*connection refused", await strip_of(teacher))
            before = await strip_of(lead)
            servers.close()
            async with lab.agent(token) as agent:
                await agent.fails("run_command", command="true")
            assert "Target down: red-1, red-2" in await strip_of(teacher)
            assert (await strip_of(lead)).partition("Checked")[0] == before.partition("Checked")[0]
            access("set", "red-1", "--set", f"PORT={box.port}")
            assert "Target down: red-2 Checked" in await strip_of(teacher)
            assert (await lead.submit("/exercise/start", shown=await shown(teacher))).status_code == 400
            options["exercise"].write_text('{"name": "week-3", "red": {"red-secret": 1}}')
            warned = await lead.text("/approvals")

    assert re.fullmatch(r"not started week-3 Every student's target is up Checked \S+ Check now", before)
    assert ("file is invalid" in warned, "red-secret" in warned) == (True, False)


async def test_a_target_is_checked_again_when_its_students_env_file_changes(box):
    config = config_with(containers={"box": box.container(ssh_port=f"${{PORT:-{box.port}}}")})
    own, file = Path("red-1.env"), saved(EXERCISE, "exercise.json")
    add("red-1", "--env-file", saved(f"PORT={box.port}".encode(), own.name))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with console(saved(config, "lab.json"), exercise=file) as (_, client):
            for port, why in (closed.getsockname()[1], "connection refused"), ("none", "values check failed"):
                assert "target is up" in await strip_of(client, unless=f"Target down|{UNCHECKED}")
                own.write_text(f"PORT={port} # moved")
                assert why in await strip_of(client, unless=f"Every student|{UNCHECKED}")
                own.write_text(f"PORT={box.port}")


async def test_a_target_that_refused_its_check_is_up_again_once_a_command_has_run_on_it(monkeypatch):
    monkeypatch.setattr(checks, "MIN_SECONDS_BETWEEN_LOGINS", 0)
    add("red-1"), add("red-2")
    with ssh_server() as server:
        keys = server.home / ".ssh/authorized_keys"
        config = config_with(containers={"box": server.container()})
        installed_later = keys.rename(keys.with_suffix(".later"))
        async with console(config, exercise=saved(EXERCISE, "exercise.json")) as (lab, client):
            assert re.search("Target down: red-1, red-2 .*refused the login", await strip_of(client))
            installed_later.rename(keys)
            await call_as(lab, "red-1", "info")
            assert "Target down" in await strip_of(client)
            await call_as(lab, "red-1", "run_command", command="true")
            assert "Every student's target is up" in await strip_of(client)


def logins_to(server):
    return (server.folder / "log").read_text().count("Accepted publickey")


@pytest.fixture
def questions(monkeypatch):
    """Take away the rests between checks, and give a list that grows whenever a watch has answered."""
    monkeypatch.setattr(checks, "MIN_SECONDS_BETWEEN_LOGINS", 0)
    monkeypatch.setattr(watches, "REST_SECONDS", 0)
    ask, asked = watches.Watches._ask, []

    async def counted(self, watch, was_up):
        await ask(self, watch, was_up)
        asked.append(watch)

    monkeypatch.setattr(watches.Watches, "_ask", counted)
    return asked


async def strip_after_more(questions, client):
    """Return the strip once its checks have ended, and its watches have then been asked a few times."""
    await strip_of(client)
    questions.clear()
    while len(questions) < 6:
        strip = await strip_of(client)
    return strip


async def test_an_idle_students_target_is_seen_to_go_down_and_come_back_with_no_login_on_a_timer(questions):
    async def assert_no_more_logins():
        await strip_after_more(questions, client)
        logins = logins_to(server)
        await strip_after_more(questions, client)
        assert logins_to(server) == logins > 0

    add("red-1")
    with ssh_server() as server:
        async with slow_link(server.port) as link:
            containers = {"steady": server.container(), "brief": server.container(ssh_port=link.port)}
            file = saved(EXERCISE, "exercise.json")
            async with console(config_with(containers=containers), exercise=file) as (_, client):
                assert "Every student's target is up" in await strip_of(client)
                await assert_no_more_logins()
                link.down = True
                link.drop()
                assert "Target down: red-1" in await strip_of(client, unless=f"Every student|{UNCHECKED}")
                await assert_no_more_logins()
                link.down = False
                assert "target is up" in await strip_of(client, unless=f"Target down|{UNCHECKED}")


async def test_a_target_that_keeps_dropping_an_idle_connection_is_only_said_to_have_been_up(
    box, questions, monkeypatch
):
    monkeypatch.setattr(checks, "MAX_FALSE_ALARMS", 1)
    add("red-1")
    async with slow_link(box.port) as link:
        config = config_with(containers={"box": box.container(ssh_port=link.port)})
        async with console(config, exercise=saved(EXERCISE, "exercise.json")) as (_, client):
            await strip_after_more(questions, client)
            link.drop()
            assert "target was up at its check" in await strip_of(client, unless=f"is up|{UNCHECKED}")
            await client.submit("/exercise/check")
            assert "target is up" in await strip_of(client)


async def test_a_running_container_that_fails_its_check_is_not_entered_on_a_timer(monkeypatch, tmp_path):
    monkeypatch.setattr(checks, "REST_SECONDS", 0)
    for name in "sh", "cat", "head", "id", "sort", "tty", "xargs":
        (tmp_path / name).symlink_to(shutil.which(name))
    (tmp_path / "podman").write_text('#!/bin/sh\nuntil [ "$1" = lab ]; do shift; done; shift; exec "$@"\n')
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    add("red-1")
    config = config_with(containers={"box": {"exec": "podman", "container_name": "lab"}})
    async with console(config, exercise=saved(EXERCISE, "exercise.json")) as (_, client):
        strip = await strip_of(client, unless="not checked yet")

    assert re.search("Target down: red-1 Checked .*It lacks stty", strip)
