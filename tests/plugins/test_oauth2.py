"""The example's auth type against Authlib's server, and what the library does for any plug-in's auth type."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from aptl_mcp_common import ConfigError, HTTPClient, ToolError, load_config
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json, saved
from support.https import Answer, https_service
from support.oauth import CLIENT_SECRET


def client_of(provider, **auth):
    api = provider.api(**auth)
    return HTTPClient(api["baseUrl"], ca_cert_path=api["ca_cert_path"], auth=api["auth"])


async def failure_of(api):
    async with agent_for(saved(config_with(api=api))) as agent:
        return await agent.fails("api_call", endpoint="/alerts")


async def last_step(api, code):
    (report,) = await asyncio.to_thread(aptl_json, "doctor", saved(config_with(api=api)), code=code)
    return report["steps"][-1]


@pytest.mark.parametrize(
    ("style", "method"), [("basic", "client_secret_basic"), ("body", "client_secret_post")]
)
async def test_the_provider_accepts_each_way_to_send_the_secret(provider, style, method):
    provider.method = method
    keys = {"client_auth": style, "scope": "alerts:read rules:read", "params": {"audience": "a b"}}
    async with client_of(provider, **keys) as client:
        assert (await client.request("GET", "/alerts")).status == 200

    (login,) = provider.login.requests
    assert provider.issued[0]["scope"] == "alerts:read rules:read"
    assert b"audience=a+b" in login.body
    assert ("authorization" in login.headers) is not (b"client_secret" in login.body)


async def test_many_calls_share_one_login_and_one_renewal(provider):
    async with client_of(provider) as client:
        for logins in 1, 2:
            await asyncio.gather(*(client.request("POST", "/alerts") for _ in range(12)))
            assert len(provider.login.requests) == logins
            provider.valid.clear()


@pytest.mark.parametrize(("life", "renewed_at"), [(3600, 3570), (20, 10), ("3600", 3570)])
async def test_a_token_is_renewed_before_it_expires(provider, monkeypatch, life, renewed_at):
    provider.life, clock = life, SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("aptl_mcp_common.http.login.time", clock)
    async with client_of(provider) as client:
        for now, logins in (0, 1), (renewed_at - 1, 1), (renewed_at, 2):  # noqa: B007 - the clock reads it
            await asyncio.gather(*(client.request("GET", "/alerts") for _ in range(3)))
            assert len(provider.issued) == logins

    assert len(provider.service.requests) == 9  # none was refused and sent again


async def test_a_refused_request_is_sent_once_more_and_no_token_is_shown(provider):
    provider.save_token = lambda token, request: provider.issued.append(token)
    reply = await failure_of(provider.api())

    assert (reply["status"], reply["data"]) == (401, {"error": "bad [hidden]"})
    assert len(provider.service.requests) == len(provider.issued) == 2


async def test_a_reply_and_the_record_hold_no_token(provider):
    async with agent_for(config_with(api=provider.api())) as agent:
        assert (await agent.ok("api_call", endpoint="/alerts"))["data"]["seen"] == "[hidden]"

    record = aptl("audit", "--json").stdout
    assert "api_call" in record
    assert provider.issued[0]["access_token"] not in record


@pytest.mark.parametrize(
    ("keys", "words", "key"),
    [
        (
            {"client_secret": "${WRONG_SECRET}"},
            "check WRONG_SECRET. The provider's code is invalid_c",
            "client_secret",
        ),
        ({"scope": "everything"}, "invalid_scope", "scope"),
    ],
)
async def test_the_providers_refusal_is_shown_and_doctor_names_the_key(
    provider, monkeypatch, keys, words, key
):
    monkeypatch.setenv("WRONG_SECRET", "not-the-secret")
    step = await last_step(provider.api(**keys), code=1)

    assert words in (await failure_of(provider.api(**keys)))["error"]
    assert (step["step"], step["config_key"]) == ("login", f"api.auth.{key}")
    assert not provider.service.requests


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda sent: Answer({"error": f"no {sent.headers['authorization']}"}, 400), "no Basic [hidden]"),
        ({"error": f"no {CLIENT_SECRET}"}, "no access_token: no [hidden]"),
        ({"access_token": " "}, "no access_token"),
        ({"access_token": "abcd\r\nefgh"}, "no access_token"),
        ("<html>", "no access_token: check auth.token_url"),
        ({"access_token": "abcdefgh", "token_type": "mac"}, "not a bearer token"),
        (Answer(status=307, headers={"Location": "/elsewhere"}), "Redirects are not followed"),
    ],
)
async def test_an_unusable_answer_is_explained_without_secrets(provider, answer, words):
    provider.login.answer = answer
    reply = await failure_of(provider.api())

    assert words in reply["error"]
    assert "s3cret" not in json.dumps(reply)


@pytest.mark.parametrize("life", [0, -1, "NaN", 10**400], ids=["zero", "negative", "nan", "huge"])
async def test_a_token_with_no_usable_life_is_kept(provider, life):
    provider.login.answer = {"access_token": "abcdefgh", "token_type": None, "expires_in": life}
    provider.valid.add("abcdefgh")
    async with client_of(provider) as client:
        for _ in range(2):
            await client.request("GET", "/alerts")

    assert len(provider.login.requests) == 1


async def test_doctor_trusts_the_ca_for_the_login_of_a_plain_service(provider):
    async with https_service(provider.serve, tls=False) as plain:
        step = await last_step(provider.api() | {"baseUrl": plain.url}, code=0)

    assert step["detail"] == "GET / gets 200, and 401 without the credentials"


async def test_the_secret_goes_only_to_a_provider_whose_certificate_is_trusted(provider):
    async with https_service() as other:
        api = provider.api(token_url=other.url)
        assert "certificate" in (await failure_of(api))["error"]
        assert (await last_step(api, code=1))["config_key"] == "api.auth.token_url"
        assert not other.requests


async def test_the_providers_certificate_is_pinned(provider):
    api = provider.api() | {"verify_ssl": "if_ca_given", "ca_cert_path": ""}
    aptl("trust", provider.login.url, ":".join(["AB"] * 32))

    assert f"certificate of {provider.login.url} has changed" in (await failure_of(api))["error"]
    assert not provider.login.requests


def test_check_refuses_a_token_url_in_clear(example):
    auth = {"type": "oauth2", "token_url": "http://login.invalid/", "client_id": "a", "client_secret": "b"}
    api = {"baseUrl": "https://siem.invalid", "auth": auth}

    assert "not sent to http://login.invalid" in aptl("check", saved(config_with(api=api)), code=1).stdout
    aptl("check", saved(config_with(api=api | {"protected_network": True})))


async def test_the_client_refuses_a_token_url_in_clear(provider, monkeypatch):
    async with https_service(tls=False) as plain:
        monkeypatch.setattr(
            "aptl_mcp_common.http.service.crosses_network_in_clear", lambda url: plain.url in url
        )
        async with client_of(provider, token_url=plain.url) as client:
            with pytest.raises(ToolError, match="in clear"):
                await client.request("GET", "/")
        assert not plain.requests


async def test_a_found_env_file_cannot_choose_the_token_url(provider, monkeypatch):
    monkeypatch.setenv("THE_SECRET", CLIENT_SECRET)
    Path(".env").write_text(f"LOGIN_AT={provider.login.url}/token\n")
    api = provider.api(token_url="${LOGIN_AT}", client_secret="${THE_SECRET}")

    assert "sets LOGIN_AT, but THE_SECRET is not from that file" in (await failure_of(api))["error"]
    assert not provider.login.requests
    async with agent_for(load_config(config_with(api=api), ".env")) as agent:
        await agent.ok("api_call", endpoint="/alerts")


async def test_an_unset_variable_is_named_when_it_is_needed(provider):
    api = provider.api(client_secret="${NO_SECRET}", token_url="${NO_URL}")

    assert "auth.client_secret needs NO_SECRET" in (await failure_of(api))["error"]
    assert (await last_step(api, code=1))["detail"].startswith("Set NO_URL, NO_SECRET")


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"scopes": "a"}, "auth.scopes: there is no such key. Did you mean scope?"),
        ({"token_url": "login"}, "auth.token_url: must have the form https://"),
        ({"type": "oauth"}, "'wazuh-jwt', 'oauth2'"),
    ],
)
async def test_a_mistake_in_its_keys_is_named(provider, keys, problem):
    assert problem in aptl("check", saved(config_with(api=provider.api(**keys))), code=1).stdout
    with pytest.raises(ConfigError) as refusal:
        client_of(provider, **keys)
    assert problem in str(refusal.value)
