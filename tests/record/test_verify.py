import json
import re
import shutil
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common import ConfigError
from aptl_mcp_common.record import files, reading
from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.chain import Chain
from aptl_mcp_common.record.files import RecordFiles, record_folder
from aptl_mcp_common.record.heads import read_heads, store_heads
from aptl_mcp_common.record.latest import Search, latest_calls
from aptl_mcp_common.record.recorder import record_event
from aptl_mcp_common.record.verification import verify_record
from aptl_mcp_common.tool import CallFacts
from support.command import aptl, aptl_json, saved

RELEASED_RECORD = Path(__file__).parents[1] / "released/76525fa/state/record"
AN_HOUR_AGO = datetime.now(UTC) - timedelta(hours=1)


def call_line(command):
    began = int(AN_HOUR_AGO.timestamp() + 60) * 10**9
    call = RecordedCall(caller="red-1", trace_id="t", arguments={"command": command}, began_ns=began)
    call.conclude("ok", CallFacts(), 0.1)
    return call.line()


@pytest.fixture
def paths(monkeypatch):
    """Three files of one process, with four lines each."""
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1400)
    writer = RecordFiles()
    for number in range(1, 13):
        writer.append(call_line(f"echo {number}"))
    writer.close()
    found = reading.record_files(record_folder())
    assert [len(lines_of(path)) for path in found] == [4, 4, 4]
    return found


def lines_of(path):
    return path.read_bytes().splitlines(keepends=True)


def rewrite(path, change):
    path.write_bytes(b"".join(change(lines_of(path))))


def stripped(line):
    fields = {key: value for key, value in json.loads(line).items() if key not in ("chain", "seq", "hash")}
    return json.dumps(fields | {"version": 1}).encode() + b"\n"


def store():
    store_heads(record_folder(), read_heads(record_folder(), AN_HOUR_AGO, datetime.now(UTC)))


def problems(*flags):
    return "\n".join(aptl_json("audit", "--verify", *flags, code=1)["problems"])


def test_an_untouched_record_is_intact_and_says_what_no_head_covers(paths):
    record_event("access.add", {"name": "red-2"})

    assert aptl("audit", "--verify").stdout == (
        "The record is intact: 13 lines in 2 chains.\n"
        "No stored head covers 13 lines of it, so a cut end would not show there.\n"
    )
    store()
    assert aptl("audit", "--verify").stdout == "The record is intact: 13 lines in 2 chains.\n"


def test_the_hash_is_what_the_docs_say(paths):
    previous = ""
    for line in (line for path in paths for line in lines_of(path)):
        expected = sha256(previous.encode() + line.rpartition(b',"hash"')[0]).hexdigest()
        previous = json.loads(line)["hash"]
        assert previous == expected


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda a, b, c, d: [a, b.replace(b"echo", b"true"), c, d], "line 2: it was changed"),
        (lambda a, b, c, d: [a.replace(b"echo", b"true"), b, c, d], "line 1: it was changed"),
        (lambda a, b, c, d: [a, c, d], "line 2: line 6 of its chain should come before it"),
        (lambda a, b, c, d: [b, c, d], "line 1: line 5 of its chain should come before it"),
        (lambda a, b, c, d: [a, c, b, d], "line 2: it was moved"),
        (lambda a, b, c, d: [a, b, b, c, d], "line 3: line 6 of its chain is in the record twice"),
        (lambda a, b, c, d: [a, stripped(b), c, d], "line 2: it is not chained"),
        (lambda a, b, c, d: [a, b, call_line("id"), c, d], "line 3: it is not chained"),
        (lambda a, b, c, d: [a, b[:50] + b"\n", c, d], "line 2: it is not chained"),
    ],
)
def test_a_change_is_named_by_file_and_line(paths, change, said):
    rewrite(paths[1], lambda lines: change(*lines))

    assert f"{paths[1].name}, {said}" in problems()


def test_no_byte_can_change_unseen(paths):
    original = paths[2].read_bytes()
    last_line = range(len(original) - len(lines_of(paths[2])[-1]), len(original))
    for position in last_line[:-1]:
        paths[2].write_bytes(original[:position] + bytes([original[position] ^ 1]) + original[position + 1 :])
        assert verify_record(record_folder()).problem_count, position


