"""Reading one period of the record finds what reading all of it finds, and reads little else."""

import random
import re
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from aptl_mcp_common.record.blocks import blocks_of
from aptl_mcp_common.record.latest import Search, latest_calls, search_calls
from aptl_mcp_common.record.reading import Filter, RecordReader
from aptl_mcp_common.record.summary import summarise
from aptl_mcp_common.record.survey import Survey, calls_of_period
from support.command import aptl
from support.records import Process, count_bytes_read, moment, use_small_blocks

HOUR, DAY = 3600, 86_400


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    use_small_blocks(monkeypatch)


def write_untidy_record(folder, chance):
    """Write a record with jobs, steps of the clock, copies, joined files and damage. Return its dates."""
    dates = []
    for _ in range(chance.randint(1, 6)):
        home = folder / chance.choice(["", "", "other-machine"])
        process = Process(
            home, version=chance.choice([1, 2, 2]), file_bytes=chance.choice([9000, 40_000, 2**25])
        )
        time, calls = chance.uniform(0, 2 * DAY), chance.choice([1, 5, 150])
        step_at, step = chance.randrange(calls), chance.choice([0, -5, -1800, -90 * DAY, 600, 3 * DAY])
        for number in range(calls):
            time += chance.choice([0, 0.5, 60, 900, 5 * HOUR]) * chance.random()
            time += 1501 * (number == step_at)  # only a call that has an earlier line spans the step
            process.run_until(time)
            process.clock_error = step * (number >= step_at)
            kind = chance.choice(["command", "command", "read", "job"])
            lengths = [0.1, 5, 1500] if kind == "read" else [0.1, 0.1, 5, 1500, 9 * HOUR, 6 * DAY, None]
            process.call(
                time,
                f"echo {chance.choice(['often'] * 9 + ['Rare'])}",
                seconds=chance.choice(lengths),
                kind=kind,
            )
            dates.append(time + process.clock_error)
        process.save()
        path = chance.choice(process.paths)
        lines = path.read_bytes().splitlines(keepends=True)
        match chance.choice(["none", "none", "torn", "damaged", "copied", "joined", "renamed", "windows"]):
            case "torn":
                path.write_bytes(b"".join(lines)[:-30])
            case "damaged":
                for _ in range(3):
                    lines.insert(
                        chance.randrange(len(lines)),
                        chance.choice([b"\0\0\n", b"\n", lines[0][:150] + b"\n"]),
                    )
                path.write_bytes(b"".join(lines))
            case "copied":
                (folder / f"copy-of-{path.name}").write_bytes(
                    b"".join(lines[: chance.randint(1, len(lines))])
                )
            case "joined":
                with (folder / "joined.jsonl").open("ab") as joined:
                    for one in process.paths:
                        joined.write(one.read_bytes())
                        one.unlink()
            case "renamed":
                for one in process.paths:
                    one.rename(home / f"{chance.random()}.jsonl")
            case "windows":
                path.write_bytes(b"".join(lines).replace(b"\n", b"\r\n"))
    return dates


def all_pages(folder, **search):
    calls, before = [], None
    while True:
        found = search_calls(folder, Search(**search, limit=40, before=before))
        calls += found.calls
        if found.stopped_at:
            before = found.stopped_at, ""
        elif len(found.calls) == 40:
            before = datetime.fromisoformat(calls[-1]["time"]), calls[-1]["call_id"]
        else:
            return calls


