"""Commands and sessions run in the configured shell, whatever the account's login does."""

from contextlib import ExitStack
from functools import cache

import pytest

from aptl_mcp_common import ToolError
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.shell.drivers import oneshot, terminal_shell
from aptl_mcp_common.shell.drivers.base import NO_BASH_NOTE
from aptl_mcp_common.shell.job import Job
from support.account import program_for_account
from support.agent import agent_for, config_with
from support.jobs import end, eventually, running, unique_sleep
from support.slow_link import slow_link
from support.sshd import ssh_server

WHICH_SHELL = 'echo "${BASH_VERSION:+bash}${ZSH_VERSION:+zsh}:$COLOUR$*"'
START_UP_FILES = {
    ".config/fish/config.fish": "set -x COLOUR teal\n",
    ".cshrc": "setenv COLOUR teal\n",
    ".zshenv": "export COLOUR=teal\n",
}


def bash_that_runs(line):
    return ssh_server(
        home_files={".bash_profile": ". ~/.bashrc\n", ".bashrc": f"export COLOUR=teal\n{line}\n"}
    )


@pytest.fixture(scope="module")
def login_of():
    """Servers with no SFTP, so that the file tools go through the login shell too."""
    options = {"home_files": START_UP_FILES, "sftp": False}
    with ExitStack() as servers:
        yield cache(lambda login: servers.enter_context(ssh_server(login, **options)))


@pytest.fixture
def sleep():
    command = unique_sleep()
    yield command
    end(command)


@pytest.mark.parametrize(
    ("login", "shell", "printed"),
    [
        ("fish", "bash", "bash:teal"),
        ("fish", "sh", ":teal"),
        ("tcsh", "bash", "bash:teal"),
        ("tcsh", "sh", ":teal"),
        ("dash", "bash", "bash:"),
        ("zsh", "sh", ":teal"),
    ],
)
async def test_the_configured_shell_runs_with_the_accounts_environment(
    manager, login_of, login, shell, printed
):
    target = login_of(login).target(shell=shell)
    session = await manager.open_session(target)
    assert f"runs {shell}," in session.notes[0]
    text = 'it\'s "é" \\\\ !x $HOME %s\n\t`id`' + "." * 10_000
    for run in (session.run, lambda command: manager.run(target, command)):
        assert (await run(WHICH_SHELL)).stdout.endswith(f"{printed}\n")
        assert "zsh" not in (await run(WHICH_SHELL)).stdout
        result = await run(f"cat <<'END'\n{text}\nEND\n(exit 7)")
        assert (result.stdout, result.exit_code) == (f"{text}\n", 7)


@pytest.mark.parametrize("login", ["fish", "tcsh"])
@pytest.mark.parametrize("wrapped", [False, True])
async def test_the_first_command_runs_once_and_no_line_of_it_reaches_the_login_shell(manager, login, wrapped):
    with ssh_server("wrapped" if wrapped else login, login_shell=program_for_account(login)) as server:
        result = await manager.run(server.target(), "echo ran >>runs\ncat <<END\ntouch stray\nEND\ncat runs")
        assert (result.stdout, result.stderr, result.exit_code) == ("touch stray\nran\n", "", 0)
        assert not (server.home / "stray").exists()
        await manager.close()


@pytest.mark.parametrize(
    ("login", "shell"), [("zsh", "bash"), ("zsh", "sh"), ("fish", "bash"), ("tcsh", "bash")]
)
async def test_a_line_editor_that_is_ready_before_our_input_does_no_harm(manager, login_of, login, shell):
    server = login_of(login)
    async with slow_link(server.port) as link:
        target = server.target(port=link.port, shell=shell)
        await manager.run(target, "true")
        link.delay = 0.1
        session = await manager.open_session(target)
        link.delay = 0
        assert "gave no shell" not in str(session.notes)
        assert (await session.run("echo $COLOUR!!")).stdout == "teal!!\n"
        await manager.close()


@pytest.mark.parametrize("login", ["fish", "tcsh"])
async def test_jobs_are_stopped_under_any_login(manager, login_of, login, sleep):
    target = login_of(login).target()
    session = await manager.open_session(target)
    command = f"sh -c 'trap \"\" INT TERM HUP; {sleep}'"
    jobs = [session.submit(Job(command, None)), manager.start(target, Job(command, None), "test")]
    await eventually(lambda: len(running(sleep)) == 2)
    for job in jobs:
        job.stop("the test says so")
        await job.wait()
        assert (job.notes, job.state_lost) == ([], False)
    assert not running(sleep)


@pytest.mark.parametrize("login", ["fish", "tcsh"])
async def test_the_tools_work_under_any_login(login_of, login):
    async with agent_for(config_with(containers={"box": login_of(login).container()})) as agent:
        await agent.ok("write_file", path="it's!", content="one\n")
        assert (await agent.ok("read_file", path="it's!"))["content"] == "one\n"
        assert "leads to another shell" in (await agent.ok("interactive_session"))["notes"][0]


@pytest.mark.parametrize("program", ["exec {fish}", "{fish}", "exec {tcsh}", "exec false", "exec cat"])
async def test_a_start_up_file_may_hand_over_to_any_program(manager, monkeypatch, program):
    if program == "exec cat":
        monkeypatch.setattr(terminal_shell, "_ECHOED_PROBE_SECONDS", 0.1)
    program = program.format(fish=program_for_account("fish"), tcsh=program_for_account("tcsh"))
    with bash_that_runs(f"case $- in *i*) {program} ;; esac") as server:
        session = await manager.open_session(server.target())
        assert "runs bash," in session.notes[0]
        assert (await session.run(WHICH_SHELL)).stdout == "bash:teal\n"
        assert await session.close()


