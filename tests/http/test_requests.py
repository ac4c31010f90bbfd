"""What goes out, and that it goes nowhere else."""

from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common import ConfigError, ToolError, load_config
from aptl_mcp_common.http import urls
from support.agent import config_with
from support.https import Answer, api_agent, https_service

AUTH = {"type": "bearer", "token": "canary-771"}


@pytest.mark.parametrize(
    "endpoint",
    ["https://{}/", "//{}/", " HTTPS://{}", "\\\\{}/", "/\\{}", "@{}/", ":x@{}/", "\t//{}", "#@{}", "?@{}"],
)
async def test_no_endpoint_reaches_another_origin(endpoint):
    async with https_service() as other, api_agent(auth=AUTH, verify_ssl=False) as (agent, service):
        reply = await agent.call("api_call", endpoint=endpoint.format(other.url.removeprefix("https://")))

    assert other.connections == 0
    assert len(service.requests) == reply["success"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "x"},
        {"Cookie": "a=b"},
        {"Content-Length": "0"},
        {"X-A": "1\r\nHost: x"},
        {"Host: x\r\nA": "1"},
    ],
)
async def test_a_header_cannot_reroute_or_reframe_a_request(headers):
    async with api_agent(auth=AUTH) as (agent, service):
        assert "header" in (await agent.fails("api_call", endpoint="/", headers=headers))["error"]

    assert not service.requests


async def test_a_query_without_its_own_auth_stays_at_the_base_origin():
    async with (
        https_service() as other,
        api_agent(None, {"q": {"url": other.url}}, auth=AUTH, verify_ssl=False) as (agent, _),
    ):
        assert "its own auth" in (await agent.fails("q"))["error"]

    assert other.connections == 0


@pytest.mark.parametrize(
    "url", ["https://{host}/x", "https://me:pw@lab.invalid/", "//lab.invalid", "ftp://x"]
)
def test_a_url_whose_origin_is_not_plain_is_refused_on_loading(url):
    with pytest.raises(ConfigError, match=r"queries\.q\.url"):
        load_config(config_with(api={"baseUrl": "https://lab.invalid"}, queries={"q": {"url": url}}))


@pytest.mark.parametrize("status", [301, 302, 307])
async def test_a_redirect_is_explained_and_not_followed(status):
    async with https_service() as other:
        moved = Answer("<html>", status, {"Location": f"{other.url}/login?t=canary-771"})
        async with api_agent(moved, auth=AUTH, verify_ssl=False) as (agent, service):
            reply = await agent.fails("api_call", endpoint="/")

    assert f"a redirect to {other.url}/login?t=[hidden]" in reply["error"]
    assert service.last.headers["accept"] == "application/json"
    assert other.connections == 0


@pytest.mark.parametrize("tls", [True, False])
async def test_proxy_variables_are_ignored(tls, monkeypatch):
    async with https_service(tls=False) as proxy, https_service(tls=tls) as service:
        for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
            for spelling in name, name.upper():
                monkeypatch.setenv(spelling, "" if name == "no_proxy" else proxy.url)
        async with api_agent(**service.api) as (agent, _):
            await agent.ok("api_call", endpoint="/")

    assert (proxy.connections, len(service.requests)) == (0, 1)


async def test_cookies_are_not_kept():
    async with api_agent(Answer({}, 200, {"Set-Cookie": "session=1"})) as (agent, service):
        for _ in range(2):
            await agent.ok("api_call", endpoint="/")

    assert "cookie" not in service.last.headers


@pytest.mark.parametrize(
    ("value", "segment"),
    [
        ("a/b?c#d", "a%2Fb%3Fc%23d"),
        ("é %2e", "%C3%A9%20%252e"),
        (0, "0"),
        (7.0, "7"),
        ("~1,a*", "~1,a*"),
        ("{id}", "%7Bid%7D"),
    ],
)
async def test_a_path_value_stays_one_segment(value, segment):
    async with api_agent(None, {"q": {"url": "/case/{id}/notes"}}) as (agent, service):
        await agent.ok("q", params={"id": value})

    assert service.last.target == f"/case/{segment}/notes"


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("..", "segment"),
        (".", "segment"),
        ("../x", "segment"),
        ("", "params.id"),
        (None, "params.id"),
        ([1], "one text"),
    ],
)
async def test_a_bad_path_value_is_named_before_anything_is_sent(value, complaint):
    async with api_agent(None, {"q": {"url": "/case/{id}/notes"}}) as (agent, service):
        assert complaint in (await agent.fails("q", params={"id": value}))["error"]

    assert not service.connections


@pytest.mark.parametrize("endpoint", ["/../admin", "/%2e%2E/admin", "..", "/a/..;/b"])
async def test_an_endpoint_cannot_climb_out_of_the_base_path(endpoint):
    async with api_agent() as (agent, service):
        await agent.fails("api_call", endpoint=endpoint)

    assert not service.connections


async def test_an_endpoint_that_is_not_text_is_refused_by_name():
    async with api_agent() as (agent, _):
        assert "The URL cannot be used" in (await agent.fails("api_call", endpoint="/\ud800"))["error"]


@given(st.text(min_size=1), st.text())
def test_any_text_arrives_as_the_same_value_or_is_refused(in_path, in_query):
    try:
        url = urls.below("https://lab", *urls.fill("/a/{v}/b", {"v": in_path, "q": in_query}))
    except ToolError:
        assert "." in in_path
        return
    path, query = url.split("?")
    assert [unquote(part) for part in path.split("/")[3:]] == ["a", in_path, "b"]
    assert parse_qsl(query, keep_blank_values=True) == [("q", in_query)]


async def test_params_are_laid_over_the_configs_and_follow_the_urls_own_query():
    async with api_agent(None, {"q": {"url": "/a?x=1", "params": {"on": True, "n": 1, "gone": 1}}}) as (
        agent,
        service,
    ):
        await agent.ok("q", params={})
        await agent.ok("q", params='{"n": [2, "a&b"], "on": false, "gone": null}')

    assert [one.target for one in service.requests] == [
        "/a?x=1&on=true&n=1&gone=1",
        "/a?x=1&on=false&n=2&n=a%26b",
    ]


@pytest.mark.parametrize(
    ("body", "sent", "kind"),
    [
        (None, '{"a":{"b":1},"c":"{c}"}', "json"),
        ({"a": {"é": None}}, '{"a":{"é":null},"c":"{c}"}', "json"),
        ('{"c": 2}', '{"a":{"b":1},"c":2}', "json"),
        ([1], "[1]", "json"),
        ("<group>é</group>\r\n", "<group>é</group>\r\n", "octet-stream"),
        ("[1]", "[1]", "octet-stream"),
    ],
)
async def test_an_object_body_is_merged_at_the_top_and_any_other_replaces(body, sent, kind):
    query = {"url": "/", "method": "POST", "body": {"a": {"b": 1}, "c": "{c}"}}
    async with api_agent(None, {"q": query}, default_headers={"Content-Type": "application/json"}) as (
        agent,
        service,
    ):
        await agent.ok("q", body=body)

    assert (service.last.body.decode(), service.last.headers["content-type"]) == (sent, f"application/{kind}")
