"""The next server ends what a killed one has left, and nothing else."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from aptl_mcp_common.channels.identity import server_id
from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.shell.processes import journal, recovery
from aptl_mcp_common.shell.processes.servers import running_folder
from aptl_mcp_common.shell.processes.table import ChannelProcesses
from support.agent import config_with
from support.crashes import journals, server_that_crashes
from support.jobs import eventually, running
from support.shared_lab import shared_lab
from support.slow_link import slow_link

QUIET = ">/dev/null 2>&1 &"
on_bash = pytest.mark.parametrize("kind", ["bash"])


def counts(sleeps):
    return [len(running(one)) for one in sleeps]


async def recover(manager, target):
    await manager.machine(target).recovery._task


def abandoned_journal(target, *lines):
    """Write the journal of a server that has stopped."""
    path = running_folder() / f"{journal.key_of(target)}.{'0' * 16}.0.jsonl"
    path.write_text("".join(f"{json.dumps(line)}\n" for line in [journal.login_of(target), *lines]))
    return path


async def test_all_but_detached_processes_end_and_another_servers_stay(manager, server, sleeps, caplog):
    stubborn, untagged, detached, ours = sleeps
    await manager.run(server.target(), f"{ours} {QUIET}")
    finished = [f"(env -i {untagged} {QUIET})", f"nohup {detached} {QUIET}", f"setsid {detached} {QUIET}"]
    async with server_that_crashes(
        server.target(), finished, f"trap : HUP TERM; while :; do {stubborn}; done"
    ):
        await eventually(lambda: counts(sleeps) == [2, 2, 4, 1])
        assert not recovery.abandoned_journals()
    await recover(manager, server.target(rows=24))
    assert counts(sleeps) == [0, 0, 4, 1]
    assert "processes that an earlier server left on tester@127.0.0.1" in caplog.text
    await manager.close()
    assert (journals(), [one.stem for one in running_folder().glob("*.lock")]) == ([], [server_id()])


@pytest.mark.parametrize("kind", ["bash", "ash"])
async def test_a_shell_that_never_reached_the_journal_is_found_by_its_tag(manager, server, sleeps):
    orphan, untagged, detached, _ = sleeps
    finished = [f"({orphan} {QUIET})", f"setsid sh -c '{detached}; :' {QUIET}"]
    async with server_that_crashes(server.target(), finished, f"env -i {untagged}; :"):
        await eventually(lambda: counts(sleeps) == [2, 2, 2, 0])
    journals()[0].write_bytes(b'"tester"\n[12, "cut sh')
    await recover(manager, server.target())
    assert counts(sleeps) == [0, 0, 2, 0]


async def test_powershell_on_linux_is_cleaned_up_too(manager, windows, sleeps):
    target = windows.server("powershell").target()
    async with server_that_crashes(target, [], f"env -i {sleeps[0]}"):
        await eventually(lambda: len(running(sleeps[0])) == 2)
    assert len(journal.OldJournal.at(journals()[0]).shells()) >= 2
    await recover(manager, target)
    assert not running(sleeps[0])


@on_bash
@pytest.mark.parametrize(
    ("changed", "is_ended"),
    [({}, True), ({"boot": "earlier/1"}, False), ({"first_tick": 1}, False)],
    ids=["the same shell", "after a reboot", "a reused pid"],
)
async def test_a_pid_alone_proves_nothing(manager, server, session, sleeps, changed, is_ended):
    await session.run(f"{sleeps[0]} &")
    await eventually(lambda: running(sleeps[0]))
    life = journal.OldJournal.at(journals()[0]).shells()[-1]
    path = abandoned_journal(server.target(), life._replace(**changed))
    await recover(manager, server.target(rows=24))
    assert (bool(running(sleeps[0])), path.exists()) == (not is_ended, False)


@on_bash
async def test_the_life_of_an_open_shell_is_renewed(manager, server, monkeypatch):
    def lives():
        return journal.OldJournal.at(journals()[0]).shells()

    monkeypatch.setattr(journal, "_RENEWAL_SECONDS", 0.05)
    await manager.run(server.target(), "true")
    session = await manager.open_session(server.target())
    await eventually(lambda: len(lives()) > 2)
    assert {life.pid for life in lives()[1:]} == {int((await session.run("echo $$")).stdout)}


@on_bash
async def test_closing_a_shell_after_a_reboot_spares_the_process_that_has_its_pid(manager, server, session):
    machine = manager.machine(server.target())
    ((key, life),) = machine.journal._shells.items()
    machine.journal._shells[key] = life._replace(boot="earlier/1")
    assert await machine.processes.end_all(ChannelProcesses(*key, closed_at=key[1]))
    assert not (await session.run("true")).state_lost


@on_bash
async def test_a_target_that_is_away_is_named_and_cleaned_up_once_it_is_back(
    manager, server, sleeps, caplog, monkeypatch
):
    monkeypatch.setattr(recovery, "RETRY_SECONDS", [0.05] * 600)
    async with slow_link(server.port) as link:
        target = server.target(port=link.port)
        async with server_that_crashes(target, [], sleeps[0]):
            await eventually(lambda: len(running(sleeps[0])) == 2)
        link.down = True
        manager.machine(target)
        await eventually(lambda: f"{target.address}, but it does not answer" in caplog.text)
        assert running(sleeps[0])
        link.down = False
        await recover(manager, target)
        assert not running(sleeps[0])
        await manager.close()


@on_bash
async def test_a_timeout_holds_for_a_one_shot_whose_connection_was_lost(manager, server, sleeps):
    async with slow_link(server.port) as link:
        await manager.run(server.target(port=link.port), "true")
        job = manager.start(server.target(port=link.port), Job(f"echo on; {sleeps[0]}", 1.5), "test")
        with job.clock_stopped():
            await eventually(lambda: job.stdout.size and running(sleeps[0]))
        link.drop()
        await job.wait()
        await eventually(lambda: not running(sleeps[0]))
        await manager.close()


@on_bash
async def test_the_journal_stays_small_and_comes_back_when_it_is_deleted(manager, server, monkeypatch):
    monkeypatch.setattr(journal, "_SPARE_LINES", 2)
    for _ in range(6):
        await (await manager.open_session(server.target())).close()
    assert len(journals()[0].read_text().splitlines()) <= 4
    for path in running_folder().iterdir():
        path.unlink()
    await manager.open_session(server.target())
    assert sorted(path.suffix for path in running_folder().iterdir()) == [".jsonl", ".lock"]


@on_bash
async def test_commands_run_if_the_journal_cannot_be_written(manager, server, caplog):
    running_folder().touch()
    for _ in range(2):
        assert (await manager.run(server.target(), "echo fine")).stdout == "fine\n"
    assert caplog.text.count("so a crash could leave processes") == 1


@on_bash
async def test_a_restarted_server_cleans_up_unasked_and_tells_everyone(server, sleeps):
    configs = [config_with(containers={"box": server.container()})]
    with shared_lab(Path.cwd(), configs) as lab:
        async with lab.agent() as agent:
            for name in "open", "closed":
                await agent.ok("interactive_session", session_id=name)
            await agent.ok("close_session", session_id="closed")
            await agent.ok("run_command", command=f"{sleeps[0]} {QUIET}")
        lab.process.send_signal(signal.SIGKILL)
        await asyncio.to_thread(lab.process.wait)
    folder = Path("state/running")
    for name in "recent", "old":
        (folder / f"{name}.{'0' * 16}.0.jsonl").write_text(f'"root@{name}.invalid:22"\n')
    os.utime(next(folder.glob("old.*")), (0, 0))
    with shared_lab(Path.cwd(), configs) as lab:
        await eventually(lambda: "Ended" in lab.log)
        async with lab.agent() as agent:
            lost, closed = [
                await agent.fails("get_session_output", session_id=one) for one in ("open", "closed")
            ]
            await agent.ok("interactive_session", session_id="orderly")
    assert not running(sleeps[0])
    assert "was lost in a restart" in lost["error"]
    assert "There is no session closed" in closed["error"]
    assert "root@recent.invalid:22, which this one does not serve" in lab.log
    assert [path.name[:6] for path in folder.glob("*.jsonl")] == ["recent"]
    (event,) = [line["arguments"] for line in lab.recorded() if line.get("event") == "shell.recover"]
    assert (event["target"], event["confirmed"]) == (f"tester@127.0.0.1:{server.port}", True)
    with shared_lab(Path.cwd(), configs) as lab:
        async with lab.agent() as agent:
            assert "lost in a restart" in (await agent.fails("close_session", session_id="orderly"))["error"]
