"""Starting an exercise again keeps the round before."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from aptl_mcp_common.errors import UnusableFileError
from aptl_mcp_common.features.exercise.file import (
    editing_exercise,
    load_exercise,
    validate_exercise,
    write_overrule,
)
from aptl_mcp_common.features.exercise.model import Overrule
from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.recorder import Recorder
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.tool import CallFacts
from support.command import aptl, aptl_json, saved
from support.debriefing import RED, START, WEB1, Lab, write_lines
from support.packs import all_bytes

FILE = Path("week-3.json")
ALERTS = ("--alerts", "alerts.json")


@pytest.fixture
def play():
    """Plays a round in which red fetches one page, and returns the id of that call."""
    lab = Lab()
    saved(lab.exercise | {"start": None, "end": None, "settle_seconds": 0}, FILE)

    def play(*, is_seen=False, caller="red-1", path="/admin/marker"):
        aptl("exercise", "start", FILE, "--again")
        arguments, recorder = {"command": f"curl http://{WEB1}{path}"}, Recorder(Secrets())
        call = RecordedCall(caller=caller, trace_id="t", tool="lab_run_command", arguments=arguments)
        # These rounds are milliseconds apart. Only late in a slow request does an alert fit just one of them.
        seconds = 10 if is_seen else 0.001
        call.conclude("ok", CallFacts(exit_code=0), seconds)
        recorder.write(call)
        recorder.close_files()
        if is_seen:
            lab.network(call.began_ns / 10**9 - START.timestamp() + seconds, path)
        aptl("exercise", "stop", FILE)
        lab.network((datetime.now(UTC) - START).total_seconds() + 60, source="192.0.2.50", rule=99)
        write_lines("alerts.json", lab.events)
        return call.call_id

    return play


def verdicts(*flags, file=FILE):
    report = aptl_json("debrief", file, *flags)
    assert report["warnings"] == []
    return {one["call_id"]: one["verdict"] for one in report["actions"]}


def test_each_round_can_be_debriefed_compared_and_packed(play):
    first = play()
    aptl("exercise", "pack", FILE, *ALERTS, "--output", "early.zip")
    second = play(is_seen=True)
    aptl("exercise", "pack", FILE, *ALERTS)

    assert verdicts(*ALERTS) == verdicts(*ALERTS, "--round", 2) == {second: "detected"}
    assert verdicts(*ALERTS, "--round", 1).keys() == {first}
    aptl("exercise", "pack", FILE, *ALERTS, "--round", 1, "--output", "late.zip")
    assert verdicts("--round", 1, file="late.zip") == verdicts(*ALERTS, "--round", 1)
    for arguments in ([FILE, *ALERTS, "--compare", 1], ["week-3-round-2.zip", "--compare", "early.zip"]):
        (change,) = aptl_json("debrief", *arguments)["comparison"]["changes"]
        assert (change["status"], change["earlier_call_id"], change["call_id"]) == ("closed", first, second)
    assert (
        "has 2 rounds, so there is no round 3" in aptl("debrief", FILE, *ALERTS, "--round", 3, code=1).stderr
    )
    assert "a round before round 2" in aptl("debrief", FILE, *ALERTS, "--compare", 2, code=2).stderr


def test_an_overrule_holds_for_its_own_round_wherever_it_is_written(play):
    def overrule(call_id, verdict, note=""):
        with editing_exercise(FILE) as document:
            document.setdefault("overrules", {})[call_id] = {"verdict": verdict, "note": note}

    first = play()
    overrule(first, "logged")
    second = play()
    assert (verdicts(*ALERTS, "--round", 1), verdicts(*ALERTS)) == ({first: "logged"}, {second: "missed"})

    overrule(first, "detected", "canary")
    overrule(second, "possible")
    assert (verdicts(*ALERTS, "--round", 1), verdicts(*ALERTS)) == ({first: "detected"}, {second: "possible"})
    aptl("exercise", "pack", FILE, *ALERTS)
    assert verdicts(file="week-3-round-2.zip") == {second: "possible"}
    assert b"canary" not in all_bytes("week-3-round-2.zip")
    overrule("mistyped", "missed")
    assert "name no action of this exercise: mistyped." in aptl("debrief", FILE, *ALERTS).stderr


def test_an_overrule_of_an_earlier_round_can_be_withdrawn(play):
    first = play()
    assert [write_overrule(FILE, first, Overrule(verdict="logged")) for _ in range(2)] == [True, False]
    play()

    assert [write_overrule(FILE, first, None) for _ in range(2)] == [True, False]
    assert verdicts(*ALERTS, "--round", 1) == {first: "missed"}


def test_teams_can_be_swapped_or_corrected_between_rounds(play):
    first = play()
    with editing_exercise(FILE) as document:
        document |= {
            "red": {"callers": ["blue-*"], "addresses": "192.0.2.11"},
            "blue": {"callers": ["red-*"]},
        }
    play(caller="blue-1")
    with editing_exercise(FILE) as document:
        document["red"] = {"callers": ["blue-*", "late"], "addresses": "192.0.2.12"}
    play(caller="blue-1")

    assert verdicts(*ALERTS, "--round", 1).keys() == {first}
    assert [one.red.addresses for one in load_exercise(FILE).rounds] == [[RED], ["192.0.2.12"]]


def test_a_student_can_move_to_another_machine_between_rounds(play):
    for address in (RED, "192.0.2.11"):
        with editing_exercise(FILE) as document:
            document["red"]["addresses"] = {"red-1": address}
        play()

    assert load_exercise(FILE).rounds[0].red.addresses == {"red-1": [RED]}


def test_the_heads_of_every_round_are_checked(play):
    first = play().encode()
    play()
    aptl("exercise", "start", FILE, "--again")
    aptl("audit", "--verify", "--exercise", FILE)

    shutil.rmtree(record_folder() / "heads")
    next(one for one in record_folder().iterdir() if first in one.read_bytes()).unlink()
    aptl("audit", "--verify")
    assert "is missing" in aptl("audit", "--verify", "--exercise", FILE, code=1).stdout


def test_a_file_of_the_last_release_can_be_started_again():
    shutil.copyfile(Path(__file__).parents[2] / "released/b1983fb/week-3.json", FILE)
    before = json.loads(FILE.read_text())

    assert "This is round 2" in aptl("exercise", "start", FILE, "--again").stdout
    assert json.loads(FILE.read_text())["rounds"] == [{key: before[key] for key in before.keys() - {"name"}}]


def red_with(addresses):
    return validate_exercise("f", {"name": "x", "red": {"callers": ["red-*"], "addresses": addresses}}).red


def test_one_address_needs_no_list():
    assert red_with(RED).addresses == [RED]
    assert red_with({"red-1": RED, "red-2": [RED, WEB1]}).addresses == {"red-1": [RED], "red-2": [RED, WEB1]}


@pytest.mark.parametrize(
    ("addresses", "problem"),
    [
        (5, "red.addresses: should be an address in double quotes, or a list"),
        ({"red-1": ["kali"]}, "red.addresses.red-1.0: should be one IP address"),
        ({"blue-1": RED}, "red.addresses.blue-1: is not on the red team"),
        ({"red-*": RED}, "red.addresses.red-*: should be one caller's name, not a pattern"),
    ],
)
def test_a_mistake_in_the_addresses_gets_one_message(addresses, problem):
    with pytest.raises(UnusableFileError) as raised:
        red_with(addresses)
    (found,) = raised.value.problems
    assert str(found).startswith(f"f: {problem}")