@pytest.mark.parametrize(("removed", "missing"), [(0, "lines 1 to 4"), (1, "lines 5 to 8")])
def test_a_removed_file_shows(paths, removed, missing):
    paths[removed].unlink()

    assert f"{paths[removed + 1].name}, line 1: {missing} of its chain should come before it" in problems()


def test_lines_and_files_that_changed_places_show(paths):
    first, second = (path.read_bytes() for path in paths[:2])
    paths[0].write_bytes(second)
    paths[1].write_bytes(first)
    assert f"{paths[0].name}, line 1: it was moved" in problems()

    paths[0].write_bytes(first)
    paths[1].write_bytes(second)
    moved = lines_of(paths[0])[1]
    rewrite(paths[0], lambda lines: [line for line in lines if line != moved])
    rewrite(paths[2], lambda lines: [*lines, moved])
    assert "it was moved" in problems()


def test_a_last_line_or_whole_files_stripped_to_format_1_show_without_heads(paths):
    rewrite(paths[2], lambda lines: [*lines[:-1], stripped(lines[-1])])
    assert f"{paths[2].name}, line 4: it is not chained" in problems()

    for path in paths:
        rewrite(path, lambda lines: map(stripped, lines))
    assert problems().count("it is not chained") == 12


def test_a_file_of_format_1_cannot_replace_a_chained_call(paths):
    (record_folder() / "old.jsonl").write_bytes(stripped(lines_of(paths[0])[0]))

    assert problems() == "old.jsonl, line 1: it is not chained, but other lines of its call are."


def rechain(paths):
    chain = Chain(json.loads(lines_of(paths[0])[0])["chain"])
    for path in paths:
        line_count = len(lines_of(path))
        with path.open("wb") as file:
            for _ in range(line_count):
                chain.write(call_line("true"), file.write)


def strip_and_rename(paths):
    for number, path in enumerate(paths):
        rewrite(path, lambda lines: map(stripped, lines))
        path.rename(path.with_name(f"old-{number}.jsonl"))


def add_chain(paths):
    writer = RecordFiles()
    writer.append(call_line("id"))
    writer.close()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda paths: rewrite(paths[2], lambda lines: lines[:2]), "line 2: its chain was cut after it"),
        (lambda paths: paths[2].unlink(), "has lost lines 9 to 12"),
        (rechain, "line 4: its hash is not the stored head"),
        (strip_and_rename, "is missing, with its lines 1 to 12"),
        (add_chain, "it was not in the record when the heads were stored"),
    ],
)
@pytest.mark.parametrize("kept_in", ["folder", "exercise file"])
def test_what_only_stored_heads_can_show(paths, change, said, kept_in):
    file = saved({"name": "week-3", "start": AN_HOUR_AGO.isoformat(), "red": {"callers": ["red-*"]}})
    aptl("exercise", "stop", file)
    aptl("audit", "--verify", "--exercise", file)
    if kept_in == "exercise file":
        shutil.rmtree(record_folder() / "heads")

    change(paths)

    if kept_in == "exercise file":
        aptl("audit", "--verify")
    assert said in problems(*["--exercise", file] * (kept_in == "exercise file"))


def test_copies_renamed_files_windows_line_ends_and_format_1_are_no_problem(paths):
    store()
    shutil.copytree(RELEASED_RECORD, record_folder() / "last-term")
    shutil.copy(paths[0], record_folder() / "copy.jsonl")
    rewrite(paths[1], lambda lines: (line.replace(b"\n", b"\r\n") for line in lines))
    paths[2].rename(record_folder() / "a.jsonl")
    for path in (record_folder() / "last-term").iterdir():  # it was written on a day that may be today
        rewrite(path, lambda lines: (line.replace(b'"time":"2026', b'"time":"2025') for line in lines))

    assert "Format 1 has no chain, so 12 lines could not be checked" in aptl("audit", "--verify").stdout


