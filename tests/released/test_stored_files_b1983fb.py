"""What users stored with release b1983fb opens, whole, in every later one.

That release wrote the folder of its name in a small exercise, except for `eve.json`. Never write it again.
"""

import json
import shutil
from pathlib import Path

import pytest

from aptl_mcp_common.features.classroom.console.recordings import screen_at
from aptl_mcp_common.features.exercise.debrief.compare import load_earlier_report
from aptl_mcp_common.features.exercise.file import load_exercise
from support.command import aptl, aptl_json
from support.shared_lab import IDLE_API, bearer, shared_lab

RELEASE = Path(__file__).with_name("b1983fb")
# The access file holds the hash of this token, which opens nothing else.
TOKEN_OF_TEACHER = "aptl_mcp_s6_nl9G5ryQnhgyTUDoYFHW9LHR37T5sLqQu8M4pYJg"


@pytest.fixture(autouse=True)
def stored_files(monkeypatch):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    monkeypatch.setenv("APTL_STATE_DIR", str(Path("state").absolute()))


def stored(name):
    return json.loads((RELEASE / name).read_bytes())


def test_audit_shows_every_call_of_the_record_as_the_release_did():
    then = [json.loads(line) for line in (RELEASE / "audit.jsonl").read_bytes().splitlines()]

    result = aptl("audit", "--json")

    now = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(now) == len(then) == 16
    assert [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then
    assert result.stderr == ""


@pytest.mark.parametrize("flags", [[], ["--exercise", "week-3.json"]])
def test_the_record_verifies_against_its_heads_and_a_cut_shows(flags):
    assert aptl("audit", "--verify", *flags).stdout == "The record is intact: 23 lines in 8 chains.\n"

    next(Path("state/record").glob("*-d1c48a1792e68c91-*")).unlink()
    assert "chain d1c48a1792e68c91 is missing" in aptl("audit", "--verify", *flags, code=1).stdout


def test_a_call_leads_to_its_recording():
    call = aptl_json("audit", "--grep", "curl http://192.0.2.20/marker-one")

    assert "marker-one" in "".join(screen_at(Path("state"), call["recording"]["file"], 60))


def test_an_edit_of_the_access_file_keeps_every_right_of_its_callers():
    aptl("access", "add", "red-2", "--server", "red", "--access-file", "access.json")

    after = json.loads(Path("access.json").read_bytes())["callers"]
    del after["red-2"]
    assert after == stored("access.json")["callers"]


def test_a_token_of_the_access_file_still_logs_in():
    with shared_lab(Path.cwd(), [IDLE_API], token=None) as lab:
        assert lab.post(bearer(TOKEN_OF_TEACHER)).status_code == 200
        assert lab.post(bearer(TOKEN_OF_TEACHER[:-1])).status_code == 401


def test_the_exercise_file_loses_no_value():
    exercise = load_exercise(Path("week-3.json"))

    assert exercise.model_dump(mode="json", exclude_unset=True) == stored("week-3.json")


def test_the_exercise_is_debriefed_again_and_compared_with_its_stored_debrief():
    then = [(action["call_id"], action["command"]) for action in stored("debrief.json")["actions"]]

    now = aptl_json("debrief", "week-3.json", "--alerts", "eve.json", "--compare", "debrief.json")

    assert [(one.call_id, one.command) for one in load_earlier_report(Path("debrief.json")).actions] == then
    assert [(action["call_id"], action["command"]) for action in now["actions"]] == then
    assert [change["earlier_verdict"] for change in now["comparison"]["changes"]] == ["missed", "logged"]
    assert now["comparison"]["earlier_coverage"] == stored("debrief.json")["totals"]["all"]["coverage"]
    assert (len(now["findings"]), now["warnings"]) == (1, [])
