"""Which calls a debrief reads, and what it verifies."""

import math
import shutil
from itertools import product
from pathlib import Path
from time import time_ns

import pytest

from aptl_mcp_common.features.exercise.blue_tools import _filed_by
from aptl_mcp_common.features.exercise.debrief import calls as calls_module
from aptl_mcp_common.features.exercise.debrief.calls import read_calls, write_calls
from aptl_mcp_common.features.exercise.model import Exercise
from aptl_mcp_common.features.exercise.rounds import round_of
from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.heads import read_heads
from aptl_mcp_common.record.parts import Part
from aptl_mcp_common.record.recorder import Recorder
from aptl_mcp_common.record.verification import verify_record
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.tool import CallFacts
from support.command import aptl, aptl_json, saved
from support.records import Process, count_bytes_read, moment, use_small_blocks

FOLDER = Path("record")
HOUR, DAY = 3600, 86_400
TRACE = "7" * 32


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    use_small_blocks(monkeypatch)


def exercise(start=0, end=HOUR, **keys):
    times = {key: moment(time) for key, time in (("start", start), ("end", end)) if time is not None}
    return Exercise(name="week-3", red={"callers": ["red-*"]}, **times, **keys)


def stopped(now, **keys):
    """Return the exercise as `exercise stop` leaves it when the clock shows `now`."""
    heads = read_heads(FOLDER, moment(0), moment(now), TRACE)
    return exercise(**{"end": max(0, now)} | keys, trace_id=TRACE, record_heads=heads)


def record_start(**details):
    process = Process(FOLDER)
    process.call(0.001, kind="read", trace_id=TRACE, tool=None, event="exercise.start", arguments=details)
    process.save()


def commands(calls, *, inside=True):
    found = (call.line["arguments"].get("command") for call in calls.calls if call.is_inside == inside)
    return " ".join(filter(None, found))


@pytest.mark.parametrize("step", [200, 900, 2 * HOUR, 400 * DAY])
@pytest.mark.parametrize(
    ("servers", "start_event"),
    [
        *product(
            ["one", "one, which misses the trace", "two"], [{"own_trace": True}, {"own_trace": False}, {}]
        ),
        ("one for each call", {"own_trace": True}),
    ],
)
def test_a_clock_that_is_set_back_loses_no_call_and_keeps_their_order(step, servers, start_event):
    record_start(**start_event)
    processes = [Process(FOLDER) for _ in range({"two": 2, "one for each call": 6}.get(servers, 1))]
    for time in range(-40 * HOUR, 0, HOUR):
        processes[0].call(time, "" if time < -HOUR else "before")
    trace = {} if "misses" in servers else {"trace_id": TRACE}
    for number in range(6):
        process = processes[number % len(processes)]
        process.clock_error = -step * (number >= 2)
        process.call(10 + number * 10, str(number), **trace)
    for process in processes:
        process.save()
    played = stopped(300 - step)
    processes[0].clock_error = -step
    processes[0].call(310, "after")
    processes[0].save()

    calls = read_calls(played, FOLDER)

    assert commands(calls) == "0 1 2 3 4 5"
    assert commands(calls, inside=False).startswith("before")
    assert [call.time for call in calls.calls if call.is_inside][-1] == moment(60 - step).timestamp()
    assert ("clock was set back" in calls.warnings[0], calls.problems) == (True, [])


def test_many_calls_after_a_long_step_back_are_all_read():
    process = Process(FOLDER, file_bytes=20_000)
    for number in range(200):
        process.clock_error = -30 * DAY * (number >= 20)
        process.call(1 + number * 10, str(number), seconds=15)
    process.save()

    assert commands(read_calls(exercise(), FOLDER)) == " ".join(map(str, range(200)))


def test_calls_of_a_shared_trace_and_calls_that_waited_show_no_step():
    record_start(own_trace=False)
    process = Process(FOLDER)
    process.call(-50, "waited", kind="read", seconds=500, trace_id=TRACE)
    for time in -20, 10, 20:
        process.call(time, str(time), trace_id=TRACE)
    process.save()

    calls = read_calls(stopped(HOUR), FOLDER)

    assert (commands(calls), commands(calls, inside=False), calls.warnings) == ("10 20", "waited -20", [])


