"""What the record says when its disk is full for a while, and when its process forks."""

import os
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from aptl_mcp_common import Tool, ToolError, load_config
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.dispatch.dispatcher import Dispatcher
from aptl_mcp_common.record import backlog, recorder
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.recorder import Recorder, record_event, recorded_action
from aptl_mcp_common.record.verification import verify_record
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.toolset import RoleToolset, Server
from support.agent import agent_for
from support.disks import no_file_beyond
from support.jobs import eventually
from support.shared_lab import IDLE_API, recorded


def room_for(size):
    return no_file_beyond(size + sum(path.stat().st_size for path in record_folder().glob("*.jsonl")))


@pytest.fixture
def writer():
    one = Recorder(Secrets())
    yield one
    one.close_files()


def events():
    assert verify_record(record_folder()).problems == []
    return [(line["tool"] or line.get("event"), line["outcome"], line["error"]) for line in recorded()]


def test_an_action_is_recorded_before_it_is_done_and_then_with_its_end():
    with recorded_action("access.add", {}):
        assert events() == [("access.add", "started", None)]
    with pytest.raises(OSError, match="space"), recorded_action("access.revoke", {}):
        raise OSError(28, os.strerror(28))

    assert events() == [("access.add", "ok", None), ("access.revoke", "failed", "No space left on device.")]


def test_the_check_fails_while_there_is_room_for_a_byte_but_not_for_a_line(writer):
    with room_for(20):
        with pytest.raises(ToolError), writer.action("approval.allow", "teacher", {}):
            pytest.fail("It was done without a line.")
        for _ in range(2):
            with pytest.raises(ToolError, match="cannot be written"):
                writer.check()
    writer.check()
    writer.event("console.login", "teacher", {})

    assert events() == [("console.login", "ok", None)]


def test_the_check_sees_a_full_disk_before_any_call_has_failed(tmp_path):
    script = """
from aptl_mcp_common.record.recorder import Recorder, Secrets, ToolError
import os, contextlib
writer, filler = Recorder(Secrets()), os.environ["APTL_STATE_DIR"] + "/filler"
writer.event("console.login", "teacher", {})
writer.check()
with contextlib.suppress(OSError), open(filler, "wb") as file:
    file.write(bytes(2**20))
try:
    writer.check()
except ToolError as error:
    print(error)
os.remove(filler)
writer.check()
"""
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], check=False).returncode:
        pytest.skip("User namespaces are not allowed here.")
    mount = 'mount -t tmpfs -o size=64k small "$APTL_STATE_DIR" && exec "$@"'
    said = subprocess.check_output(
        [*namespace, "sh", "-c", mount, "sh", sys.executable, "-c", script],
        env=os.environ | {"APTL_STATE_DIR": str(tmp_path)},
        text=True,
    )

    assert said.startswith("The record cannot be written (No space left on device)")


def test_essential_events_go_on_and_are_written_once_there_is_room(writer):
    with room_for(20):
        writer.event("console.login", "teacher", {}, essential=True)
        with recorded_action("access.pause", {"name": "red-1"}, essential=True):
            pass
    writer.check()

    assert events() == [("console.login", "ok", None), ("access.pause", "ok", None)]


def test_lines_past_the_backlogs_limit_are_counted(writer, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BACKLOG_BYTES", 500)
    with room_for(20):
        for _ in range(3):
            writer.event("console.login", "teacher", {}, essential=True)
    writer.check()

    assert [name for name, _, _ in events()] == ["console.login", "record.gap"]
    assert "lacks 2 of its lines" in events()[1][2]


async def test_the_end_of_a_call_that_filled_the_disk_is_recorded_later(monkeypatch):
    monkeypatch.setattr(recorder, "RETRY_SECONDS", 0.01)
    full_disk = ExitStack()

    async def fill(arguments, context):
        full_disk.enter_context(room_for(20))
        return {}

    async with agent_for(IDLE_API, tools=[Tool("fill", "Fills.", fill)]) as agent:
        with closing(full_disk):
            await agent.ok("fill")
            await agent.fails("fill")
            await agent.fails("api_info")
        await eventually(lambda: len(recorded()) == 2)

    assert events()[0] == ("lab_fill", "ok", None)
    assert "lacks 2 of its lines" in events()[1][2]


def test_forked_processes_have_their_own_ids_and_chains():
    record_event("before", {})
    script = """
import os
from aptl_mcp_common.record.recorder import Recorder, Secrets
writer = Recorder(Secrets())
writer.event("parent", None, {})
for _ in range(3):
    if not os.fork():
        writer.event("child", None, {})
        os._exit(0)
    os.wait()
writer.event("parent", None, {})
"""
    subprocess.run([sys.executable, "-c", script], check=True)

    assert [name for name, _, _ in events()] == ["before", "parent", "child", "child", "child", "parent"]


async def test_an_instructor_can_list_and_end_sessions_while_no_other_call_runs():
    async def done(arguments, context):
        return {}

    tools = [
        Tool("list", "Lists.", done, read_only=True),
        Tool("end", "Ends.", done),
        Tool("open", "Opens.", done),
    ]
    secrets, writer = Secrets(), Recorder(Secrets())
    config = load_config(IDLE_API)

    class Everyone(RoleToolset):
        essential = ("list", "end")

        def is_offered(self, tool, caller):
            return True

    catalog = Catalog([config], named=[Everyone(tools, server=Server("instructor", "instructor"))])
    dispatcher = Dispatcher(catalog, writer, secrets)
    with room_for(20):
        answers = [await dispatcher.call(f"instructor_{tool.name}", {}, Caller()) for tool in tools]
    await writer.close()

    assert [answer.success for answer in answers] == [True, True, False]
    assert [event[:2] for event in events()] == [
        ("instructor_list", "ok"),
        ("instructor_end", "ok"),
        ("record.gap", "failed"),
    ]
