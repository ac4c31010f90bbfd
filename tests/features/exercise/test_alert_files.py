"""Files of alerts as they are really saved: what is read of them, and where in time they are damaged."""

import gzip
import json
import pickle
import random
from math import inf
from pathlib import Path

import pytest

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.features.exercise.sensors.damage import MAX_DAMAGE
from aptl_mcp_common.features.exercise.sensors.sources import Reading, file_source
from support.command import saved
from support.debriefing import RED, START, WEB1, at

ZERO = START.timestamp()


def record(time):
    keys = {"timestamp": at(time), "event_type": "alert", "src_ip": RED, "dest_ip": WEB1}
    return keys | {"alert": {"signature_id": 1, "signature": 'é {"a":1}'}, "http": {"url": f"/{time}"}}


def line(time):
    return json.dumps(record(time), ensure_ascii=False) + "\n"


def response(times, total, *, is_sorted=False, **keys):
    hits = [{"_index": "i", "_id": str(one), "_source": record(one)} for one in times]
    hits = [hit | {"sort": [int((ZERO + int(hit["_id"])) * 1000)]} if is_sorted else hit for hit in hits]
    head = {"took": 1, "timed_out": False, "_shards": {"total": 1, "successful": 1, "failed": 0}}
    return head | {"hits": {"total": {"value": total, "relation": "eq"}, "hits": hits}} | keys


def read(content, since=-inf, until=inf, **hooks):
    events = []
    source = file_source(saved(content.encode() if isinstance(content, str) else content, "eve.json"))
    reading = Reading(source, events.append, **hooks)
    reading.run(ZERO + since, ZERO + until)
    return events, reading


def times(events):
    return [one.time - ZERO for one in events]


def spans(reading):
    return [(one.since - ZERO, one.until - ZERO) for one in reading.damage]


MANY = range(700)  # several of the blocks in which a file is read
LINES = "".join(map(line, MANY))
RECORDS = list(map(record, MANY))
SAVINGS = {
    "lines": lambda: LINES,
    "no last break": lambda: LINES.rstrip(),
    "Windows": lambda: "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "UTF-16": lambda: LINES.encode("utf-16"),
    "gzip": lambda: gzip.compress(LINES.encode()),
    "rotated in place": lambda: "\0" * 5_000_000 + LINES,
    "syslog": lambda: "".join(f'<6>1 {at(0)} h suricata 8 - [a b="c"] {line(one)}' for one in MANY),
    "joined": lambda: LINES.replace("\n", ""),
    "joined in pairs": lambda: "".join(line(one).strip() + line(one + 1) for one in MANY[::2]),
    "array": lambda: json.dumps(RECORDS),
    "array of lines": lambda: "[\n" + LINES.replace("\n", ",\n").rstrip(",\n") + "\n]",
    "pretty array": lambda: json.dumps(RECORDS, indent=2).encode("utf-16"),
    "pretty objects": lambda: "\ufeff" + "\n".join(json.dumps(one, indent=2) for one in RECORDS),
    "response": lambda: json.dumps(response(MANY, 700, aggregations={"a": [{"b": 1}]})),
    "pretty response": lambda: json.dumps(response(MANY, 700), indent=2, sort_keys=True).replace(
        "\n", "\r\n"
    ),
    "pages": lambda: "\n".join(json.dumps(response(one, 700)) for one in (MANY[:400], MANY[400:], [])),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_each_way_of_saving_gives_the_same_events(saving):
    events, reading = read(SAVINGS[saving]())

    assert [(one.time - ZERO, one.rule_name) for one in events] == [(one, 'é {"a":1}') for one in MANY]
    assert len({one.id for one in events}) == reading.events == 700
    assert (reading.is_complete, reading.warnings) == (True, [])


@pytest.mark.parametrize("content", ["", "\n", "[]", json.dumps(response([], 0))])
def test_an_empty_file_is_complete(content):
    assert read(content)[1].is_complete


def test_an_event_is_named_by_the_line_on_which_it_starts():
    assert [one.id for one in read("\n" + line(1).strip() + line(2) + line(3))[0]] == [
        "eve.json:2",
        "eve.json:2.2",
        "eve.json:3",
    ]
    assert [one.id for one in read(json.dumps(RECORDS[:2], indent=1))[0]] == ["eve.json:2", "eve.json:15"]


def test_a_record_after_a_line_that_is_cut_anywhere_is_read():
    whole = line(20).strip()
    for length in range(1, len(whole)):
        events, reading = read(line(10) + whole[:length] + line(30) + line(40))

        assert times(events) == [10, 30, 40], whole[:length]
        assert spans(reading) == [(20, 20) if f'{at(20)}"' in whole[:length] else (10, 30)]
        assert reading.warnings == ["Line 2 is cut short, or is no JSON object."]


@pytest.mark.parametrize(
    ("content", "damage"),
    [
        (line(5)[60:] + line(10), [(-inf, 10)]),
        (line(10) + line(20)[:60], [(20, inf)]),
        (line(10) + "{", [(10, inf)]),
        (line(10) + "\0\0\0" + line(30), [(10, 30)]),
        (line(30) + "Suricata has started\n" + line(10), [(10, 30)]),
        (line(10) + '{"kind": "other"}\n' + line(30), [(10, 30)]),
        (line(10) + json.dumps({"@timestamp": at(50)}) + "\n" + line(30), [(50, 50)]),
        (line(10) + "[" * 5000 + '{"a":' * 5000 + "\n" + line(30), [(10, 30)]),
        (
            line(10) + "x\n" + json.dumps(record(30) | {"event_type": "flow", "flow": {"start": at(1)}}),
            [(1, 30)],
        ),
        (json.dumps([record(10), record(20), record(30)], indent=2).replace('/20"', "/20"), [(20, 20)]),
        (json.dumps([record(10), record(20), record(30)]).replace('/20"', "/20"), [(20, 20)]),
        (json.dumps([record(10), record(20)])[:-30], [(20, inf)]),
        (json.dumps([record(10), record(20)])[:-1], [(20, inf)]),
        (json.dumps(response([10, 20], 4)), [(-inf, inf)]),
        (json.dumps(response([10, 20], 4)) * 2, [(-inf, inf)]),
        (json.dumps(response([20, 10], 4, is_sorted=True)), [(-inf, 10), (20, inf)]),
        (json.dumps(response([10, 20], 2)).replace('"eq"', '"gte"'), [(-inf, inf)]),
    ],
    ids=range(17),
)
def test_damage_is_placed_in_time(content, damage):
    events, reading = read(content)

    assert 10 in times(events)
    assert (spans(reading), reading.failures, len(reading.warnings)) == (damage, [], 1)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(response([10], 1, timed_out=True)),
        json.dumps(response([10], 1, _shards={"total": 2, "successful": 1, "failed": 1})),
        json.dumps(response([10, 20], 2))[:-40],
        json.dumps(response([10], 1)) + json.dumps({"error": {"reason": "x"}, "status": 500}),
        json.dumps({"rawResponse": response([10], 1), "isPartial": True}),
    ],
    ids=range(5),
)
def test_a_search_that_failed_in_part_is_incomplete(content):
    events, reading = read(content)

    assert (times(events), reading.is_complete) == ([10], False)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_search_as_kibana_saves_it(indent):
    whole = {"id": "x", "rawResponse": response([10, 20], 2), "isPartial": False}
    page = {"id": 0, "result": {"rawResponse": response([10, 20], 3)}}

    for content, is_complete in ((whole, True), (page, False)):
        events, reading = read(json.dumps(content, indent=indent))
        assert (times(events), reading.is_complete) == ([10, 20], is_complete)


