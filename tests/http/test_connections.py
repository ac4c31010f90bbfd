"""Reuse, deadlines, and which requests are sent again."""

import asyncio
import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from aptl_mcp_common import ConfigError, HTTPClient, ToolError
from aptl_mcp_common.http.connections import MAX_CONNECTIONS
from aptl_mcp_common.http.responses import Response
from aptl_mcp_common.http.service import MAX_ATTEMPTS, retry_delay
from support.https import HANG_UP, Answer, api_agent, in_turn

QUERIES = {"read": {"url": "/", "method": "POST", "read_only": True}, "act": {"url": "/", "method": "GET"}}
BUSY = Answer({"message": "Slow down"}, 429, {"Retry-After": "0"})


async def never(request):
    await asyncio.Event().wait()


async def trickle():
    while True:
        yield b"x"
        await asyncio.sleep(0.01)


async def test_calls_in_turn_share_one_connection():
    async with api_agent(None, QUERIES) as (agent, service):
        for _ in range(20):
            await agent.ok("read")

    assert service.connections == 1


async def test_a_request_takes_nothing_from_the_one_before_it():
    calls = [("POST", "long", "a"), ("POST", "x", "a"), ("POST", "", "a"), ("POST", "", "b")]
    calls += [("DELETE", "x", "b"), ("DELETE", "", "b")]
    async with api_agent(None) as (agent, service):
        for method, body, tag in calls:
            await agent.ok("api_call", endpoint="/a", method=method, body=body, headers={"X-Tag": tag})

    assert [(one.method, one.body.decode(), one.headers["x-tag"]) for one in service.requests] == calls
    assert [one.headers.get("content-length") for one in service.requests] == ["4", "1", "0", "0", "1", None]


async def test_200_calls_at_once_each_get_their_own_answer():
    full = asyncio.Event()

    async def echo(request):
        if len(service.requests) == MAX_CONNECTIONS:
            full.set()
        await full.wait()
        return request.json

    async with api_agent(echo, QUERIES) as (agent, service):
        replies = await asyncio.gather(*(agent.ok("read", body={"n": n}) for n in range(200)))

    assert [reply["data"]["n"] for reply in replies] == list(range(200))
    assert service.connections == MAX_CONNECTIONS


async def test_a_request_that_may_have_had_an_effect_is_never_sent_twice():
    async with api_agent(in_turn({}, HANG_UP, BUSY, Answer({}, 503)), QUERIES) as (agent, service):
        await agent.ok("act")
        assert "may have had its effect" in (await agent.fails("act"))["error"]
        reply = await agent.fails("act")
        assert (reply["retry_after"], reply["retry_after_ms"]) == ("0", 0)
        await agent.fails("act")

    assert len(service.requests) == 4


@pytest.mark.parametrize("trouble", [HANG_UP, BUSY, Answer("", 503)])
async def test_a_read_is_sent_again(trouble):
    async with api_agent(in_turn({}, trouble, {"n": 3}), QUERIES) as (agent, _):
        await agent.ok("read")
        assert (await agent.ok("read"))["data"] == {"n": 3}


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [(BUSY, MAX_ATTEMPTS), (Answer({}, 429, {"Retry-After": "31"}), 1), (Answer({}, 500), 1)],
)
async def test_a_read_gives_up_when_waiting_cannot_help(answer, attempts):
    async with api_agent(answer, QUERIES) as (agent, service):
        assert (await agent.fails("read"))["status"] == answer.status

    assert len(service.requests) == attempts


def test_the_pause_is_the_one_that_the_service_asks_for():
    def pause(asked):
        return retry_delay(Response(429, {"retry-after": asked}, ""), 1)

    assert pause("7") == 7
    assert pause(format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)) == pytest.approx(
        3600, abs=60
    )
    assert pause("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert pause("soon") == pause("-1") == pause("") == 0.2


@pytest.mark.parametrize("answer", [never, lambda request: Answer(trickle())])
async def test_one_deadline_ends_a_silent_or_a_trickling_reply(answer):
    async with api_agent(answer, QUERIES, timeout=300) as (agent, _):
        assert "timed out after 300 ms" in (await agent.fails("read"))["error"]


async def test_the_deadline_covers_the_handshake_and_the_wait_for_a_connection():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with HTTPClient(
            f"https://127.0.0.1:{silent.getsockname()[1]}", verify_ssl=False, timeout=0.2
        ) as client:
            calls = [client.request("POST", "/") for _ in range(2 * MAX_CONNECTIONS)]
            errors = await asyncio.gather(*calls, return_exceptions=True)

    assert all(str(error).endswith("timed out after 200 ms (timeout).") for error in errors)


async def test_a_cancelled_call_leaves_no_answer_for_the_next():
    arrived = asyncio.Event()

    async def stall(request):
        arrived.set()
        await never(request)

    async with api_agent(stall, QUERIES) as (agent, service):
        call = asyncio.create_task(agent.call("read"))
        await arrived.wait()
        call.cancel()
        await asyncio.wait([call])
        service.answer = {"n": 2}

        assert (await agent.ok("read"))["data"] == {"n": 2}


async def test_a_service_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        async with HTTPClient(url, verify_ssl=False) as client:
            with pytest.raises(ToolError, match=f"Cannot connect to {url}: connection refused"):
                await client.request("GET", "/")


@pytest.mark.parametrize("wrong", [{"base_url": "lab:9200"}, {"timeout": 0}, {"auth": {"type": "digest"}}])
def test_the_client_names_an_argument_that_it_cannot_use(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        HTTPClient(**{"base_url": "https://lab.invalid", **wrong})


@pytest.mark.parametrize(
    ("header", "milliseconds"), [("2.5", 2500), ("Sat, 01 Jan 2000 00:00:00 GMT", 0), ("soon", None)]
)
async def test_a_services_hint_to_retry_is_given_in_milliseconds(header, milliseconds):
    async with api_agent(Answer({}, 503, {"Retry-After": header})) as (agent, _):
        reply = await agent.fails("api_call", endpoint="/")

    assert (reply["retry_after"], reply.get("retry_after_ms")) == (header, milliseconds)