def test_times_that_were_narrowed_by_hand_outrank_the_trace():
    record_start(own_trace=True)
    process = Process(FOLDER)
    for time in 10, 1000, 3000:
        process.call(time, str(time), trace_id=TRACE)
    process.save()

    calls = read_calls(stopped(HOUR, start=500, end=2000), FOLDER)

    assert (commands(calls), calls.warnings) == ("1000", [])


def test_calls_dated_inside_are_outside_if_they_came_before_the_start_or_after_the_stop():
    process = Process(FOLDER)
    process.clock_error = 1000
    process.call(-500, "before")
    process.clock_error = 0
    process.call(10, "during", trace_id=TRACE)
    process.save()
    played = stopped(HOUR)
    process.clock_error = -1800
    process.call(HOUR + 10, "after")
    process.save()

    calls = read_calls(played, FOLDER)

    assert [(call.line["arguments"]["command"], call.is_inside) for call in calls.calls] == [
        ("before", False),
        ("during", True),
        ("after", False),
    ]


@pytest.fixture
def term():
    """A server's calls, five minutes apart, from three days before an exercise until three days after."""
    process = Process(FOLDER, file_bytes=6000)
    for time in range(-3 * DAY + 1, 3 * DAY, 300):
        if time == HOUR + 1:
            process.save(HOUR)
            played = stopped(HOUR)
        is_job = time == 601
        process.call(time, f"echo {time}.", **{"kind": "job", "seconds": 2 * DAY} if is_job else {})
    process.save()
    return played


def test_the_nearest_calls_are_read_and_it_is_said_how_far(term, monkeypatch):
    monkeypatch.setattr(calls_module, "NEARBY_CALLS", 20)
    calls = read_calls(term, FOLDER)

    start = moment(0).timestamp()
    assert [call.time - start for call in calls.calls] == list(range(1 - 20 * 300, HOUR + 20 * 300, 300))
    assert start + 1 - 21 * 300 < calls.known_since <= calls.calls[0].time
    assert calls.calls[-1].time <= calls.known_until < start + HOUR + 1 + 20 * 300
    assert ({call.line["outcome"] for call in calls.calls}, calls.problems) == ({"ok"}, [])


