import html
import json
import logging
import sys
from urllib.parse import quote, quote_plus

import pytest

from aptl_mcp_common import AptlError
from aptl_mcp_common.redaction.secrets import ALL_SECRETS, RedactingFormatter, Secrets

SECRET = 'pä ss/"w\\rd+'


def knowing(*values, parent=None):
    secrets = Secrets(parent)
    for value in values:
        secrets.add(value)
    return secrets


@pytest.mark.parametrize(
    "spelling",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        json.dumps(SECRET)[1:-1].replace("/", r"\/"),
        repr(SECRET)[1:-1],
        quote(SECRET, safe=""),
        quote(SECRET),
        quote_plus(SECRET),
        html.escape(SECRET),
    ],
)
def test_each_spelling_is_hidden(spelling):
    assert knowing(SECRET).found_in(f"<{spelling}>")
    assert knowing(SECRET).hide(f"<{spelling}>") == "<[hidden]>"


def test_a_secret_inside_another_leaves_no_remainder():
    assert knowing("abc", "abcdef").hide("abcdef abc") == "[hidden] [hidden]"


def test_text_can_pass_twice():
    secrets = knowing("hid")

    assert secrets.hide(secrets.hide("a hid b")) == "a [hidden] b"


def test_a_blank_secret_hides_nothing():
    assert knowing("", " ").hide("a b") == "a b"


def test_a_secret_that_is_not_utf8_is_hidden():
    assert knowing("caf\udce9").hide("caf\udce9 caf%E9") == "[hidden] [hidden]"


def test_keys_and_nested_texts_are_hidden():
    assert knowing("key1").hide_within({"key1": [{"a": "key1"}, 1]}) == {"[hidden]": [{"a": "[hidden]"}, 1]}


def test_a_parent_learns_a_secret_and_a_sibling_does_not():
    knowing("key1", parent=ALL_SECRETS)

    assert str(AptlError("bad key1")) == "bad [hidden]"
    assert Secrets(ALL_SECRETS).hide("key1") == "key1"


def test_a_log_hides_secrets_in_its_traceback():
    ALL_SECRETS.add("key1")
    try:
        raise ValueError("key1")
    except ValueError:
        record = logging.makeLogRecord({"msg": "sent %s", "args": ("key1",), "exc_info": sys.exc_info()})

    text = RedactingFormatter().format(record)

    assert text.startswith("sent [hidden]")
    assert text.endswith("ValueError: [hidden]")
