"""The real PowerShell behind OpenSSH."""

import asyncio
import random
import secrets
import subprocess

import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.shell.job import Job
from support.agent import agent_for, config_with
from support.jobs import eventually, running
from support.slow_link import slow_link
from support.sshd import ssh_server
from support.windows import LOGINS, check_steps, processes_with

MISSING = "Cannot find path '/nope'"
CASES = {
    "output": [
        ("'hello'", "hello\n", 0),
        ("printf abc", "abc", 0),
        ("Write-Host -NoNewline abc", "abc", 0),
        ("'  a'; ''; '   b' # a note", "  a\n\n   b\n", 0),
        ("'a\tb!';", "a\tb!\n", 0),
        ("'\"café\" 日本語 🙂'; /bin/echo é", '"café" 日本語 🙂\né\n', 0),
        (r"printf 'a\377b\r\n'", "a\ufffdb\r\n", 0),
        ('"`e[31mred`e[0m"', "red\n", 0),
        ("'0' * 300", "0" * 300 + "\n", 0),
        ("sh -c 'echo a; printf b >&2'", "a\n", 0, r"\Ab\Z"),
        ("Write-Warning careful", "WARNING: careful\n", 0),
        ("", "", 0),
        ("# only a note", "", 0),
        ('"$([char]30)0123456789ABCDEF1-E7 ""/""$([char]31)"', '\x1e0123456789ABCDEF1-E7 "/"\x1f\n', 0),
    ],
    "status": [
        ("sh -c 'exit 5'", "", 5),
        ("$?; $LASTEXITCODE", "False\n5\n", 0),
        ("sh -c 'exit 5'", "", 5),
        ("Get-Item /nope", "", 1, MISSING),
        ("Get-Item /nope; return", "", 1, MISSING),
        ("sh -c 'exit 3'; Get-Item /nope", "", 1, MISSING),
        ("sh -c 'exit 3'; Get-Item /nope -ErrorAction SilentlyContinue", "", 1),
        ("Get-Item /nope; sh -c 'exit 3'", "", 3, MISSING),
        ("sh -c 'exit 3'; 'fine'", "fine\n", 0),
        ("no_such_program", "", 1, "not recognized"),
        ("no_such_program; $?; 'after'", "False\nafter\n", 0, "not recognized"),
        ("'a'; throw 'up'; 'b'", "a\n", 1, "up"),
        ("break", "", 0),
        ("$LASTEXITCODE = $null; Remove-Variable LASTEXITCODE", "", 0),
        ("sh -c 'exit 6'", "", 6),
    ],
    "state": [
        ("cd /usr; $colour = 'teal'; $env:SHADE = 'dark'; function greet($who) { \"hi $who\" }", "", 0),
        ("class Box { $Size = 2 }", "", 0),
        ("\"$PWD $colour\"; printenv SHADE; greet lab; [Box]::new().Size", "/usr teal\ndark\nhi lab\n2\n", 0),
    ],
    "syntax": [
        ("foreach ($n in 1, 2)\n{\n\n  \"n$n\"\n}", "n1\nn2\n", 0),
        ("@'\n$HOME `x` \"q\"\n'@", '$HOME `x` "q"\n', 0),
        ("'oops", "", 1, "missing the terminator"),
        ("'a'\nif ($true) {", "", 1, r"(?s)line:2.*Missing closing '}'"),
        ("@'\nx", "", 1, "missing the terminator"),
        ("'a'; }", "", 1, "Unexpected token"),
        (f"'{'x' * 1_000_000}'.Length", "1000000\n", 0),
    ],
    "input": [
        ("cat", "", 0),
        ("[Console]::ReadLine()", "", 0),
        ("Read-Host", "", 1, "NonInteractive"),
        ("'fed' | cat", "fed\n", 0),
    ],
    "objects": [
        ("[pscustomobject]@{a = 1}; [pscustomobject]@{b = 2}", "\na\n-\n1\n\n\nb\n-\n2\n\n", 0),
        ("1, 2 | % { [pscustomobject]@{a = $_} }", "\na\n-\n1\n2\n\n", 0),
        ("[pscustomobject]@{a = 1}; throw 'up'", "\na\n-\n1\n\n", 1, "up"),
        ("@{k = 1}.Keys; Get-Item / | Format-Table Name", "k\n\nName\n----\n/\n\n", 0),
    ],
    "slow objects": [
        ("[pscustomobject]@{a = 1}; Start-Sleep -m 600; [pscustomobject]@{a = 2}", "\na\n-\n1\n2\n\n", 0),
    ],
    "removed variables": [
        ("Get-Variable | Remove-Variable -Force -EA 0; 'done'", "done\n", 0),
        ("'ok'", "ok\n", 0),
        ("sh -c 'exit 4'", "", 4),
        ("$?", "False\n", 0),
    ],
    "a changed shell": [
        ("function prompt { '> ' }; Set-StrictMode -Version Latest; $ErrorActionPreference = 'Stop'", "", 0),
        ("Get-Item /nope; 'not reached'", "", 1, MISSING),
        ("'Out-Default', 'Out-String', 'Out-Host', 'Write-Error' | % { si function:$_ { 'no' } }", "", 0),
        ("Remove-Variable * -ErrorAction Ignore; Get-Module | Remove-Module; $env:PATH = ''", "", 0),
        ("$PSDefaultParameterValues = @{'*:Verbose' = $true}", "", 0),
        ("[Console]::SetError([IO.TextWriter]::Null)", "", 0),
        ("[pscustomobject]@{a = 1}; /bin/sh -c 'exit 4'", "\na\n-\n1\n\n", 4),
    ],
}  # fmt: skip