def test_no_more_than_a_day_is_read_and_a_side_with_nothing_left_out_is_infinite(term, monkeypatch):
    sizes = count_bytes_read(monkeypatch)
    last_hour = read_calls(exercise(3 * DAY - 2 * HOUR, 3 * DAY - HOUR), FOLDER)

    assert last_hour.known_since == moment(2 * DAY - 2 * HOUR).timestamp()
    assert last_hour.known_until == math.inf
    assert sum(sizes) < sum(path.stat().st_size for path in FOLDER.iterdir()) / 3
    untimed = read_calls(exercise(None, None), FOLDER)
    assert (untimed.known_since, sum(call.is_inside for call in untimed.calls)) == (-math.inf, 6 * DAY // 300)


def places_of(text):
    lines = ((path, line) for path in sorted(FOLDER.iterdir()) for line in path.read_bytes().splitlines(True))
    return [(path, line) for path, line in lines if any(one in line for one in text)]


@pytest.mark.parametrize("has_heads", [True, False])
def test_each_line_of_the_exercise_is_verified_and_no_distant_one(term, has_heads, monkeypatch):
    monkeypatch.setattr(calls_module, "NEARBY_CALLS", 1)
    played = term if has_heads else exercise()
    own = places_of([b"echo 1.", b"echo 601.", b"echo 3301."])
    for path, line in own + places_of([b"echo -199799.", b"echo 90001."]):
        data = path.read_bytes()
        is_own, is_late = (path, line) in own, b"172800000" in line
        changes = [line.replace(b"echo", b"ohce"), line.replace(b"2026-01-12", b"2026-01-11"), b""]
        for changed in changes[: 3 if is_own and not is_late else 1]:
            path.write_bytes(data.replace(line, changed))
            place = f"{path.name}, line {data[: data.index(line)].count(10) + 1}: "
            problems = read_calls(played, FOLDER).problems
            assert bool(problems) == is_own
            assert not (is_own and changed) or problems[0].startswith(f"{place}it was changed")
        path.write_bytes(data)


def test_a_removed_file_or_a_cut_end_of_the_exercise_shows(term):
    paths = sorted(FOLDER.iterdir())
    first, last = (paths.index(places_of([text])[0][0]) for text in (b"echo 1.", b"echo 3301."))
    for path in paths[first : last + 1]:
        path.unlink()
    assert "cannot be found" in read_calls(exercise(), FOLDER).problems[0]

    for path in paths[last + 1 :]:
        path.unlink()
    assert "its chain was cut" in read_calls(term, FOLDER).problems[0]

    shutil.rmtree(FOLDER)
    assert "is missing" in read_calls(term, FOLDER).problems[0]


def test_a_part_gives_the_same_calls_and_verifies_without_the_lines_of_others(term):
    def cut(call):
        return {key: call.line[key] for key in ("version", "time", "call_id")}

    def is_whole(call):
        return call.is_inside and "901" not in call.line["arguments"]["command"]

    part = write_calls(term, FOLDER, Path("part"), is_whole=is_whole, cut=cut)
    packed = term.with_record_part(Part.model_validate_json(part.model_dump_json()))

    expected, calls = read_calls(term, FOLDER), read_calls(packed, Path("part"))
    assert calls.calls == [
        call if is_whole(call) else call._replace(line=cut(call)) for call in expected.calls
    ]
    assert (calls.known_since, calls.known_until, calls.problems) == (
        expected.known_since,
        expected.known_until,
        [],
    )
    [path] = Path("part").iterdir()
    assert path.read_bytes().count(b"\n") == 11 * 2 + 1
    assert "This is a part of a record" in " ".join(
        verify_record(Path("part"), withheld=part.withheld).as_text()
    )
    assert verify_record(Path("part")).problems

    path.write_bytes(path.read_bytes().replace(b"echo 1.", b"echo 2."))
    assert "it was changed" in read_calls(packed, Path("part")).problems[0]


def test_a_line_with_another_date_does_not_take_a_call_out_of_the_exercise():
    server, forger = Process(FOLDER), Process(FOLDER)
    forger.call(HOUR + 5, "other", kind="read", call_id=server.call(10, "own"))
    server.save()
    forger.save()

    assert commands(read_calls(exercise(), FOLDER)) == "own"


def test_a_debrief_shows_all_that_a_real_recorder_wrote_while_the_clock_was_set_back():
    aptl("exercise", "new", "week-3.json")
    aptl("exercise", "start", "week-3.json")
    server, now = Recorder(Secrets()), time_ns()
    for number in range(6):
        began = now + number * 1000 - (number >= 1) * 2 * HOUR * 10**9
        call = RecordedCall(
            caller="red-1",
            trace_id=server.begin()[0],
            tool="kali_run_command",
            arguments={"command": f"echo {number}"},
            began_ns=began,
        )
        server.write(call)
        call.conclude("ok", CallFacts(exit_code=0), 0.001)
        server.write(call)
    server.close_files()
    aptl("exercise", "stop", "week-3.json")

    report = aptl_json("debrief", "week-3.json", "--alerts", saved(b"", "eve.json"))

    assert [action["command"] for action in report["actions"]] == [f"echo {number}" for number in range(6)]
    assert any("clock was set back" in warning for warning in report["warnings"])
    aptl("audit", "--verify", "--exercise", "week-3.json")


def test_the_list_of_findings_ocsf_and_overrules_follow_the_debrief_after_a_clock_was_set_back():
    process, blue = Process(FOLDER), {"kind": "read", "caller": "blue-1"}
    finding = process.call(500, tool="exercise_file_finding", arguments={"host": "web1"}, **blue)
    process.clock_error = -900
    process.call(510, tool="exercise_withdraw_finding", arguments={"finding_id": finding}, **blue)
    kept = process.call(520, tool="exercise_file_finding", arguments={"host": "web2"}, **blue)
    command = process.call(530, "whoami")
    process.save()
    played = exercise()
    first = played.model_dump(mode="json", include={"start", "end", "red"})
    file = saved(first | {"name": "week-3"})
    two_rounds = exercise(DAY, DAY + HOUR, rounds=[first], overrules={command: "missed"})

    assert [one.call_id for one in _filed_by(played, FOLDER, "blue-1")] == [kept]
    assert "whoami" in aptl("audit", "--ocsf", "--exercise", file, "--folder", FOLDER).stdout
    assert not aptl("audit", "--ocsf", "--exercise", file, "--folder", FOLDER, "--grep", "other").stdout
    assert [list(round_of(two_rounds, number, FOLDER).overrules) for number in (1, 2)] == [[command], []]
