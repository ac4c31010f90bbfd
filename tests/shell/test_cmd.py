"""Wine's cmd behind OpenSSH."""

import secrets

import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.shell.job import Job
from support.agent import agent_for, config_with
from support.windows import LOGINS, check_steps, processes_with, until_none_with

pytestmark = pytest.mark.xdist_group("wine")  # setting Wine up is slow, so only one worker does it

CASES = {
    "output": [
        ("echo hello", "hello\n", 0),
        ("<nul set /p x=abc", "abc", 0),
        ("echo:  a& echo:& echo:   b", "  a\n\n   b\n", 0),
        ("echo a\tb! !PATH!", "a\tb! !PATH!\n", 0),
        ('echo "a&b" ^& (c) ^^ ^| ^<^>', '"a&b" & (c) ^ | <>\n', 0),
        ('echo "café" 日本語 🙂', '"café" 日本語 🙂\n', 0),
        ("echo \x1b[31mred\x1b[0m", "red\n", 0),
        ("echo a& >&2 echo bad", "a\n", 0, r"\Abad\n\Z"),
        ('echo \x1e0123456789ABCDEF1-E7 "C:"\x1f', '\x1e0123456789ABCDEF1-E7 "C:"\x1f\n', 0),
        ("echo " + "x" * 8000, "x" * 8000 + "\n", 0),
        ("", "", 0),
        ("rem only a note", "", 0),
    ],
    "status": [
        ("cmd /c exit 5", "", 5),
        ("echo %ERRORLEVEL%", "5\n", 0),
        ("cmd /c exit 5", "", 5),
        ("if errorlevel 5 echo failed", "failed\n", 5),
        ("echo fine", "fine\n", 0),
        ("exit /b 12", "", 12),
        ("cmd /c exit -1", "", -1),
        ("no_such_program", "", 9009, "no_such_program"),
        ("cd nowhere", "", 1, "not found"),
        ("set ERRORLEVEL=0& cmd /c exit 2", "", 2),
    ],
    "state": [
        ('cd /d C:\\windows& set "COLOUR=teal"', "", 0),
        ("cd& echo %COLOUR%", "C:\\windows\nteal\n", 0),
        ('md "%TEMP%\\a & b" 2>nul& pushd "%TEMP%\\a & b"', "", 0),
        ("popd& cd", "C:\\windows\n", 0),
    ],
    "one line is read as at the prompt": [
        ("set A=teal", "", 0),
        ('echo "%A%" %A:e=o% %unset% 100% a%20b %C3%A9', '"teal" toal %unset% 100% a%20b %C3%A9\n', 0),
        ("for %i in (1 2) do echo n%i%A%\n", "n1teal\nn2teal\n", 0),
        ('"%ComSpec%" /c echo %A% %A%', "teal teal\n", 0),
    ],
    "several lines are a batch file": [
        ("set A=teal\r\nfor %%i in (1 2) do (\n\n  echo n%%i %A%\n)", "n1 teal\nn2 teal\n", 0),
        ("call :say lab\ngoto :eof\n  :say\necho hi %1", "hi lab\n", 0),
        ("cmd /c exit 3\necho %ERRORLEVEL%\nexit /b 4", "3\n", 4),
        (f"rem {'x' * 95}\n" * 1000 + "echo long", "long\n", 0),
    ],
    "nothing swallows the next command": [
        ('echo "oops', '"oops\n', 0),
        ("if 1==2 (\necho a", "", 0),
        ("rem a^", "", 0),
        ("if", "", 0, "Syntax error"),
        ("set /p answer=", "", 0),
        ('find "x"', "", 1),
        ("pause >nul", "", 0),
    ],
    "a changed shell": [
        ("prompt $G& echo on", "", 0),
        ("echo on\necho a", "\n>echo a \na\n", 0),
        ("set PATH=& set TEMP=Q:\\nowhere", "", 0),
        ("echo é", "é\n", 0),
    ],
}  # fmt: skip


@pytest.fixture
def server(windows):
    return windows.server("cmd")


@pytest.fixture
def nap():
    """A program that waits, and whose command line no other process has."""
    return f"ping -n 120 -w {secrets.randbelow(10**8) + 10**8} 127.0.0.1"


@pytest.mark.parametrize("steps", CASES.values(), ids=CASES)
async def test_a_session_answers_truly(session, steps):
    await check_steps(session, [*steps, ("echo still here", "still here\n", 0)])


@pytest.mark.parametrize("login", LOGINS)
async def test_the_login_shell_makes_no_difference(windows, manager, login, nap):
    target = windows.server("cmd", login).target()
    result = await manager.run(target, 'echo "é" $x& >&2 echo bad& exit 300')
    assert (result.stdout, result.stderr, result.exit_code) == ('"é" $x\n', "bad\n", 300)
    session = await manager.open_session(target)
    job = session.submit(Job(f'cmd /c "echo up& {nap} >nul"', None))
    assert await session.changes.wait_until(lambda: job.stdout.size, 30)
    assert processes_with(nap)
    assert await session.close()
    await until_none_with(nap)


async def test_after_exit_a_new_shell_goes_on_in_the_last_folder(session):
    folder = '"C:\\é & 100%"'
    await check_steps(session, [(f"set KEPT=1& md {folder}", "", 0), (f"cd {folder}", "", 0)])
    result = await session.run("exit 3")
    assert (result.exit_code, result.state_lost) == (3, True)
    await check_steps(session, [("cd& echo %KEPT%", "C:\\é & 100%\n%KEPT%\n", 0)])


async def test_a_timeout_ends_the_job_and_leaves_no_file(session, nap):
    script = (await session.run("cd windows& echo %__aptl_file%")).stdout.strip()
    result = await session.run(f"echo so far& {nap} >nul& echo ran>C:\\rest", timeout=0.7)
    assert (result.stdout, result.exit_code) == ("so far\n", None)
    assert (result.timed_out, result.state_lost, len(result.notes)) == (True, True, 1)
    await until_none_with(nap)
    leftovers = f'for %f in ("{script}" C:\\rest) do if exist %f echo %f'
    await check_steps(session, [("cd", "C:\\windows\n", 0), (leftovers, "", 0)])


async def test_what_cmd_cannot_read_is_refused_and_the_state_kept(session):
    await session.run("set KEPT=1")
    for command, reason in [("echo " + "x" * 8187, "at most 8191"), ("echo a\x1ab", "Ctrl-Z")]:
        with pytest.raises(ToolError, match=f"never started.*{reason}"):
            await session.run(command)
    await check_steps(session, [("echo %KEPT%", "1\n", 0)])


async def test_the_config_names_a_code_page(windows):
    container = windows.server("cmd", locale="ja_JP").container(encoding="CP932")
    async with agent_for(config_with(containers={"box": container})) as agent:
        # In this code page, the second bytes of these two are a backslash and a bar.
        assert (await agent.ok("run_command", command="echo 表ポ"))["output"]["stdout"] == "表ポ\n"
        assert "cp932, has no '🙂'" in (await agent.fails("run_command", command="echo 🙂"))["error"]


async def test_an_unknown_encoding_is_named(manager, server):
    with pytest.raises(ToolError, match="code page such as cp437, not 'cp1'"):
        await manager.open_session(server.target(encoding="cp1"))
