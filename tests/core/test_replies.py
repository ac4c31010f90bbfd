import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.payloads.replies import (
    fair_shares,
    fit_items,
    longest_end,
    longest_start,
    render,
    reply_json,
    report_dropped,
    room_left,
    to_json,
)

GAP = re.compile(r"\n\[… (\d+) characters omitted …\]\n")

letters = st.sampled_from('a"\\\n\x00é😀\ud800 ')
texts = st.builds(
    lambda unit, times: "".join(unit) * times, st.lists(letters, max_size=4), st.integers(0, 700)
)
scalars = st.none() | st.booleans() | st.integers() | st.just(10**1500) | st.floats(-1e9, 1e9) | texts
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.builds(lambda item, times: [item] * times, scalars, st.integers(0, 200)),
        st.dictionaries(texts, inner, max_size=8),
        st.builds(lambda item, times: {f"k{n}": item for n in range(times)}, scalars, st.integers(0, 90)),
    ),
    max_leaves=12,
)


def cuts_between(whole, cut):
    """What is really missing, in the form in which a reply reports it."""
    if cut == whole:
        return
    if isinstance(whole, str):
        start, omitted, end = GAP.split(cut)
        assert whole.startswith(start)
        assert whole.endswith(end)
        assert int(omitted) == len(whole) - len(start) - len(end) > 0
        yield {"characters_omitted": int(omitted)}
        return
    unit, places = ("items", range(len(cut))) if isinstance(whole, list) else ("keys", cut)
    if len(cut) < len(whole):
        yield {f"{unit}_kept": len(cut), f"{unit}_omitted": len(whole) - len(cut)}
    for place in places:
        yield from cuts_between(whole[place], cut[place])


@given(st.dictionaries(texts, values, max_size=6), texts, st.integers(1000, 4000))
def test_any_reply_is_valid_bounded_and_truthful(details, error, limit):
    whole = {"success": False, **details, "error": error}

    text = render(whole, limit)

    reply = json.loads(text.encode())
    assert len(text) <= limit
    assert reply["success"] is False
    assert "error" in reply
    reported = reply.pop("truncated", [])
    assert bool(reported) == (len(reply_json(whole)) > limit)
    real = list(cuts_between(whole, reply))
    further = reported.pop()["further_cuts"] if reported and "further_cuts" in reported[-1] else 0
    assert len(reported) + further == len(real)
    for cut in reported:
        del cut["path"]
        real.remove(cut)


def test_a_reply_is_compact_and_not_escaped():
    assert render({"success": True, "who": ["Zoë", "日本"]}, 1000) == '{"success":true,"who":["Zoë","日本"]}'


def test_a_list_loses_whole_items_and_the_room_is_used():
    hits = [{"id": number, "text": "x" * 50} for number in range(1000)]

    text = render({"success": True, "data": {"hits": hits, "total": 1000}}, 30_000)

    reply = json.loads(text)
    kept = len(reply["data"]["hits"])
    assert reply["data"] == {"hits": hits[:kept], "total": 1000}
    assert reply["truncated"] == [{"path": "data.hits", "items_kept": kept, "items_omitted": 1000 - kept}]
    assert len(text) > 29_500


def test_a_short_text_survives_beside_a_long_one():
    reply = json.loads(render({"success": True, "out": f"first{'x' * 9000}last", "err": "oops"}, 1000))

    assert (reply["out"][:5], reply["out"][-4:], reply["err"]) == ("first", "last", "oops")


def test_cuts_that_a_tool_made_itself_stay_in_the_reply():
    reply = json.loads(render({"success": True, "truncated": True, "out": "x" * 9000}, 1000))

    assert reply["truncated"] is True
    assert [cut["path"] for cut in reply["_truncated"]] == ["out"]


def test_a_deeply_nested_reply_fills_the_limit():
    nested = "x" * 9000
    for _ in range(40):
        nested = {"é": [1, None, {}], "inner": [nested]}

    text = render({"success": True, "data": nested}, 5000)

    assert 4990 < len(text) <= 5000
    assert text.count('"é":[1,null,{}]') == 40


@given(texts, st.integers(1000, 4000))
def test_a_text_that_takes_all_the_room_left_is_not_cut(name, limit):
    reply = {"name": name[:100], "content": ""}
    reply["content"] = "x" * room_left(reply, limit)

    assert len(render({"success": True, **reply}, limit)) == limit
    assert json.loads(render({"success": True, **reply}, limit))["content"] == reply["content"]


@given(st.lists(st.text(letters, max_size=80), max_size=60), st.integers(1000, 2000))
def test_a_page_fits_with_its_envelope_and_wastes_little_room(items, limit):
    def envelope(count):
        return {"cursor": "c" * 100, **report_dropped("data", count, len(items))}

    page = fit_items("data", items, envelope, limit)

    count = len(page["data"])
    assert page == {**envelope(count), "data": items[:count]}
    assert room_left(page, limit) >= 0
    # The envelope of a longer page may have had a digit more.
    assert count == len(items) or room_left(page | {"data": items[: count + 1]}, limit) < 2


def test_a_page_keeps_its_first_item_however_long_it_is():
    page = fit_items("data", ["x" * 5000, "y"], lambda count: {"next": count}, 1000)

    assert page == {"next": 1, "data": ["x" * 5000]}


@given(texts, st.integers(0, 300))
def test_the_longest_start_and_end_fit_and_no_longer_one_does(text, room):
    start, end = longest_start(text, room), longest_end(text, room)

    assert text.startswith(start)
    assert text.endswith(end)
    for part, longer in (start, text[: len(start) + 1]), (end, text[-len(end) - 1 :]):
        assert len(to_json(part)) - 2 <= room
        assert part == text or len(to_json(longer)) - 2 > room


@pytest.mark.parametrize(("sizes", "shares"), [([500, 10, 900], [45, 10, 45]), ([5, 6], [5, 6]), ([], [])])
def test_fair_shares(sizes, shares):
    assert fair_shares(sizes, 100) == shares
