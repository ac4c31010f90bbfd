"""Only an instructor gets into the console, and only its own pages can change anything."""

import asyncio
import ssl
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import trustme

from aptl_mcp_common.features.classroom.console import logins
from support.classroom import access, add, events
from support.console import ConsoleClient, add_instructor, logged_in, served_console
from support.shared_lab import IDLE_API, INITIALIZE, bearer, recorded

pytestmark = pytest.mark.anyio

PAGES = ["/class", "/sessions", "/approvals", "/timeline", "/replay", "/debrief", "/knowledge"]


@pytest.fixture
async def lab():
    teacher, student = add_instructor(), add("red-1")
    async with served_console(IDLE_API) as lab:
        lab.teacher, lab.student = teacher, student
        yield lab


def is_paused(lab):
    return any(one.state == "paused" for one in lab.control.callers())


async def test_nothing_is_served_to_a_stranger_or_a_student(lab):
    for headers, status in [({}, 401), (bearer("x" * 40), 401), (bearer(lab.student), 403)]:
        async with ConsoleClient(lab.origin, headers=headers) as client:
            responses = [await client.get(path) for path in [*PAGES, *lab.front_end.downloads]]
            responses += [await client.post(path, data={"caller": "red-1"}) for path in lab.front_end.actions]
            responses.append(await client.get("/sessions", headers={"accept": "text/event-stream"}))
            responses.append(refused := await client.log_in(lab.student))

        assert {response.status_code for response in responses[:-1]} == {status}
        assert not any("red-1" in response.text for response in responses)
        assert (refused.status_code, refused.headers.get("set-cookie")) == (401, None)
    assert lab.student not in str(recorded())


async def test_the_cookie_is_a_random_id_that_works_only_in_the_console(lab):
    async with ConsoleClient(lab.origin) as client:
        first, second = [(await client.log_in(lab.teacher)).headers["set-cookie"] for _ in range(2)]
        pair, *attributes = second.split("; ")

        assert first != second
        assert lab.teacher not in second
        assert set(attributes) == {"HttpOnly", "Path=/console", "SameSite=strict"}
        assert "red-1" in await client.text("/class")
        for headers in {"cookie": pair}, bearer(pair.partition("=")[2]):
            assert (await client.post(lab.url, json=INITIALIZE, headers=headers)).status_code == 401
    assert [caller for _, caller, _ in events("console.login")] == ["teacher", "teacher"]


async def test_the_cookie_is_secure_under_tls():
    authority, token, context = trustme.CA(), add_instructor(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("tls.pem")
    authority.configure_trust(context)

    async with (
        served_console(IDLE_API, tls=Path("tls.pem")) as lab,
        ConsoleClient(lab.origin, verify=context) as client,
    ):
        assert "; Secure" in (await client.post("/login", data={"token": token})).headers["set-cookie"]


@pytest.mark.parametrize("uses_header", [False, True])
async def test_a_change_needs_the_consoles_origin_and_its_own_csrf_token(lab, uses_header):
    async with logged_in(lab, lab.teacher) as client, logged_in(lab, lab.teacher) as other:
        if uses_header:
            client.cookies.clear()
            client.headers.update(bearer(lab.teacher))
        token = await client.csrf_token()
        mistakes = [
            (lab.origin, ""),
            (lab.origin, "é"),
            (lab.origin, await other.csrf_token()),
            (None, token),
            ("null", token),
            ("http://127.0.0.1:1", token),
        ]
        for origin, csrf in mistakes:
            headers = {"origin": origin} if origin else {}
            response = await client.post(
                "/class/pause", data={"caller": "red-1", "csrf": csrf}, headers=headers
            )
            assert response.status_code == 403
        assert (
            await client.get("/class/pause", params={"caller": "red-1", "csrf": token})
        ).status_code == 404
        assert not is_paused(lab)

        assert (await client.submit("/class/pause", caller="red-1")).status_code == 200
        assert is_paused(lab)
    assert events("access.pause")[0][1] == "teacher"


async def test_a_login_refuses_another_host_or_origin_and_leads_only_into_the_console(lab):
    async with ConsoleClient(lab.origin) as client:
        form = {"token": lab.teacher}
        assert (await client.post("/login", data=form, headers={"host": "other.invalid"})).status_code == 421
        assert (await client.post("/login", data=form, headers={"origin": "null"})).status_code == 403
        assert (await client.post("/login", data={"token": "x" * 2**16})).status_code == 413
        for wanted, given in [("//other.invalid/", "/console"), ("/console/timeline?q=a",) * 2]:
            assert (await client.log_in(lab.teacher, next=wanted)).headers["location"] == given


async def test_every_response_has_a_strict_content_security_policy(lab):
    async with logged_in(lab, lab.teacher) as client:
        paths = [*PAGES, "", "/login", "/nothing", "/static/console.js", "/timeline/export", "/replay/play"]
        responses = [await client.get(path) for path in paths] + [await client.post("/class/pause")]
        async with client.stream("GET", "/class", headers={"accept": "text/event-stream"}) as stream:
            responses.append(stream)

    assert [one.status_code for one in responses[: len(PAGES)]] == [200] * len(PAGES)
    for response in responses:
        rules = dict(rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; "))
        assert set(rules.values()) == {"'self'", "'none'"}
        assert rules["default-src"] == rules["frame-ancestors"] == "'none'"
        assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize("ending", ["revoke", "pause", "logout", "expiry", "damaged file", "new token"])
async def test_the_end_of_a_login_ends_its_streams(lab, ending, monkeypatch):
    async with logged_in(lab, lab.teacher) as client, client.events("/sessions") as stream:
        cookies = dict(client.cookies)
        if ending == "logout":
            await client.submit("/logout")
        elif ending == "damaged file":
            Path("access.json").write_text("{")
        elif ending == "new token":
            access("revoke", "teacher")
            add_instructor()
        elif ending == "expiry":
            monkeypatch.setattr(logins, "time", type("Later", (), {"time": lambda: 2**40}))
        else:
            access(ending, "teacher")
        async with asyncio.timeout(30):
            async for _ in stream:
                pass
        if ending == "pause":
            access("resume", "teacher")

    async with ConsoleClient(lab.origin, cookies=cookies) as client:
        assert (await client.get("/class")).status_code == (503 if ending == "damaged file" else 401)


async def test_stopping_the_server_ends_streams_cleanly(caplog):
    token = add_instructor()
    async with AsyncExitStack() as outer:
        async with served_console(IDLE_API) as lab:
            client = await outer.enter_async_context(logged_in(lab, token))
            stream = await outer.enter_async_context(client.events("/timeline"))
        async for _ in stream:  # a stream that was cut off would raise
            pass

    assert not [record for record in caplog.records if record.levelname == "ERROR"]
