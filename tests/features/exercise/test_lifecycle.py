import errno
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest

from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.recorder import Recorder
from aptl_mcp_common.record.trace_context import read_trace_context, trace_context_path
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.tool import CallFacts
from support.command import aptl, aptl_json, saved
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
        aptl("audit", "--verify", "--exercise", FILE).stdout == "The record is intact: 5 lines in 3 chains.\n"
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


def test_a_trace_id_from_the_environment_needs_no_trace_context(created, monkeypatch):
    monkeypatch.setenv("APTL_MCP_ADMITTED_RUN_ID", "run-7")

    assert aptl("exercise", "start", FILE).stdout.endswith("Its trace id is run-7.\n")
    assert not trace_context_path().exists()
    assert aptl("exercise", "stop", FILE).stderr == ""
    assert {call["trace_id"] for call in recorded()} == {load_exercise(FILE).trace_id} == {"run-7"}


def test_a_start_or_a_stop_that_fails_is_recorded_as_failed_and_can_be_repeated(created):
    def full_disk(path, text):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for command in ("start", "stop"):
        with patch("aptl_mcp_common.files.editing.replace_file", full_disk):
            aptl("exercise", command, FILE, code=1)
        aptl("exercise", command, FILE)

    assert [call["outcome"] for call in recorded()] == ["failed", "ok"] * 2
    assert "No space left on device" in recorded()[0]["error"]


def test_an_exercise_can_be_stopped_while_the_record_cannot_be_written(created):
    aptl("exercise", "start", FILE)
    with patch("aptl_mcp_common.record.files.create_private", side_effect=OSError(errno.ENOSPC, "Full")):
        saved(b"", record_folder() / "heads")
        aptl("exercise", "stop", FILE)

    assert load_exercise(FILE).record_heads.chains


@contextmanager
def clock_ahead(minutes):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(minutes=minutes)

    with patch("aptl_mcp_common.features.exercise.lifecycle.datetime", Later):
        yield


def test_calls_after_the_clock_was_set_back_verify_and_are_no_part_of_the_exercise(created, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.record.stops.RECHECK_SECONDS", 0)
    red = {"command": "id"}
    aptl("exercise", "start", FILE)
    server = Recorder(Secrets())

    def run_command(recorder):
        call = RecordedCall(caller="red-1", trace_id="t", tool="lab_run_command", arguments=red)
        recorder.write(call)
        call.conclude("ok", CallFacts(exit_code=0), 0.001)
        recorder.write(call)
        recorder.close_files()
        return call.call_id

    during = run_command(server)
    with clock_ahead(60):
        aptl("exercise", "stop", FILE)
    run_command(server)
    run_command(Recorder(Secrets()))

    said = aptl("audit", "--verify", "--exercise", FILE).stdout
    assert said.startswith("The record is intact")
    assert "After an exercise's stop came 4 lines with a date inside it" in said
    actions = aptl_json("debrief", FILE, "--alerts", saved(b"", "eve.json"))["actions"]
    assert [action["call_id"] for action in actions] == [during]


def test_an_exercise_can_be_stopped_after_the_clock_was_set_back_to_before_its_start(created):
    with clock_ahead(60):
        aptl("exercise", "start", FILE)
    aptl("exercise", "stop", FILE)

    assert load_exercise(FILE).end == load_exercise(FILE).start
    aptl("audit", "--verify", "--exercise", FILE)


@pytest.mark.parametrize("output", ["closed pipe", "/dev/full"])
def test_a_command_does_all_its_work_although_it_cannot_print(created, output):
    def run(*arguments):
        reading, writing = os.pipe()
        os.close(reading)
        with os.fdopen(writing, "w") as pipe, Path("/dev/full").open("w") as full:
            command = [sys.executable, "-m", "aptl_mcp_common", *arguments]
            stdout = full if output == "/dev/full" else pipe
            result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
        assert (result.returncode, "Traceback" in result.stderr) == (1, False)
        assert ("Cannot write the output: No space" in result.stderr) == (output == "/dev/full")

    aptl("exercise", "start", FILE)
    run("exercise", "stop", FILE)
    run("debrief", FILE, "--alerts", saved(b"", "eve.json"), "--html", "week-3.html")
    run("audit", "--follow")

    assert Path("week-3.html").exists()
    aptl("exercise", "start", FILE, "--again")