@pytest.fixture
def server(windows):
    return windows.server("powershell")


@pytest.fixture
def nap():
    """A program that waits, and whose command line no other process has."""
    return f"sleep 600.{secrets.randbelow(10**9)}"


async def started(session, command):
    job = session.submit(Job(command, None))
    assert await session.changes.wait_until(lambda: job.stdout.size, 30)
    return job


@pytest.mark.parametrize("steps", CASES.values(), ids=CASES)
async def test_a_session_answers_truly(session, steps):
    await check_steps(session, [*steps, ("'still here'", "still here\n", 0)])


@pytest.mark.parametrize("login", LOGINS)
async def test_the_login_shell_makes_no_difference(windows, manager, login):
    target = windows.server("powershell", login).target()
    result = await manager.run(target, "Write-Output '\"é\" %PATH% $x'; Write-Error bad; exit 5")
    assert (result.stdout, result.exit_code) == ('"é" %PATH% $x\n', 5)
    assert result.stderr.endswith("bad\n")


async def test_powershell_never_runs_the_signals_that_are_meant_for_sh(windows, manager):
    # This login starts PowerShell for any request. There, procps' kill would read "-1234" as "-1", for all.
    stand_in, calls = windows.bin / "kill", windows.folder / "tmp/kill-calls"
    stand_in.write_text(f'#!/bin/sh\necho "$@" >>{calls}\n')
    stand_in.chmod(0o755)
    try:
        await manager.run(windows.server("powershell", "cmd").target(), "1")
        await manager.close()
    finally:
        stand_in.unlink()
    assert not calls.exists(), calls.read_text()


async def test_after_exit_a_new_shell_goes_on_in_the_last_folder(session):
    result = await session.run("$kept = 1; cd /usr; [pscustomobject]@{a = 7}; exit 3")
    assert (result.stdout.split(), result.exit_code, result.state_lost) == (["a", "-", "7"], 3, True)
    await check_steps(session, [('"$PWD [$kept]"', "/usr []\n", 0)])


async def test_a_code_that_the_login_shell_hides_is_unknown(windows, manager):
    result = await manager.run(windows.server("powershell", "powershell").target(), "[Environment]::Exit(5)")
    assert result.exit_code is None


@pytest.mark.parametrize("login", ["posix", "powershell"])
async def test_a_timeout_ends_the_job_and_its_orphans(windows, manager, login, nap):
    server = windows.server("powershell", login)
    session = await manager.open_session(server.target())
    await session.run("cd /usr; sh -c :; 'warm'")
    result = await session.run(f"'so far'; sh -c '{nap} &'; {nap}; touch ~/rest", timeout=1.5)
    assert (result.stdout, result.exit_code) == ("so far\n", None)
    assert (result.timed_out, result.state_lost, len(result.notes)) == (True, True, 1)
    assert not processes_with(nap)
    await check_steps(session, [('"$PWD"; Test-Path ~/rest', "/usr\nFalse\n", 0)])


async def test_rows_that_wait_for_their_column_widths_survive_a_stop(session):
    row = "[pscustomobject]@{port = 22}"
    for command, last in [
        (f"{row}; 'half done'; Start-Sleep 60", "  22\nhalf done\n"),
        (f"& {{ {row}; Start-Sleep 60 }} | Format-Table -AutoSize", "  22\n"),
    ]:
        job = session.submit(Job(command, None))
        expected = f"\nport\n----\n{last}"
        assert await session.changes.wait_until(lambda: job.stdout.size >= len(expected), 30)  # noqa: B023
        job.stop("the test says so")
        await job.wait()
        assert job.stdout.excerpt(100).text == expected


