import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from aptl_mcp_common.exercise.file import load_exercise
from aptl_mcp_common.record.trace_context import read_trace_context, trace_context_path
from support.command import aptl, saved
from support.shared_lab import IDLE_API, recorded

FILE = Path("week-3.json")


@pytest.fixture
def created():
    aptl("exercise", "new", FILE, "--red-address", "192.0.2.10", "--host", "web1=192.0.2.20, www")


def test_an_exercise_from_new_to_stop(created):
    before = datetime.now(UTC)
    aptl("exercise", "start", FILE)
    context = read_trace_context(trace_context_path())
    aptl("call", saved(IDLE_API), "api_info")
    aptl("exercise", "stop", FILE)
    exercise = load_exercise(FILE)

    assert (exercise.name, exercise.hosts) == ("week-3", {"web1": ["192.0.2.20", "www"]})
    assert FILE.stat().st_mode & 0o777 == 0o600
    assert before <= exercise.start <= datetime.fromisoformat(recorded()[1]["time"]) <= exercise.end
    assert [len(context[key]) for key in ("trace_id", "span_id", "trace_flags")] == [32, 16, 2]
    assert {call["trace_id"] for call in recorded()} == {context["trace_id"]} == {exercise.trace_id}
    assert [call.get("event") for call in recorded()] == ["exercise.start", None, "exercise.stop"]
    assert not trace_context_path().exists()
    assert (
        aptl("audit", "--verify", "--exercise", FILE).stdout == "The record is intact: 3 lines in 3 chains.\n"
    )


@pytest.mark.parametrize("content", [b'{"trace_id": "aptl"}', b"[damaged"])
def test_a_running_trace_context_is_never_overwritten(created, content):
    saved(content, trace_context_path())
    before = FILE.read_bytes()

    assert "an APTL scenario is running" in aptl("exercise", "start", FILE, code=1).stderr
    assert (trace_context_path().read_bytes(), FILE.read_bytes()) == (content, before)


def test_a_joined_trace_context_outlives_the_exercise(created):
    assert "no trace to join" in aptl("exercise", "start", FILE, "--join", code=1).stderr
    saved({"trace_id": "aptl"}, trace_context_path())

    aptl("exercise", "start", FILE, "--join")
    assert "so it stays" in aptl("exercise", "stop", FILE).stderr

    assert load_exercise(FILE).trace_id == read_trace_context(trace_context_path())["trace_id"] == "aptl"


def test_no_command_replaces_what_an_earlier_one_stored(created):
    def refused(command, reason):
        before = FILE.read_bytes()
        assert reason in aptl("exercise", command, FILE, code=1).stderr
        assert FILE.read_bytes() == before

    refused("new", "already exists")
    refused("stop", "has not started")
    aptl("exercise", "start", FILE)
    refused("start", "already running")
    aptl("exercise", "stop", FILE)
    refused("stop", "already stopped")
    refused("start", "--again")

    aptl("exercise", "start", FILE, "--again")
    assert not {"end", "record_heads"} & json.loads(FILE.read_text()).keys()


def test_a_planned_end_holds_until_an_earlier_stop():
    saved({"name": "x", "end": "2999-01-01T00:00Z", "red": {"callers": ["red-*"]}}, FILE)

    aptl("exercise", "start", FILE)
    assert load_exercise(FILE).end.year == 2999
    aptl("exercise", "stop", FILE)
    assert load_exercise(FILE).end <= datetime.now(UTC)


@pytest.mark.parametrize(("flags", "code"), [(["--red-address", "kali"], 1), (["--host", "web1"], 2)])
def test_a_wrong_flag_writes_no_file(flags, code):
    aptl("exercise", "new", FILE, *flags, code=code)

    assert not FILE.exists()