def test_nothing_to_verify_and_flags_that_do_not_fit_are_errors():
    assert "nothing was verified" in aptl("audit", "--verify", code=1).stderr
    assert "Leave out --caller" in aptl("audit", "--verify", "--caller", "a", code=2).stderr
    file = saved({"name": "week-3", "red": {"callers": ["red-*"]}})
    assert "has no record_heads" in aptl("audit", "--verify", "--exercise", file, code=1).stderr


@given(st.lists(st.text("ab", max_size=9)), st.text("ab", max_size=9))
def test_a_file_reads_from_its_end_without_its_unfinished_line(lines, unfinished):
    path = saved("".join(f"{line}\n" for line in lines).encode() + unfinished.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_BLOCK_BYTES", 4)

        assert [line.decode() for line in reading.lines_from_end(path)] == [*filter(None, reversed(lines))]


@pytest.mark.parametrize("filler", [b"", b"\0" * 50])
def test_a_record_that_a_crash_cut_at_any_byte_verifies_and_says_so(filler):
    imitation = {"a": 1, "chain": "0" * 16, "seq": 1, "hash": "0" * 64}
    writer = RecordFiles()
    for _ in range(2):
        call = RecordedCall(caller="red-1", trace_id="t", arguments=imitation, began_ns=10**18, duration=1)
        writer.append(call.line())
    writer.close()
    (path,) = reading.record_files(record_folder())
    whole = path.read_bytes()
    ends = [whole.index(b"\n"), len(whole) - 1]

    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size] + filler)
        heads = read_heads(record_folder(), None, datetime.now(UTC))
        result = verify_record(record_folder(), heads)

        is_between_lines = not filler and (size in ends or size - 1 in ends)
        assert (result.problems, result.unfinished_count) == ([], 0 if is_between_lines else 1), size
        assert result.chained_lines == sum(size >= end + bool(filler) for end in ends), size


def test_an_unfinished_line_is_named_and_is_a_problem_only_if_a_head_covers_it(paths):
    whole = paths[2].read_bytes()
    paths[2].write_bytes(whole[:-100])
    said = aptl("audit", "--verify").stdout
    assert said.startswith(f"{paths[2].name}, line 4: it is unfinished and was left out. Its process died")
    assert "The record is intact: 11 lines" in said

    paths[2].write_bytes(whole)
    store()
    paths[2].write_bytes(whole[:-100])
    assert "has lost line 12" in problems()


def test_an_added_line_is_a_problem_without_its_line_break_too(paths):
    rewrite(paths[2], lambda lines: [*lines, call_line("id").rstrip()])

    assert "line 5: it is not chained" in problems()


def test_a_record_with_only_part_of_its_first_line_says_that_nothing_was_checked():
    saved(b'{"vers', record_folder() / "calls.jsonl")

    assert aptl("audit", "--verify").stdout.endswith("no whole line, so there was nothing to check.\n")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"x" * (2**22 + 2**17), "longer than the limit of 4,194,304 bytes"),
        (b"\n" * (2**22 + 2**17), "the limit of"),
        (b"{}\n" * 10_001, "more than 10,000 of its lines are not lines of a record"),
    ],
    ids=["no line break", "blank lines", "another kind of file"],
)
def test_a_file_past_a_limit_is_refused_by_name(content, said):
    saved(content, record_folder() / "other.jsonl")

    for flags in ([], ["--verify"]):
        assert re.search(f"other.jsonl: .*{said}", aptl("audit", *flags, code=1).stderr)
    with pytest.raises(ConfigError, match=f"other.jsonl: .*{said}"):
        latest_calls(record_folder(), Search(filter=reading.Filter(), limit=1))


def test_a_line_that_is_nested_too_deeply_is_skipped(caplog):
    line = call_line("DEEP").replace(b'"DEEP"', b"[" * 600 + b"]" * 600)
    saved(line + call_line("id"), record_folder() / "calls.jsonl")

    assert aptl_json("audit", "--grep", ".")["arguments"] == {"command": "id"}
    assert "skipped 1 torn or damaged line" in caplog.text
