"""`path_param_patterns` limits the values that go into a query's URL."""

import pytest

from aptl_mcp_common import ConfigError, load_config
from support.agent import config_with
from support.https import api_agent

FILE = r"[A-Za-z0-9][A-Za-z0-9_.-]*\.xml"


def upload(pattern, **more):
    query = {"url": "/files/{name}", "method": "PUT", "path_param_patterns": {"name": pattern}}
    return {"upload": query | more}


@pytest.mark.parametrize("pattern", [FILE, rf"(?!\.){FILE}", r"a\.xml|a_1\.xml"])
async def test_only_a_value_that_matches_whole_is_sent(pattern):
    async with api_agent(queries=upload(pattern)) as (agent, service):
        for name in ["a.xml.bak", "x/a_1.xml", "a.xml\n", "\na.xml", "a%2Exml", 7, True]:
            reply = await agent.fails("upload", params={"name": name})
            assert f"name: the whole value must match {pattern}" in reply["error"]
        for name in ["", None, ["a.xml"]]:
            assert "params.name" in (await agent.fails("upload", params={"name": name}))["error"]
        assert not service.requests

        await agent.ok("upload", params={"name": "a_1.xml", "overwrite": True}, body="<group/>")

    assert (service.last.target, service.last.body) == ("/files/a_1.xml?overwrite=true", b"<group/>")
    assert service.last.headers["content-type"] == "application/octet-stream"


async def test_a_typed_argument_is_matched_as_it_would_be_sent():
    queries = upload("0[0-9]{2}", arguments={"n": {"type": "integer"}}, params={"name": "{n|pad3}"})
    async with api_agent(queries=queries) as (agent, service):
        await agent.ok("upload", n=7)
        await agent.fails("upload", n=700)

    assert [one.path for one in service.requests] == ["/files/007"]


@pytest.mark.parametrize(("pattern", "error"), [("(a+)+", "must match"), ("(?=a)(a+)+", "took too long")])
async def test_a_pattern_that_could_take_for_ever_does_not(pattern, error, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.validation.arguments.MAX_BACKTRACKING_SECONDS", 0.3)
    async with api_agent(queries=upload(pattern)) as (agent, service):
        reply = await agent.fails("upload", params={"name": "a" * 80 + "!"})

    assert error in reply["error"]
    assert not service.requests


@pytest.mark.parametrize(
    ("patterns", "error"),
    [({"nmae": "a"}, "has no {nmae}. Did you mean"), ({"name": "a)|(b"}, "regular expression")],
)
def test_a_pattern_that_cannot_apply_is_a_config_error(patterns, error):
    queries = upload("", path_param_patterns=patterns)
    with pytest.raises(ConfigError, match=error):
        load_config(config_with(api={"baseUrl": "https://localhost:1"}, queries=queries))
