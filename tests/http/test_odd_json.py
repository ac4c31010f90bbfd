"""The quick ways to read, shape and write JSON, beside the standard library and plain JMESPath."""

import json
import math
from dataclasses import make_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import jmespath
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import create_model

from aptl_mcp_common.config.expressions import Evaluator
from aptl_mcp_common.config.shape_names import ShapeEvaluator
from aptl_mcp_common.http.responses import MAX_JSON_NESTING, Response
from aptl_mcp_common.payloads.replies import reply_json
from support.https import Answer, api_agent

EDGES = [str(sign * (2**bits + step)) for bits in (53, 63, 64, 65) for step in (-1, 0, 1) for sign in (1, -1)]
LEAVES = [
    *EDGES,
    *["-0", "-0.0", "1E2", "1e-7", "0.000015", "1e16", "5e-324", "1e-999", "0.1234567890123456789012"],
    *["1e999", "-1e999", "9" * 400, "9" * 400 + ".0", "NaN", "Infinity", "-Infinity", "null", "true"],
    *[r'"\ud800"', r'"\udc00\ud800"', r'"\ud83d\ude00"', r'"\u0000\"\\"', '"1e-07"', '"\u2028é\x7f"'],
]
BROKEN = ["9" * 5000, "01", "1.", "+1", "nan", '"\t"', r'"\x"', "[1,]", "1 2", "\x0c1", "\ufeff1", '"']
KEYS = st.sampled_from(['"a"', r'"\u0061"', '"b"', '"None"', r'"\ud800"', '""'])


def documents(leaves):
    def containers(inner):
        pairs = st.lists(st.builds("{}:{}".format, KEYS, inner), max_size=4)
        lists = st.lists(inner, max_size=4).map(lambda items: f"[{', '.join(items)}]")
        return lists | pairs.map(lambda items: "{" + ",".join(items) + "}")

    numbers = st.from_regex(r"-?[1-9][0-9]{0,21}(\.[0-9]{1,20})?(e-?[0-9]{1,3})?", fullmatch=True)
    return st.recursive(st.sampled_from(leaves) | numbers, containers, max_leaves=6)


def parsed(text):
    """What the standard library makes of it, with a number that a float cannot hold left as text."""
    try:
        return json.loads(
            text, parse_constant=str, parse_float=lambda one: one if math.isinf(float(one)) else float(one)
        )
    except ValueError:
        return text


# `repr` tells 1 from 1.0 and 0.0 from -0.0, and shows the order of keys.
@pytest.mark.parametrize("form", ["{}", '{{"a":1,"b":2,"a":[{}]}}'])
def test_each_odd_value_is_read_as_the_standard_library_reads_it(form):
    for text in map(form.format, LEAVES + BROKEN):
        assert repr(Response(200, {}, text).data) == repr(parsed(text))


@given(documents(LEAVES + BROKEN))
def test_any_mix_of_them_is_read_so_too(text):
    assert repr(Response(200, {}, text).data) == repr(parsed(text))


@pytest.mark.parametrize("core", ["[]", "{}", "[1]", '{"a":"[["}'])
@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a":', "}"), ("[NaN,", "]")])
def test_a_response_that_is_nested_too_deeply_is_text(start, core, end):
    def nested(levels):
        return start * (levels - 1) + core + end * (levels - 1)

    assert Response(200, {}, nested(MAX_JSON_NESTING)).data == parsed(nested(MAX_JSON_NESTING))
    for levels in MAX_JSON_NESTING + 1, 100_000:
        assert Response(200, {}, nested(levels)).data == nested(levels)


@given(documents(LEAVES))
@example(r'[1e-7, 0.000015, "1e-07", "\"1e-07"]')
def test_a_value_is_written_the_same_whatever_is_beside_it(text):
    value = parsed(text)

    written = reply_json(value)

    assert repr(json.loads(written.encode())) == repr(value)
    assert reply_json([value, "\ud800"]) == rf'[{written},"\ud800"]'


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ([math.nan, math.inf, -math.inf], '["NaN","Infinity","-Infinity"]'),
        ({None: 1, True: 2, 3: 4, "None": 5}, '{"null":1,"true":2,"3":4,"None":5}'),
        ((datetime(2025, 1, 31, tzinfo=UTC), Decimal("1.10"), b"a"), '["2025-01-31T00:00:00Z","1.10","a"]'),
        ([b"\xff", math.nan], '["[a value of type bytes, which JSON cannot hold]","NaN"]'),
    ],
)
def test_a_python_tools_value_that_json_lacks_is_written_as_text(value, written):
    assert reply_json(value) == written


