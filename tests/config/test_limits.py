import pytest

from aptl_mcp_common import ConfigError, load_config
from support.agent import config_with
from support.command import saved

API = {"baseUrl": "https://siem.invalid"}


def with_body(body, heirs=0):
    queries = {f"q{number}": {"url": "/", "extends": "base"} for number in range(heirs)}
    return config_with(api=API, queries={"base": {"url": "/", "body": body}, **queries})


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: with_body([0] * 100_000), "more than 100,000 values"),
        (lambda: with_body([{}] * 100_001), "json: it has more than 100,000 values"),
        (lambda: with_body([0] * 1000, heirs=100), "more than 100,000 values"),
        (lambda: with_body("x" * 100_000, heirs=50), "4,194,304 characters"),
        (lambda: with_body("${LARGE}" * 50), "its variables add more than"),
        (lambda: with_body("x" * 300_000), "a string of more than"),
        (lambda: with_body({"k" * 3000: 0}), "the keys above a value"),
        (lambda: with_body(None, heirs=2000), "more than 2,000 keys"),
    ],
)
def test_a_config_past_a_limit_is_refused(make, fault, monkeypatch):
    monkeypatch.setenv("LARGE", "x" * 100_000)

    with pytest.raises(ConfigError, match=fault):
        load_config(saved(make()))


def test_a_config_and_its_base_share_the_limits():
    saved(with_body([0] * 60_000), "base.json")
    own = {"extends": "base.json", "queries": {"more": {"url": "/", "body": [0] * 60_000}}}

    assert list(load_config("base.json").queries) == ["base"]
    with pytest.raises(ConfigError, match="more than 100,000 values"):
        load_config(own)