async def test_a_start_up_file_that_always_hands_over_is_named(manager, monkeypatch, sleep):
    monkeypatch.setattr(oneshot, "_SILENT_LOGIN_SECONDS", 0.2)
    with bash_that_runs(f"exec {program_for_account('fish')}") as server:
        with pytest.raises(ToolError, match=r"did not run the command\. A start-up file"):
            await manager.run(server.target(), "true")
        session = await manager.open_session(server.target())
        await session.run(f"{sleep} &")
        assert await session.close()
        assert not running(sleep)


@pytest.mark.parametrize("kind", ["zsh", "wrapped", "fish"])
async def test_a_login_that_is_merely_slow_runs_the_command(manager, monkeypatch, kind):
    monkeypatch.setattr(oneshot, "_SILENT_LOGIN_SECONDS", 0.1)
    files = dict.fromkeys([".zshenv", ".config/fish/config.fish"], "sleep 0.3\n")
    login_shell = program_for_account("zsh" if kind == "wrapped" else kind)
    with ssh_server(kind, login_shell=login_shell, home_files=files) as server:
        result = await manager.run(server.target(), "sleep 0.3; echo late; (exit 3)")
        assert (result.stdout, result.exit_code) == ("late\n", 3)
        await manager.close()


async def test_a_command_whose_output_is_hidden_runs_once(manager):
    with bash_that_runs("echo welcome; exec >/dev/null") as server:
        result = await manager.run(server.target(), "echo ran >>runs; exit 3")
        assert ((server.home / "runs").read_text(), result.exit_code) == ("ran\n", 3)
        assert "a start-up file of the account redirects it" in result.notes[0]


async def test_sh_stands_in_for_a_missing_bash(manager):
    with ssh_server("dash", home_files={".profile": "PATH=/nonexistent\n"}) as server:
        session = await manager.open_session(server.target(shell="bash"))
        assert "bash is not installed" in session.notes[0]
        assert (await session.run("echo fine")).stdout == "fine\n"
        await session.close()


@pytest.mark.parametrize(
    ("kind", "file"),
    [("zsh", ".zshrc"), ("bash", ".bash_profile"), ("dash", ".profile"), ("ash", ".profile")],
)
async def test_read_only_variables_do_not_matter(manager, kind, file):
    hardening = (
        "TMOUT=900; PAGER=less; readonly TMOUT HISTFILE PAGER PS1 PROMPT_COMMAND MAIL TERM; kept=yes\n"
    )
    with ssh_server(kind, home_files={file: hardening}) as server:
        session = await manager.open_session(server.target())
        assert (await session.run("while :; do :; done", timeout=0.2)).timed_out
        result = await session.submit(Job("echo $kept $TMOUT $GIT_PAGER", 30, full_screen=True)).result()
        assert (result.stdout, result.state_lost, session.notes) == ("yes 900 cat\n", False, [])
        await session.close()


async def test_a_command_never_runs_in_another_folder_than_promised(session, server):
    result = await session.run("mkdir ~/gone; cd ~/gone; rmdir ~/gone; exit")
    assert f"{server.home}/gone" in result.notes[0]
    queued = [session.submit(Job("touch ran", None)) for _ in range(2)]
    for job in queued:
        with pytest.raises(ToolError, match=f"never started.* The session is now in {server.home},"):
            await job.result()
    assert (await session.run("pwd; ls ran 2>/dev/null")).stdout == f"{server.home}\n"


@pytest.mark.parametrize("kind", ["bash"])
async def test_a_change_of_folder_that_no_call_saw_fails_the_next_call(session):
    await session.run("mkdir ~/gone; cd ~/gone; rmdir ~/gone; exit")
    await session.submit(Job("touch ran", None)).wait()
    with pytest.raises(ToolError, match="could not enter"):
        await session.run("touch ran")
    assert (await session.run("test -e ran")).exit_code == 1


async def test_a_failed_login_is_not_quoted_from_the_middle_of_a_secret(manager):
    secret = "zq-" * 1000
    with (
        ssh_server(settings=[f"ForceCommand echo {secret} go away"]) as server,
        Secrets(secret).activate(),
        pytest.raises(ToolError, match=r"printed: \[hidden\] go away$"),
    ):
        await manager.run(server.target(), "true")


@pytest.mark.parametrize("login", ["bash", "zsh", "dash"])
async def test_a_one_shot_command_has_no_note_if_bash_is_there(manager, login_of, login):
    assert not (await manager.run(login_of(login).target(shell="bash"), "true")).notes


@pytest.mark.parametrize(("shell", "notes"), [("bash", [NO_BASH_NOTE]), ("sh", [])])
async def test_a_one_shot_command_says_that_sh_stood_in_for_bash(manager, shell, notes):
    with ssh_server("dash", settings=["SetEnv PATH=/nonexistent"]) as server:
        result = await manager.run(server.target(shell=shell), "echo fine")
        assert (result.stdout, list(result.notes)) == ("fine\n", notes)
        await manager.close()
