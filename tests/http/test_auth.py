import asyncio
import logging
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest

from support.agent import agent_for, config_with
from support.https import Answer, TokenIssuer, api_agent, https_service

SECRET = "canary/771+é"
BASIC = f"Basic {b64encode(f'me:{SECRET}'.encode()).decode()}"
KINDS = [
    ({"type": "basic", "username": "me", "password": SECRET}, "authorization", BASIC),
    ({"type": "bearer", "token": SECRET}, "authorization", f"Bearer {SECRET}"),
    ({"type": "apikey", "header": "X-Key", "apiKey": SECRET}, "x-key", SECRET),
    (
        {"type": "apikey", "header": "Authorization", "apiKey": f"Bearer {SECRET}"},
        "authorization",
        f"Bearer {SECRET}",
    ),
    ({"type": "custom", "header": "X-Lab", "token": SECRET}, "x-lab", SECRET),
]


@pytest.mark.parametrize(("auth", "header", "value"), KINDS)
async def test_each_kind_sends_its_header_and_a_caller_cannot_replace_it(auth, header, value):
    async with api_agent(auth=auth) as (agent, service):
        await agent.ok("api_call", endpoint="/")
        refusal = await agent.fails("api_call", endpoint="/", headers={header.upper(): "mine"})

    assert [request.headers[header] for request in service.requests] == [value]
    assert "cannot set" in refusal["error"]


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("kind", ["json", "text"])
@pytest.mark.parametrize(("auth", "header", "value"), KINDS)
async def test_an_echoed_secret_is_in_no_reply_and_no_log(auth, header, value, kind, status, caplog):
    caplog.set_level(logging.DEBUG)
    echo = Answer({"message": f"got {value}", SECRET: [SECRET]}, status)
    async with api_agent(echo, auth=auth) as (agent, _):
        reply = await agent.call("api_call", endpoint="/", response_type=kind)

    assert "got" in str(reply["data"])
    for part in "canary", BASIC[6:20]:
        assert part not in str(reply) + caplog.text


async def test_a_reply_redacts_only_the_secrets_of_its_own_server():
    async with api_agent(auth={"type": "bearer", "token": "kali"}), api_agent({"user": "kali"}) as (agent, _):
        assert (await agent.ok("api_call", endpoint="/"))["data"] == {"user": "kali"}


async def test_a_key_among_the_default_headers_or_params_is_a_secret_too():
    query = {"url": "/?api_key=canary-1", "params": {"token": "canary-2"}}
    async with api_agent(
        lambda request: [request.target, request.headers],
        {"q": query},
        default_headers={"X-Api-Key": "canary-3"},
    ) as (agent, _):
        reply = await agent.ok("q")

    assert reply["data"][0] == "/?api_key=[hidden]&token=[hidden]"
    assert "canary" not in str(reply)


async def test_a_query_with_its_own_auth_keeps_the_default_headers_and_not_the_other_credentials():
    async with https_service() as other:
        query = {"url": f"{other.url}/x", "auth": KINDS[1][0], "verify_ssl": False}
        api = {"auth": KINDS[2][0], "default_headers": {"X-Organisation": "soc"}}
        async with api_agent(None, {"q": query}, **api) as (agent, _):
            await agent.ok("q")

    assert other.last.headers["x-organisation"] == "soc"
    assert "x-key" not in other.last.headers


@pytest.mark.parametrize(
    "api",
    [
        {"auth": {"type": "basic", "username": "me", "password": "${NOT_SET}"}},
        {"auth": {"type": "apikey", "header": "Authorization", "apiKey": "Bearer ${NOT_SET}"}},
        {"baseUrl": "${NOT_SET}"},
        {"ca_cert_path": "${NOT_SET}"},
        {"default_headers": {"X-Org": "${NOT_SET}"}},
        {"timeout": "${NOT_SET}"},
    ],
)
async def test_an_unset_variable_fails_the_call_by_name_and_is_never_sent(api):
    async with api_agent(None, {"q": {"url": "/"}}, **api) as (agent, service):
        assert "NOT_SET" in (await agent.fails("q"))["error"]

    assert not service.requests


async def test_an_unset_variable_in_one_query_leaves_the_others_working():
    queries = {"a": {"url": "/${NOT_SET}"}, "b": {"url": "/", "params": {"org": "${NOT_SET}"}}}
    async with api_agent(None, queries) as (agent, service):
        for name in queries:
            assert "NOT_SET" in (await agent.fails(name))["error"]
        await agent.ok("b", params={"org": "mine"})

    assert [request.target for request in service.requests] == ["/?org=mine"]


@asynccontextmanager
async def manager(answer, password=SECRET):
    async with https_service(answer) as service:
        auth = {"type": "wazuh-jwt", "username": "me", "password": password}
        auth["auth_url"] = service.url + TokenIssuer.LOGIN
        queries = {name: {"url": f"{service.url}/{name}", "method": "PUT", "auth": auth} for name in "ab"}
        async with agent_for(config_with(api=service.api, queries=queries)) as agent:
            yield agent, service


def ten_at_once(call):
    return asyncio.gather(*(call(name) for name in "ab" * 5))


async def test_ten_calls_share_one_login_and_one_renewal_and_the_token_is_redacted():
    issuer = TokenIssuer(BASIC)
    async with manager(issuer) as (agent, service):
        await ten_at_once(agent.ok)
        assert (issuer.logins, len(service.requests)) == (1, 1 + 10)

        issuer.valid.clear()
        service.requests.clear()
        replies = await ten_at_once(agent.ok)

    assert issuer.logins == 2
    assert len(service.requests) <= 1 + 2 * 10
    assert {reply["data"]["data"]["seen"] for reply in replies} == {"Bearer [hidden]"}


async def test_a_bad_password_causes_one_login_and_no_loop():
    async with manager(TokenIssuer(BASIC), password="wrong-password") as (agent, service):
        replies = await ten_at_once(agent.fails)

    assert len(service.requests) == 1
    assert all("Invalid credentials. The operator should check the" in reply["error"] for reply in replies)


async def test_a_route_that_refuses_every_token_is_tried_twice():
    issuer = TokenIssuer(BASIC)
    async with manager(lambda request: Answer({}, 401) if request.path == "/a" else issuer(request)) as (
        agent,
        service,
    ):
        assert (await agent.fails("a"))["status"] == 401

    assert [request.path for request in service.requests] == [issuer.LOGIN, "/a"] * 2


@pytest.mark.parametrize("first", [Answer({}, 503), {"data": {}}, Answer("", 302, {"Location": "/login"})])
async def test_a_failed_login_is_not_remembered(first):
    async with manager(first) as (agent, service):
        assert "login" in (await agent.fails("a"))["error"]
        service.answer = TokenIssuer(BASIC)
        await agent.ok("a")


async def test_cancelling_the_call_that_began_the_login_does_not_fail_the_others():
    issuer, arrived, proceed = TokenIssuer(BASIC), asyncio.Event(), asyncio.Event()

    async def slow(request):
        arrived.set()
        await proceed.wait()
        return issuer(request)

    async with manager(slow) as (agent, _):
        first = asyncio.create_task(agent.ok("a"))
        await arrived.wait()
        second = asyncio.create_task(agent.ok("b"))
        first.cancel()
        await asyncio.wait([first])
        proceed.set()
        await second

    assert issuer.logins == 1