@pytest.mark.parametrize("beside", [{"None": 1}, {None: 1}, math.nan])
def test_a_generator_in_a_reply_keeps_its_items(beside):
    assert json.loads(reply_json([(n for n in (1, 2)), beside]))[0] == [1, 2]


def test_a_generator_that_cannot_be_written_does_not_pass_for_an_empty_list():
    in_a_field = make_dataclass("Page", ["rows"])(iter([1]))
    used_up = [iter([1]), "\ud800"], [iter([1]), object()], [in_a_field, "\ud800"]
    for value in (1 / n for n in (1, 0)), iter([b"\xff"]), *used_up:
        with pytest.raises(TypeError, match="Return a list"):
            reply_json({"rows": value})


@pytest.mark.parametrize(
    "holding",
    [
        make_dataclass("Page", ["rows"], slots=True),
        lambda rows: make_dataclass("Page", ["parts"])({"first": [rows]}),
        lambda rows: create_model("Page", parts=(list, ...))(parts=[rows]),
        lambda rows: create_model("Page", __config__={"extra": "allow"})(rows=rows),
        lambda rows: frozenset([rows]),
    ],
    ids=["slots", "deep in a dataclass", "deep in a model", "a model's extra key", "a set"],
)
def test_a_used_up_generator_is_found_at_any_depth(holding):
    with pytest.raises(TypeError, match="Return a list"):
        reply_json([holding(iter([1])), "\ud800"])


def test_a_value_that_cannot_be_written_gets_its_stand_in_whatever_it_holds():
    circle = make_dataclass("Node", ["parent"])(None)
    circle.parent = circle
    assert json.loads(reply_json([circle, SimpleNamespace(lines=iter([1]))])) == [
        f"[a value of type {name}, which JSON cannot hold]" for name in ("Node", "SimpleNamespace")
    ]


falsy = st.sampled_from([None, False, True, 0, 0.0, 1, "", "x", [], [0], [{"a": 1}], {}])
fields = st.sampled_from("abc")
records = st.dictionaries(
    fields, st.recursive(falsy, lambda inner: st.dictionaries(fields, inner), max_leaves=4)
)
paths = st.lists(fields, min_size=1, max_size=3).map(".".join)
expressions = st.recursive(
    paths | st.sampled_from(["a[0].a", "a.type(@)", "`0`", "@.a"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["||", "||", "&&"]), inner),
    max_leaves=4,
)


@given(st.lists(records, max_size=4), expressions, expressions)
def test_a_shape_gives_what_jmespath_gives_without_the_nulls(sources, first, second):
    sources *= 7  # one record is then too few for `rows` to work in columns, and two are enough
    row = f"{{time: {first}, other: {second}}}"
    expected = [
        {name: value for name, value in jmespath.search(row, one).items() if value is not None}
        for one in sources
    ]
    hits = [{"_id": "1", "_source": one} for one in sources]

    for evaluator in Evaluator, ShapeEvaluator:
        assert repr(evaluator(sources, {}, {}).value_of(f"[*].{row}")) == repr(expected)
        rows = evaluator(hits, {}, {}).value_of(f"rows(@, &{row}, &nothing, `null`)")
        assert repr(rows) == repr([{"_id": "1", **one} for one in expected])


@pytest.mark.parametrize("rows", [1, 6000], ids=["on the loop", "in a worker"])
async def test_odd_values_arrive_whole_and_redacted_though_the_reply_is_cut(rows):
    odd = f'[{",".join(LEAVES)},{{"a":1,"a":2}}]'
    body = rf'{{"odd":{odd},"said":"hun\u0074er2-key","rows":[{",".join(["[1e-7,2]"] * rows)}]}}'
    async with api_agent(Answer(body), auth={"type": "bearer", "token": "hunter2-key"}) as (agent, _):
        reply = await agent.ok("api_call", endpoint="/a")

    kept = len(reply["data"]["rows"])
    assert repr(reply["data"]) == repr({"odd": parsed(odd), "said": "[hidden]", "rows": [[1e-7, 2]] * kept})
    cut = {"path": "data.rows", "items_kept": kept, "items_omitted": rows - kept}
    assert reply.get("truncated") == ([cut] if rows > 1 else None)
