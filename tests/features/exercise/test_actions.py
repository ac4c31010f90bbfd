"""What the debrief reads from the record about each call in a shell."""

from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise.debrief.actions import read_activity
from aptl_mcp_common.features.exercise.debrief.hosts import Hosts
from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.features.exercise.spellings import WILDCARD
from support.debriefing import START, WEB1, Lab

ON_WEB1 = {"target": f"bob@{WEB1}:22"}


@pytest.fixture
def lab():
    return Lab()


def activity_of(lab):
    lab.save()
    exercise = load_exercise(Path("exercise.json"))
    return read_activity(exercise, Hosts(exercise), Path("record"))


def in_session(lab, time, command, **fields):
    lab.call(time, "kali_session_command", {"command": command}, session="s", **{"exit_code": 0} | fields)


@pytest.mark.parametrize(
    ("command", "exit_code", "recorded", "folder"),
    [
        ("cd b", 0, {}, "/a/b"),
        ("cd b", 1, {}, "/a"),
        ("cd b && grep c d", 1, {}, WILDCARD),
        ("cd b; grep c d", 1, {}, "/a/b"),
        ("(cd b)", 0, {}, "/a"),
        ("cd b", 0, {"cwd": "/c"}, "/c"),
        ("cd b", 0, {"cwd": "/c/[hidden]"}, f"/c/{WILDCARD}"),
    ],
)
def test_a_session_keeps_its_folder_and_a_one_shot_starts_afresh(lab, command, exit_code, recorded, folder):
    in_session(lab, 1, "cd /a")
    in_session(lab, 2, command, exit_code=exit_code)
    in_session(lab, 3, "rm f", **recorded)
    lab.run(4, "rm f")
    paths = [one.command.files[0].path for one in activity_of(lab).actions[2:]]
    assert paths == [f"{folder}/f", f"{WILDCARD}/f"]


def test_typed_lines_run_in_the_innermost_shell_until_it_is_left(lab):
    in_session(lab, 1, "ssh eve@web1", duration_ms=90_000)
    for time, text in enumerate(["[hidden]", "cd /a", "sudo -s", "[hidden]", "ssh web2", "exit", "id"], 2):
        lab.type(time, text)
    lab.call(20, "kali_session_input", {"keys": ["Ctrl-D"]}, session="s")
    lab.type(21, "logout")
    actions = activity_of(lab).actions
    ssh, password, _, sudo, second_password, hop, back, identify, control_d, logout = actions
    assert [(one.shell_host, one.user) for one in (ssh, sudo, back, identify, logout)] == [
        (None, "kali"),
        ("web1", "eve"),
        ("web2", None),
        ("web1", "root"),
        ("web1", "eve"),
    ]
    assert identify.command.invocations[0][3:] == ("/a", "root", True)
    assert (back.leaves, control_d.leaves, logout.leaves) == (hop, sudo, ssh)
    assert (password.answers, second_password.answers) == (ssh, sudo)
    assert (password.is_secret, password.command.opaque_on) == (True, {"web1"})


def test_su_has_failed_if_one_exit_ends_the_ssh_around_it(lab):
    in_session(lab, 1, "ssh eve@web1", duration_ms=4100)
    for time, text in enumerate(["su", "Wrong-1", "sudo id", "exit"], 2):
        lab.type(time, text)
    ssh, su, password, sudo, leave = activity_of(lab).actions
    assert (password.answers, sudo.command.elevations[0].user, leave.leaves) == (su, "eve", ssh)


def test_text_that_is_typed_into_an_editor_is_not_run(lab):
    in_session(lab, 1, "vi job.sh", duration_ms=9000)
    lab.type(2, "curl web1")
    lab.type(3, ":!curl web2")
    assert [one.hosts for one in activity_of(lab).actions] == [[], [], ["web2"]]


def test_a_here_document_that_is_typed_line_by_line_runs_when_it_ends(lab):
    in_session(lab, 1, "ssh web1", duration_ms=9000)
    for time, text in enumerate(["cat > /a <<'EOF'", "rm /b", "EOF", "echo '<<EOF'; rm /c"], 2):
        lab.type(time, text)
    paths = [[file.path for file in one.command.files] for one in activity_of(lab).actions[1:]]
    assert paths == [[], [], ["/a"], ["/c"]]


def test_a_command_that_the_record_cut_may_do_anything(lab):
    lab.run(1, "ls", truncated=[{"path": "arguments.command"}], **ON_WEB1)
    assert activity_of(lab).actions[0].command.scripts_on == {"web1"}


def test_every_callers_commands_are_actions_and_logins_but_only_reds_are_graded(lab):
    lab.run(-10, "id", **ON_WEB1)
    lab.run(10, "id", caller="guest", shell="zsh", **ON_WEB1)
    lab.run(20, r"dir C:\a")
    activity = activity_of(lab)
    assert [(one.is_red, one.is_in_exercise, one.executor) for one in activity.actions] == [
        (True, False, "sh"),
        (False, False, "zsh"),
        (True, True, "cmd"),
    ]
    assert activity.logins["bob", "web1"] == [START.timestamp() - 10, START.timestamp() + 10]


@pytest.mark.parametrize("tool", ["kali_write_file", "kali_upload_file"])
def test_a_file_tool_writes_its_file_through_a_temporary_one(lab, tool):
    lab.call(1, tool, {"path": "/a/b"}, **ON_WEB1)
    files = activity_of(lab).actions[0].command.files
    assert [one[:3] for one in files] == [
        ("web1", "/a/b", "write"),
        ("web1", f"/a/.aptl-{WILDCARD}.tmp", "write"),
    ]
