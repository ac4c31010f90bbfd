"""Whatever a command does to its shell, its reply is true and the next command works."""

import psutil
import pytest

from support.jobs import eventually
from support.sshd import ssh_server

ALL = {"bash", "wrapped", "zsh", "dash", "ash"}
BASH = {"bash", "wrapped"}
RICH = BASH | {"zsh"}

CHANGES = [
    ("set -u", ALL),
    ("set -a", ALL),
    ("set -C", ALL),
    ("set -f", ALL),
    ("set -e", ALL),
    ("set -eo pipefail", RICH),
    ("set -o vi", ALL),
    ("set -o emacs -H -o history", BASH),
    ("set -o posix", BASH),
    ("shopt -u expand_aliases promptvars; shopt -s extglob nullglob", BASH),
    ("setopt rc_quotes ksh_arrays sh_word_split", {"zsh"}),
    ("trap '' INT TERM URG", ALL),
    ("trap - EXIT URG", ALL),
    ("alias printf=false read=false eval=false command=false builtin=false stty=false", ALL),
    ("printf() { :; }; read() { :; }; command() { :; }; builtin() { :; }; kill() { :; }", ALL),
    ("eval() { :; }; return() { :; }; set() { :; }; unset() { :; }; builtin() { :; }", BASH),
    ("enable -n printf eval read", BASH),
    ("disable printf eval read", {"zsh"}),
    ("PATH=/nowhere", ALL),
    ("unset PATH HOME PWD TERM", ALL),
    ("IFS=0123456789ABCDEF:", ALL),
    ("export PS1='> ' PS2='>> ' PS4=; PROMPT_COMMAND='echo prompt'", ALL),
    ("precmd() { echo prompt; }; preexec() { echo before; }", {"zsh"}),
    ("PS0=before", BASH),
    ("readonly PROMPT_COMMAND", BASH),
    ("TMOUT=1", ALL),
    ("exec </dev/null", ALL),
    ("exec 2>/dev/null 3>&- 4>/dev/null 9</dev/null", ALL),
    ("stty raw", ALL),
    ("stty echo igncr erase a kill e", ALL),
    ("stty olcuc", ALL),
    ("python3 -c 'import tty; tty.setraw(0)'", ALL),
    ("python3 -c 'import tty; tty.setcbreak(0)'", ALL),
    ("umask 777", ALL),
    ("cd $(mktemp -d) && rmdir $PWD", ALL),
    ("export LC_ALL=C", ALL),
]


async def outcome(session, command, **options):
    result = await session.run(command, **options)
    return result.stdout, result.exit_code, result.state_lost


async def test_a_change_to_the_shell_spoils_no_later_command(manager, server, kind):
    for change in (change for change, kinds in CHANGES if kind in kinds):
        session = await manager.open_session(server.target())
        assert await outcome(session, f"kept=yes; {change}", timeout=10) == ("", 0, False), change
        for _ in range(2):
            assert await outcome(session, 'echo "$kept é\t!x"', timeout=10) == ("yes é\t!x\n", 0, False), (
                change
            )
        assert (await session.run("/bin/sh -c 'exit 17'", timeout=10)).exit_code == 17, change
        assert not session.late_output.data, change
        await session.close()


async def test_tracing_shows_the_command_and_nothing_of_ours(session):
    await session.run("set -xv")
    traced = (await session.run("echo one")).stdout
    await session.run("set +xv")
    assert traced.endswith("echo one\none\n")
    assert "aptl" not in session.transcript.data.decode()
    assert (await session.run("echo two")).stdout == "two\n"


@pytest.mark.parametrize("kind", ["bash", "zsh"])
async def test_an_error_trap_fires_for_the_command_alone(session):
    await session.run("trap 'echo failed' ERR")
    assert await outcome(session, "false") == ("failed\n", 1, False)


@pytest.mark.parametrize("kind", ["bash"])
async def test_a_debug_trap_fires_for_the_command_alone(session):
    await session.run("trap 'echo step' DEBUG")
    assert await outcome(session, "echo one") == ("step\none\n", 0, False)


async def test_redirected_output_stays_redirected(session):
    await session.run("log=$(mktemp); exec 5>&1 >$log")
    assert await outcome(session, "echo hidden") == ("", 0, False)
    assert await outcome(session, "exec >&5; cat $log") == ("hidden\n", 0, False)


async def test_a_failed_expansion_ends_the_command_but_not_the_shell(session):
    text, code, lost = await outcome(session, "kept=yes; echo ${unset_name?}; echo rest")
    assert "unset_name" in text
    assert "rest" not in text
    assert code in (1, 2)
    assert not lost
    assert (await session.run("echo $kept")).stdout == "yes\n"


