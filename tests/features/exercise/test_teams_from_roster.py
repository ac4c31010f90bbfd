"""`access import --exercise` fills the teams and red's addresses, or changes neither file."""

import json
from pathlib import Path

import pytest

from support.classroom import access, add
from support.command import aptl, saved

ROSTER = "name,Team,Address\nann,Red,192.0.2.10\nbo,red team,192.0.2.11 2001:DB8::11\ncy,blue,\n"
EXERCISE = {"name": "week", "red": {"callers": ["red-*"], "briefing": "Go."}, "blue": {"callers": ["blue-*"]}}


@pytest.fixture(autouse=True)
def exercise():
    return saved(EXERCISE, "week.json")


def imported(roster, code=0):
    file = saved(roster.encode(), "roster.csv")
    return access("import", file, "--server", "red", "--exercise", "week.json", code=code)


def teams():
    document = json.loads(Path("week.json").read_text())
    return document["red"], document.get("blue")


def test_the_roster_fills_the_teams_and_each_callers_addresses(caplog):
    result = imported(ROSTER)

    addresses = {"ann": ["192.0.2.10"], "bo": ["192.0.2.11", "2001:db8::11"]}
    assert teams() == (
        {"callers": ["ann", "bo"], "briefing": "Go.", "addresses": addresses},
        {"callers": ["cy"]},
    )
    assert ("week.json has 2 on red and 1 on blue." in result.stdout, caplog.text) == (True, "")


def test_a_changed_roster_moves_and_removes_students_and_leaves_the_other_members():
    saved(EXERCISE | {"red": {"callers": ["red-*", "local"], "addresses": ["192.0.2.1"]}}, "week.json")
    add("red-agent")
    imported(ROSTER)

    imported("name,team,address\nann,blue,192.0.2.10\ncy,red,192.0.2.12\n")

    addresses = {"cy": ["192.0.2.12"], "red-agent": ["192.0.2.1"], "local": ["192.0.2.1"]}
    assert teams() == (
        {"callers": ["cy", "red-agent", "local"], "addresses": addresses},
        {"callers": ["ann"]},
    )


def test_a_roster_of_one_team_leaves_the_other_and_the_shared_addresses(caplog):
    saved(EXERCISE | {"red": {"callers": ["red-*"], "addresses": ["192.0.2.1"]}}, "week.json")

    imported("name,team\nann,red\nbo,\n")

    assert "on no team, so they get no result: bo." in caplog.text
    assert teams() == ({"callers": ["ann"], "addresses": ["192.0.2.1"]}, EXERCISE["blue"])


def test_who_leaves_a_running_exercise_stays_on_its_team():
    imported(ROSTER)
    aptl("exercise", "start", "week.json")

    imported(ROSTER.replace("ann,Red,192.0.2.10\n", ""))

    assert (teams()[0]["callers"], teams()[0]["addresses"]["ann"]) == (["bo", "ann"], ["192.0.2.10"])


@pytest.mark.parametrize(
    ("roster", "cause"),
    [
        (ROSTER + "di,green,\n", "line 5: team should be red or blue"),
        (ROSTER + "di,red,1920213\n", "line 5: address should be IP addresses"),
        (ROSTER.replace("Address", "Adress"), "Did you mean address?"),
        ("name\nann\n", "needs the column team"),
        ("name,team\nann,blue\nbo,blue\n", "no one on the red team"),
        (ROSTER.replace("Red,", "blue,") + "by-hand,red,192.0.2.13\n", "already has by-hand"),
    ],
)
def test_a_fault_changes_neither_file(roster, cause, exercise):
    add("by-hand")
    imported(ROSTER)
    before = exercise.read_bytes(), Path("access.json").read_bytes()

    assert cause in imported(roster, code=1).stderr
    assert (exercise.read_bytes(), Path("access.json").read_bytes()) == before
    assert not Path("handouts/di").exists()


def test_the_exercise_is_put_back_if_the_access_file_cannot_be_saved(exercise, monkeypatch):
    exercise.write_bytes(before := json.dumps(EXERCISE).encode("utf-16"))
    monkeypatch.setattr("aptl_mcp_common.serving.access.file.MAX_FILE_BYTES", 100)

    assert "over the limit" in imported(ROSTER, code=1).stderr
    assert (exercise.read_bytes(), list(Path("handouts").iterdir())) == (before, [])
