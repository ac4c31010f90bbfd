"""The files that a debrief is given are refused quickly and by name when they are past a limit."""

import gzip

import pytest

from aptl_mcp_common.features.exercise.debrief import compare
from aptl_mcp_common.features.exercise.sensors import files
from support.command import aptl, saved

FLOW = b'{"event_type":"flow","timestamp":"2030-01-01T09:00:00Z"}\n'


def debrief_of(alerts):
    exercise = saved({"name": "x", "start": "2020-01-01T09:00Z", "red": {"callers": ["red-*"]}})
    return "debrief", exercise, "--alerts", saved(alerts, "eve.json")


@pytest.mark.parametrize(
    ("unit", "said"),
    [
        (b"\n", "blank lines take more than the limit"),
        (b" ", "expands to more than 500 times its size"),
        (b"x", "expands to more than 500 times its size"),
        (b"{}\n", "holds no Wazuh alert"),
    ],
)
def test_a_gzip_of_a_gigabyte_without_alerts_is_refused(unit, said):
    bomb = gzip.compress(unit * 2**22) * 256

    error = aptl(*debrief_of(bomb), code=1).stderr

    assert "eve.json" in error
    assert said in error


def test_an_alert_file_is_limited_once_it_is_expanded(monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)

    assert "more than the limit of 1,000 bytes" in aptl(*debrief_of(gzip.compress(FLOW * 20)), code=1).stderr


def test_a_file_that_is_read_only_in_part_says_so(monkeypatch):
    monkeypatch.setattr(files, "MAX_BAD_LINES", 5)

    assert "It was not read beyond line 8" in aptl(*debrief_of(FLOW + b"x\n" * 10 + FLOW)).stderr


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"[" + b"0," * 200 + b"0]", "more than the limit of 100 values"), (b"[" * 99, "is not a debrief")],
)
def test_an_earlier_debrief_is_limited_in_its_values(monkeypatch, content, said):
    monkeypatch.setattr(compare, "MAX_FILE_VALUES", 100)

    assert said in aptl(*debrief_of(FLOW), "--compare", saved(content, "earlier.json"), code=1).stderr


def test_an_exercise_file_is_limited_in_its_values():
    file = saved({"name": "x", "red": {"callers": [0] * 50_000}})

    assert "more than the limit of 50,000 values" in aptl("exercise", "start", file, code=1).stderr