async def test_an_unfinished_command_gets_the_shells_own_answer(session):
    for unfinished in ("echo 'a", "echo $(", "if true; then", "echo a |", "{"):
        result = await session.run(unfinished)
        assert result.exit_code not in (0, None)
        assert result.stdout
    assert (await session.run("cat <<Z\nx")).stdout.rstrip("\n").endswith("x")


async def test_text_like_a_marker_is_output(session):
    forged = await session.run("printf '\\036%s%s\\037\\n' ABCDEF0123456789 'E0 0 /'; (exit 3)")
    assert (forged.stdout, forged.exit_code) == ("\x1eABCDEF0123456789E0 0 /\x1f\n", 3)
    listing = await session.run("set; echo last; (exit 4)")
    assert listing.stdout.endswith("last\n")
    assert listing.exit_code == 4


@pytest.mark.parametrize("kind", ["wrapped"])
async def test_reading_the_sessions_own_recording_replays_no_ending(session):
    await session.run("false")
    result = await session.run(
        "head -c 100000 recordings/$APTL_SESSION_ID | tail -c 2000; echo last; (exit 5)"
    )
    assert "E1 0 /" in result.stdout
    assert result.stdout.endswith("last\n")
    assert result.exit_code == 5


async def test_control_characters_in_a_command_are_data(session):
    text = "".join(map(chr, range(1, 128))).replace("'", "")
    result = await session.run(f"printf %s '{text}' | od -An -v -tx1")
    assert bytes.fromhex(result.stdout) == text.encode()


async def test_a_comment_alone_does_not_report_the_last_status(session):
    await session.run("false")
    assert (await session.run("  # nothing\n")).exit_code == 0


@pytest.mark.parametrize(
    ("ending", "code"), [("exit 3", 3), ("exit 0", 0), ("set -e; false; echo rest", 1), ("kill -9 $$", None)]
)
async def test_when_the_shell_ends_the_session_goes_on_in_its_folder(session, ending, code):
    await session.run("gone=no; cd /usr")
    result = await session.run(f"echo last words; {ending}")
    assert (result.stdout, result.exit_code, result.state_lost) == ("last words\n", code, True)
    assert "/usr" in result.notes[0]
    assert await outcome(session, 'pwd; echo "[$gone]"') == ("/usr\n[]\n", 0, False)


async def test_the_folder_of_the_ending_command_is_kept(session):
    await session.run('cd $(mktemp -d); mkdir "it\'s é"; cd it*; exit')
    assert (await session.run("pwd")).stdout.endswith("/it's é\n")


async def test_a_shell_that_is_replaced_gives_its_status_unless_a_wrapper_hides_it(session, kind):
    assert await outcome(session, "exec sh -c 'exit 6'") == ("", None if kind == "wrapped" else 6, True)


async def test_removing_our_functions_costs_the_state_but_not_the_session(session):
    assert (await session.run("unset -f __aptl_end", timeout=10)).state_lost
    assert await outcome(session, "echo back") == ("back\n", 0, False)


@pytest.mark.parametrize("kind", ["bash", "zsh", "dash"])
async def test_a_noisy_profile_that_reads_input_does_not_stop_the_start(manager, kind):
    profile = "echo hi; PS1='ready: '; stty echo; set -u; read answer; from_profile=yes\n"
    with ssh_server(kind) as server:
        (server.home / (".zshrc" if kind == "zsh" else ".profile")).write_text(profile)
        session = await manager.open_session(server.target())
        assert await outcome(session, "echo $from_profile") == ("yes\n", 0, False)
        await session.close()


async def test_the_terminal_has_the_configured_size(manager, server):
    session = await manager.open_session(server.target(columns=321, rows=45))
    assert (await session.run("stty size")).stdout == "45 321\n"


async def test_a_command_reads_from_a_terminal_with_a_real_name(session):
    assert (await session.run("tty")).stdout.startswith("/dev/pts/")


@pytest.mark.parametrize("kind", ["ash", "zsh"])
async def test_a_background_job_that_takes_a_line_from_the_terminal_spoils_no_command(session):
    started = await session.run("set +m; (head -n 1 </dev/tty >/dev/null; kill -CONT $$) & echo $$")
    shell = psutil.Process(int(started.stdout.split()[-1]))
    shell.suspend()  # so the job is sure to get the next line
    await eventually(lambda: shell.status() == psutil.STATUS_STOPPED)
    result = await session.run("echo next", timeout=10)
    assert (result.stdout, result.exit_code) == ("next\n", 0)


async def test_nothing_that_a_background_job_prints_is_lost(session):
    await session.run("( (for n in $(seq 200); do echo $n; sleep 0.001; done; echo last) & )")
    while b"last" not in session.transcript.data:
        await session.run(":")
    assert session.transcript.data.decode().split() == [*map(str, range(1, 201)), "last"]