@pytest.mark.parametrize("seed", range(40))
def test_a_period_has_the_calls_that_a_full_scan_finds(tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "record"
    dates = write_untidy_record(folder, chance)
    everything = list(RecordReader(folder, Filter()).new_calls())

    def matching(wanted):
        return [one for one in everything if wanted.matches(one, datetime.fromisoformat(one["time"]))]

    for _ in range(8):
        since = chance.choice(dates) - chance.choice([0, 100])
        ends = {"since": moment(since), "until": moment(since + chance.choice([0.001, HOUR, 2 * DAY]))}
        ends.pop(chance.choice(["since", "until", *[""] * 6]), None)
        wanted = Filter(**ends, outcomes=chance.choice([[], [], ["ok"], ["started", "running"]]))
        expected = matching(wanted)

        assert list(calls_of_period(folder, wanted)) == expected
        assert latest_calls(folder, Search(filter=wanted, limit=5)) == expected[::-1][:5]

    assert summarise(folder, wanted)["calls"] == len(expected)
    skipped = Survey(folder).offsets_before(moment(since).timestamp())
    assert list(RecordReader(folder, Filter(since=moment(since)), skipped).new_calls()) == matching(
        Filter(since=moment(since))
    )
    rare = Filter(text=re.compile("rare", re.IGNORECASE))
    assert all_pages(folder, filter=rare, words=("rare",)) == matching(rare)[::-1]


@pytest.fixture
def fortnight(tmp_path):
    process = Process(tmp_path / "record", file_bytes=2**18)
    for number in range(2000):
        process.call(number * 600, f"echo {number}.")
    process.save()
    return tmp_path / "record"


@pytest.mark.parametrize("hour", [0, 150, 332])
def test_an_hour_reads_little_of_the_rest(fortnight, monkeypatch, hour):
    sizes = count_bytes_read(monkeypatch)
    flags = "--since", moment(hour * HOUR).isoformat(), "--until", moment((hour + 1) * HOUR).isoformat()

    assert len(aptl("audit", "--folder", str(fortnight), *flags).stdout.splitlines()) == 6
    assert 0 < sum(sizes) < 40_000  # of 1,500,000


def test_a_search_that_finds_little_stops_and_says_where(fortnight, monkeypatch):
    sizes = count_bytes_read(monkeypatch)
    search = {"filter": Filter(text=re.compile(r"echo 3\.")), "words": ("echo 3.",)}

    calls, stopped_at = search_calls(fortnight, Search(**search, limit=10))

    assert (calls, sum(sizes) < 60_000) == ([], True)
    assert moment(13 * DAY) < stopped_at < moment(1999 * 600)
    assert [one["arguments"] for one in latest_calls(fortnight, Search(**search, limit=10))] == [
        {"command": "echo 3."}
    ]


def test_a_summary_counts_a_call_once_although_its_file_was_copied(fortnight):
    shutil.copytree(fortnight, fortnight / "copy")

    summary = summarise(fortnight, Filter())

    assert (summary["outcomes"], summary["first"][:16]) == ({"ok": 2000}, "2026-01-12T09:00")
    assert summary["last"] == f"{moment(1999 * 600):%Y-%m-%dT%H:%M:%S.%fZ}"


def test_a_small_record_is_searched_in_full_so_that_one_misdated_call_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.record.survey.SEARCHED_BYTES", 2**25)
    process = Process(tmp_path)
    for number in range(300):
        process.clock_error = -DAY * (number == 205)
        process.call(number * 60, f"echo {number}")
    process.save()

    assert [one["arguments"] for one in calls_of_period(tmp_path, Filter(until=moment(0)))] == [
        {"command": "echo 205"}
    ]


@pytest.mark.parametrize("step", [-30 * DAY, 30 * DAY])
def test_a_call_of_one_line_is_found_although_the_clock_stepped_during_it(tmp_path, step):
    process = Process(tmp_path)
    for number in range(200):
        if number == 100:
            waited = process.call(number - 0.5, kind="read", seconds=2)
            process.clock_error = step
        process.call(number)
    process.save()

    [found] = calls_of_period(tmp_path, Filter(since=moment(99.2), until=moment(99.8)))
    assert found["call_id"] == waited


@pytest.mark.parametrize("last", [{}, {"kind": "job", "seconds": 5000}, {"command": "x" * 3000}])
@pytest.mark.parametrize("torn", [b"", b'{"version":2,"time":"20'])
def test_the_quick_look_at_a_small_file_gives_what_the_careful_one_does(last, torn, monkeypatch):
    process = Process(Path("record"))
    for time in range(3):
        process.call(time * 100)
    process.call(2000, **last)
    process.save()
    (path,) = process.paths
    path.write_bytes(path.read_bytes() + torn)
    quick = Survey(path.parent).blocks

    monkeypatch.setattr("aptl_mcp_common.record.blocks._single_block", lambda *_: None)
    blocks_of.cache_clear()

    assert Survey(path.parent).blocks == quick