def test_damage_outside_the_period_is_none():
    assert read(line(10) + "x\n" + line(20) + line(30), since=21)[1].is_complete


def test_much_damage_is_covered_by_few_spans_and_one_warning():
    cut = random.Random(1).sample(range(100_000), 1000)

    _, reading = read("".join(line(one)[:60] + "\n" + line(one) for one in cut))

    assert len(found := spans(reading)) <= MAX_DAMAGE
    assert all(any(since <= one <= until for since, until in found) for one in cut)
    assert sum(until - since for since, until in found) < 90_000
    assert reading.warnings[0].endswith("no JSON object. It cannot be read in 997 more places.")


def test_a_file_with_no_record_that_can_be_read_is_an_error():
    with pytest.raises(ConfigError, match="Line 1 is in no format that a map describes"):
        read('{"kind": "other"}\nx\n')


def test_what_an_attacker_logs_is_read_as_bounded_text():
    hostile = [b"\\ud800", b"\xff", b"\x01", b"x" * 100_000]

    events, reading = read(b"".join(line(1).encode().replace(b'"/1', b'"/' + one) for one in hostile))

    assert [one.url for one in events] == ["/?", "/\ufffd", "/\x01", "/" + "x" * 3999]
    assert reading.is_complete


def test_the_documents_that_are_kept_give_the_same_events_again():
    kept = []
    events, reading = read(
        f"host: {line(1)}{line(2)}{line(99)}", until=5, keep=lambda *given: kept.append(given)
    )

    for document, fallback_id, sensor in list(kept):
        reading.add(document, fallback_id=fallback_id, sensor=sensor)

    assert times(events) == [1, 2, 1, 2]
    assert events[:2] == events[2:]


def test_the_parts_of_a_file_give_what_the_whole_gives():
    chance = random.Random(1)
    content = "".join(chance.choice([line(one)] * 8 + ["x\n", "\n", line(one)[:70]]) for one in MANY)
    events, whole = read(content)
    parts = pickle.loads(pickle.dumps(whole.source.parts(5000)))

    found = []
    merged = Reading(whole.source, found.append)
    for part in parts:
        reading = Reading(part, found.append)
        reading.run(-inf, inf)
        merged.merge(pickle.loads(pickle.dumps(reading.outcome)))

    assert len(parts) > 10
    assert (found, merged.outcome) == (events, whole.outcome)


@pytest.mark.parametrize("saving", ["gzip", "UTF-16", "array of lines", "pages"])
def test_only_plain_lines_are_cut_into_parts(saving):
    source = read(SAVINGS[saving]())[1].source

    assert source.parts(1000) == [source]
    assert len(file_source(Path("missing.json")).parts(1000)) == 1
