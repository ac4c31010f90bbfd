"""`doctor` with an access file, on real sshd."""

import socket
from pathlib import Path

import pytest

from support.classroom import access
from support.command import aptl, aptl_json, saved
from support.sshd import ssh_server


@pytest.fixture
def ports(monkeypatch):
    """The port of a target that works, and of one that is down, which is also the shared one."""
    with ssh_server() as sshd, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = closed.getsockname()[1]
        for name, value in {"HOST": "127.0.0.1", "USER": sshd.user, "KEY": sshd.key, "PORT": down}.items():
            monkeypatch.setenv(f"RED_SSH_{name}", str(value))
        yield sshd.port, down


def student(name, *flags):
    access("add", name, "--server", "red", *flags)


def test_each_failure_names_the_student_and_the_remedy(ports):
    up, down = ports
    student("ann", "--set", f"RED_SSH_PORT={up}")
    student("bo", "--set", f"RED_SSH_PORT={down}", "--expires", "1h")
    student("cy", "--env-file", saved(f"RED_SSH_PORT={up}\nRED_SSH_USER=no-such-user".encode(), "cy.env"))
    student("di", "--env-file", saved(f"RED_SSH_PORT={up}".encode(), "di.env"))
    Path("di.env").unlink()
    access("pause", "ann")

    printed = aptl("doctor", "red", "--access-file", "access.json", code=1).stdout
    reports = aptl_json("doctor", "--access-file", "access.json", code=1)

    assert [(one.get("caller"), one["ok"], one["steps"][-1]["step"]) for one in reports] == [
        ("ann", True, "shell"),
        ("bo", False, "port"),
        ("cy", False, "login"),
        ("di", False, "values"),
        (None, True, "paused"),
    ]
    assert "Start or mend the target of bo, or correct RED_SSH_PORT in the roster." in printed
    assert "RED_SSH_USER in cy.env." in printed
    assert printed.endswith("Checked the own targets of 4 callers: 3 failed: bo, cy, di.\n")


def test_the_shared_target_is_checked_only_while_someone_uses_it(ports, monkeypatch):
    monkeypatch.setenv("APTL_MCP_ACCESS_FILE", "access.json")
    aptl("doctor", "red", code=1)  # there is no class yet
    student("ann", "--set", f"RED_SSH_PORT={ports[0]}")
    assert aptl("doctor", "red").stdout.endswith("1 caller: all work.\n")

    student("bo")

    assert [(one.get("caller"), one["ok"]) for one in aptl_json("doctor", "red", code=1)] == [
        (None, False),
        ("ann", True),
    ]


def test_a_target_that_cannot_be_checked_does_not_pass(ports):
    own = saved({"extends": "red", "server": {"name": "own"}})
    access("add", "ann", "--server", own, "--set", f"RED_SSH_PORT={ports[0]}")

    assert "as a TARGET" in aptl("doctor", "--access-file", "access.json", code=1).stdout
    assert aptl_json("doctor", own, "--access-file", "access.json")[0]["caller"] == "ann"
    assert "missing.json" in aptl("doctor", own, "--access-file", "missing.json", code=1).stderr
