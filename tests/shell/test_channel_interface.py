"""The shell engine on a transport that is not SSH."""

import subprocess
import sys
from pathlib import Path

import pytest

from aptl_mcp_common.shell.files.shell import open_shell_files
from aptl_mcp_common.shell.job import Job
from support.local_transport import LocalTarget


@pytest.fixture(params=["bash", "sh"])
def target(request, tmp_path):
    return LocalTarget(tmp_path, request.param)


def is_running(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def test_a_one_shot_gives_both_streams_and_its_exit_code(manager, target):
    result = await manager.run(target, "echo out; echo err >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 3)


async def test_a_one_shot_reports_the_signal_that_ended_it(manager, target):
    result = await manager.run(target, "kill -TERM $$")
    assert (result.exit_code, result.signal) == (None, "TERM")


async def test_a_command_too_long_for_a_command_line_is_sent_as_input(manager, target):
    text = "x" * 300_000
    assert (await manager.run(target, f"echo {text}")).stdout == f"{text}\n"


async def test_a_session_keeps_its_state_on_a_terminal_of_the_targets_size(manager, target):
    session = await manager.open_session(target, "local")
    assert (await session.run("mkdir inner; cd inner; kept=yes; false")).exit_code == 1
    result = await session.run('echo "$kept ${PWD##*/} $APTL_SESSION_ID"; stty size')
    assert result.stdout == "yes inner local\n40 120\n"


async def test_stopping_a_command_ends_its_process_and_keeps_the_shell(manager, target):
    session = await manager.open_session(target)
    await session.run("kept=yes")
    job = session.submit(Job("""sh -c 'trap "" INT; echo $$; exec sleep 300'""", None))
    await session.changes.wait_until(lambda: job.stdout.excerpt(100).text.endswith("\n"))
    pid = job.stdout.excerpt(100).text
    assert is_running(pid)
    job.stop("the test asked")
    await job.wait()
    assert not is_running(pid)
    assert (await session.run("echo $kept")).stdout == "yes\n"


async def test_a_session_goes_on_after_its_shell_exits(manager, target):
    session = await manager.open_session(target)
    result = await session.run("mkdir inner; cd inner; exit 7")
    assert (result.exit_code, result.state_lost) == (7, True)
    assert (await session.run("echo ${PWD##*/}")).stdout == "inner\n"
    assert await session.close()


async def test_files_go_through_the_shell_if_the_transport_has_no_file_protocol(manager, target):
    content, received = bytes(range(256)) * 4096, bytearray()
    draft, path = bytes(target.home / "draft"), bytes(target.home / "file")
    machine = manager.machine(target)
    async with machine.transport.open_files(fallback=lambda: open_shell_files(machine)) as files:
        await files.create_draft(draft, private=False)
        await files.fill_draft(draft, [content])
        await files.rename(draft, path)
        await files.read(path, 0, len(content), received.extend)
    assert (target.home / "file").read_bytes() == received == content


def test_importing_the_engine_loads_no_ssh_library():
    modules = "aptl_mcp_common.shell.manager, aptl_mcp_common.shell.files.access"
    code = f"import sys, {modules}; sys.exit('asyncssh' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
