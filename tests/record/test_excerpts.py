import json

import pytest

from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.excerpts import MAX_SECRET_LENGTH, argument_fields, redacted_ends
from aptl_mcp_common.redaction import arguments, commands
from aptl_mcp_common.redaction.secrets import Secrets
from aptl_mcp_common.tool import CallFacts

LARGE = {
    "text": "key " * 250_000,
    "items": ["key"] * 200_000,
    "keys": {f"k{number}": "v" for number in range(100_000)},
    "many texts": {f"k{number}": "key " * 10_000 for number in range(25)},
    "long key": {"key " * 250_000: 1},
    "JSON text": json.dumps([{"a": "b"}] * 100_000),
    "nested": json.loads("[" * 500 + json.dumps("key " * 250_000) + ",1]" * 500),
}


@pytest.mark.parametrize("name", ["session_id", "a"])
@pytest.mark.parametrize("shape", LARGE)
def test_little_of_a_large_argument_is_searched_and_it_crowds_out_no_other(shape, name, monkeypatch):
    searched = []

    def counting(text, is_secret_here):
        searched.append(len(text))
        return text

    monkeypatch.setattr(commands, "redact", counting)
    raw = RecordedCall(caller="me", trace_id="t", arguments={name: LARGE[shape], "command": "id"}).line()
    line = json.loads(raw)

    assert 0 < sum(searched) < 200_000
    assert len(raw) < 64_000  # quotes within JSON text are escaped
    assert line["arguments"]["command"] == "id"
    assert arguments.TOO_DEEP.encode() in raw if shape == "nested" else line["truncated"]


@pytest.mark.parametrize("padding", [0, 100, 3 * MAX_SECRET_LENGTH])
@pytest.mark.parametrize("secret", ["QQQQ-QQQQ", "Authorization: Bearer QQQQ", "https://me:QQQQ@host"])
def test_no_cut_leaves_part_of_a_secret(secret, padding):
    secrets = Secrets("QQQQ-QQQQ")
    for edge in (50, 50 + MAX_SECRET_LENGTH):
        for distance in range(edge - 30, edge + 1):
            ends = " " * distance
            with secrets.activate():
                shown = redacted_ends(f"a{ends}{secret} {' ' * padding} {secret}{ends}z", 100)

            assert "Q" not in shown
            assert shown[0] + shown[-1] == "az"


def test_a_cut_says_how_much_is_missing():
    shown = argument_fields({"content": "x" * 100_000, "path": "a"})
    (cut,) = shown["truncated"]

    assert shown["arguments"]["content"].count("x") + cut["characters_omitted"] == 100_000
    assert 68_000 <= cut["characters_omitted"] < 68_100


def test_keys_still_mark_secrets_in_long_json_text():
    shown = argument_fields({"body": json.dumps({"pwd": "QQ QQ", "notes": "x" * 100_000})})

    assert json.loads(shown["arguments"]["body"])["pwd"] == "[hidden]"


def test_an_error_that_may_quote_the_unsearched_middle_is_left_out():
    call = RecordedCall(caller="me", trace_id="t", arguments={"body": [*range(50_000), {"pwd": "QQ"}]})
    call.conclude("failed", CallFacts(error="QQ is too short."), 0)

    assert b"QQ" not in call.line()


def test_a_duration_is_rounded_to_the_nearest_microsecond():
    call = RecordedCall(caller="me", trace_id="t")
    call.conclude("ok", CallFacts(), 0.0012349)

    assert json.loads(call.line())["duration_ms"] == 1.235


def test_the_path_of_a_cut_holds_no_part_of_a_secret():
    secret = "Q" * 100
    with Secrets(secret, "QQ-short").activate():
        fields = argument_fields({secret: "x" * 100_000, "QQ-short": "x" * 100_000})

    assert [cut["path"] for cut in fields["truncated"]] == ["arguments", "arguments.[hidden]"]