async def test_a_new_shell_that_cannot_enter_the_folder_runs_nothing(session, server):
    await session.run("$null = New-Item -Type Directory ~/gone; cd ~/gone; /bin/rmdir $PWD.Path; exit")
    with pytest.raises(ToolError, match=f"could not enter .*/gone. The session is now in {server.home},"):
        await session.run("'ran' > ran")
    assert (await session.run("Test-Path ran")).stdout == "False\n"


async def test_a_shell_that_outlived_its_connection_is_ended_on_closing(manager, server, nap):
    async with slow_link(server.port) as link:
        session = await manager.open_session(server.target(port=link.port))
        job = await started(session, f"'up'; while ($true) {{ sh -c '{nap}; :' }}")
        await eventually(lambda: processes_with(nap))
        link.down = True
        link.drop()
        await job.wait()
        assert not await session.close()
        link.down = False
        await manager.close()
        assert not processes_with(nap)


async def test_closing_ends_what_a_lone_command_left(manager, server, nap):
    await manager.run(server.target(), f"sh -c '{nap} >/dev/null 2>&1 &'")
    await eventually(lambda: running(nap))
    await manager.close()
    assert not running(nap)


async def test_closing_ends_the_job(session, nap):
    job = await started(session, f"sh -c 'echo up; {nap}'")
    assert processes_with(nap)
    assert await session.close()
    assert "interrupted" in str(job.failure)
    assert not processes_with(nap)


async def test_cancelling_ends_a_lone_command(manager, server, nap):
    call = asyncio.create_task(manager.run(server.target(), f"sh -c 'echo up; {nap}'"))
    await asyncio.sleep(0)
    (job,) = manager.jobs()
    printed = asyncio.Event()
    job.on_output = lambda data: printed.set()
    await printed.wait()
    call.cancel()
    await job.wait()
    assert job.notes == []
    assert not processes_with(nap)


async def test_input_is_refused_but_ctrl_c_works(agent, nap):
    reply = await agent.call("session_command", session_id="s", command=nap, keep_running=True, timeout=300)
    assert reply["running"]
    assert "on pipes" in (await agent.fails("session_input", session_id="s", text="y"))["error"]
    assert "Ctrl-C" in (await agent.fails("session_input", session_id="s", keys=["ctrl-c"]))["error"]
    assert (await agent.ok("session_command", session_id="s", command="1 + 1"))["output"] == "2\n"
    assert not processes_with(nap)


async def test_run_command_keeps_the_streams_apart(server):
    async with agent_for(config_with(containers={"box": server.container()})) as agent:
        output = (await agent.ok("run_command", command="sh -c 'echo a; echo b >&2; exit 7'"))["output"]
    assert (output["stdout"], output["stderr"], output["code"]) == ("a\n", "b\n", 7)


async def test_the_older_name_is_tried_and_a_missing_one_is_named(windows, manager):
    with ssh_server("dash", shell="powershell", settings=["SetEnv PATH=bin:/bin"]) as server:
        with pytest.raises(ToolError, match=r"Is it installed.*pwsh: not found.*powershell: not found"):
            await manager.run(server.target(), "1")
        (server.home / "bin").mkdir()
        (server.home / "bin/powershell").symlink_to(windows.pwsh)
        assert (await manager.run(server.target(), "1 + 1")).stdout == "2\n"


def random_command(rng):
    def statement():
        word = "".join(rng.choices('ab é日"$`;#{(\\\t', k=rng.randrange(6)))
        code = rng.choice([0, 0, 2, 77])
        return rng.choice(
            [
                f"'{word}'",
                f"Write-Host -NoNewline '{word}'",
                f"printf %s '{word}'",
                f"sh -c 'printf oops >&2; exit {code}'",
                f"sh -c 'exit {code}' && 'and' || 'or'",
                f"$v = '{word}'; \"<$v>\"",
                f"1..{code % 3} | ForEach-Object {{ $_ * 2 }}",
                "Get-Item /nope",
                "no_such_program",
                "1 / 0",
                "try { throw 'x' } catch { 'caught' }",
                "$?",
                "$LASTEXITCODE",
            ]
        )

    ending = rng.choice(["", "", "", "; return", "; throw 'up'", " # note"])
    return rng.choice(["; ", "\n"]).join(statement() for _ in range(rng.randint(3, 9))) + ending


async def test_generated_commands_match_powershell_run_directly(windows, session, tmp_path):
    rng = random.Random(7)
    for _ in range(10):
        command = random_command(rng)
        await session.run("$LASTEXITCODE = $null")
        direct = subprocess.run(
            [windows.pwsh, "-NoProfile", "-NonInteractive", "-Command", command],
            env={**windows.environment, "HOME": str(tmp_path), "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        ours = await session.run(command)
        assert ours.stdout == direct.stdout, command
        assert ours.stderr.split() == direct.stderr.split(), command
        assert min(ours.exit_code, 1) == direct.returncode, command  # -Command makes every failure 1
