"""Tests where credentials may go. Every address is that of a service which the test started."""

import asyncio
import shlex
import socket
from pathlib import Path

import pytest
from mcp import Client

from aptl_mcp_common import ConfigError, HTTPClient, Runtime, ToolError, load_config
from aptl_mcp_common.config.credentials import crosses_network_in_clear, require_safe_to_send
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.variables import command_variables
from aptl_mcp_common.serving.mcp.server import local_server
from support.agent import Agent, agent_for, config_with
from support.command import aptl, saved
from support.https import Answer, TokenIssuer, api_agent, https_service

BEARER = {"type": "bearer", "token": "${SECRET}"}
JWT = {"type": "wazuh-jwt", "username": "me", "password": "${SECRET}", "auth_url": TokenIssuer.LOGIN}
SITE = {"baseUrl": "https://siem.invalid", "auth": BEARER}
OPEN = {"baseUrl": "${CHOSEN:-https://siem.invalid}"}
BOX = {"container_ip": "box.invalid", "ssh_user": "me", "ssh_password": "${SECRET}"}


def write_env(file=".env", **values):
    return saved("".join(f"{name}={value}\n" for name, value in values.items()).encode(), file)


def refusals(config, env_file=None):
    return {one.key: one.message for one in Draft.read(config, env_file).unset_variables()}


async def search_indexer(env_file=None):
    async with Client(local_server(Runtime("indexer", env_file=env_file))) as client:
        return await Agent(client, "indexer").call("query", body={})


async def test_a_found_file_does_not_get_the_password_until_it_is_named(monkeypatch):
    monkeypatch.setenv("INDEXER_USERNAME", "admin")
    monkeypatch.setenv("INDEXER_PASSWORD", "canary-password")
    async with https_service({"hits": {"hits": [], "total": {"value": 0}}}) as service:
        write_env(WAZUH_INDEXER_URL=service.url)

        error = (await search_indexer())["error"]
        assert "sets WAZUH_INDEXER_URL, but INDEXER_PASSWORD is not from that file" in error
        assert not service.connections

        flag, file = shlex.split(error.rpartition("with: ")[2])
        await search_indexer(file)
        assert (flag, service.last.headers["authorization"][:6]) == ("--env-file", "Basic ")


@pytest.mark.parametrize(
    ("chosen", "blocks", "refused"),
    [
        ("https://x.invalid", {"api": {**OPEN, "auth": BEARER}}, "api.baseUrl"),
        ("https://x.invalid", {"api": {**OPEN, "auth": {**BEARER, "token": "literal"}}}, "api.baseUrl"),
        (
            "https://x.invalid",
            {"api": {**OPEN, "auth": {**BEARER, "token": "${NO:-default}"}}},
            "api.baseUrl",
        ),
        ("https://x.invalid", {"api": {**OPEN, "default_headers": {"X-Api-Key": "abc"}}}, "api.baseUrl"),
        ("https://x.invalid", {"api": {**OPEN, "default_headers": {"X-Me": "${SECRET}"}}}, "api.baseUrl"),
        ("444", {"api": {**SITE, "baseUrl": "https://localhost:${CHOSEN}"}}, "api.baseUrl"),
        ("ca.pem", {"api": {**SITE, "ca_cert_path": "${CHOSEN:-}"}}, "api.baseUrl"),
        ("false", {"api": {**SITE, "verify_ssl": "${CHOSEN:-true}"}}, "api.baseUrl"),
        ("x.invalid", {"api": {**SITE, "tls_server_name": "${CHOSEN:-}"}}, "api.baseUrl"),
        ("pins", {"api": {**SITE, "pin_file": "${CHOSEN:-}"}}, "api.baseUrl"),
        ("true", {"api": {**SITE, "protected_network": "${CHOSEN:-false}"}}, "api.baseUrl"),
        ("https://x.invalid", {"api": {**SITE, "auth": {**JWT, "auth_url": "${CHOSEN}"}}}, "api.baseUrl"),
        ("https://x.invalid", {"api": SITE, "endpoints": {"b": {**SITE, **OPEN}}}, "endpoints.b.baseUrl"),
        *(
            ("https://x.invalid", {"api": OPEN, "queries": {"q": {"url": "/", **query}}}, "queries.q.url")
            for query in [
                {"auth": BEARER},
                {"url": "${CHOSEN}/x", "auth": BEARER},
                {"url": "/bot${SECRET}/send"},
                {"url": "/x?api_key=abc"},
                {"params": {"token": "abc"}},
                {"body": {"login": {"with": "${SECRET}"}}},
            ]
        ),
        *(
            (chosen, {"api": SITE, "endpoints": {"b": SITE}, "queries": {"q": query}}, "queries.q.url")
            for chosen, query in [
                ("/", {"url": "${CHOSEN:-https://x.invalid}/x", "auth": {**BEARER, "token": "own"}}),
                ("b", {"url": "/", "endpoint": "${CHOSEN}", "params": {"token": "own"}}),
            ]
        ),
        ("ca", {"api": SITE, "queries": {"q": {"url": "/", "ca_cert_path": "${CHOSEN}"}}}, "queries.q.url"),
        *(
            ("22", {"containers": {"box": {**BOX, **login}}}, "containers.box.container_ip")
            for login in [
                {"container_ip": "${CHOSEN}"},
                {"ssh_port": "${CHOSEN}"},
                {"known_hosts": "${CHOSEN:-}"},
                {"ssh_config": "${CHOSEN:-}"},
                {"host_key_fingerprint": "${CHOSEN:-}"},
                {"jump_host": {"container_ip": "${CHOSEN}", "ssh_user": "me"}},
                {"container_ip": "${CHOSEN}", "ssh_password": None, "ssh_key": "${SECRET}"},
            ]
        ),
    ],
)
def test_a_found_file_decides_only_for_its_own_secrets(chosen, blocks, refused, monkeypatch):
    monkeypatch.setenv("SECRET", "canary-secret")
    config = config_with(**blocks)
    write_env(CHOSEN=chosen, SECRET="a-guess")

    found = refusals(config)

    assert list(found) == [refused]
    assert "sets CHOSEN" in found[refused]
    assert "canary" not in found[refused]
    assert refusals(config, ".env") == {}


@pytest.mark.parametrize(
    ("in_file", "in_environment"),
    [
        ({"CHOSEN": "https://x.invalid", "SECRET": "s"}, {}),
        ({"CHOSEN": "https://x.invalid", "SECRET": "s"}, {"SECRET": "s"}),
        ({"SECRET": "s"}, {"CHOSEN": "https://x.invalid"}),
        ({"CHOSEN": "https://x.invalid"}, {"CHOSEN": "https://y.invalid", "SECRET": "s"}),
        ({"CHOSEN": "https://siem.invalid"}, {"SECRET": "s"}),
    ],
    ids=["both", "same secret", "only the secret", "overridden", "the default"],
)
def test_a_found_file_that_gains_nothing_is_used(in_file, in_environment, monkeypatch):
    write_env(**in_file)
    for name, value in in_environment.items():
        monkeypatch.setenv(name, value)

    assert refusals(config_with(api={**OPEN, "auth": BEARER})) == {}


def test_a_found_file_may_give_the_address_for_the_key_that_the_config_names():
    write_env(RED_SSH_HOST="kali.invalid")

    assert load_config("red").container.container_ip == "kali.invalid"


@pytest.mark.parametrize(("address", "secret"), [(".env", "lab/.env"), ("lab/.env", ".env")])
def test_one_found_file_does_not_decide_for_another_through_a_base(address, secret):
    path = saved({"extends": "cortex"}, "lab/configs/mine.json")
    write_env(address, CORTEX_URL="https://x.invalid", LAB_CA_CERT="ca.pem")
    write_env(secret, CORTEX_API_KEY="canary-secret")

    assert refusals(path)["api.baseUrl"].endswith(f"--env-file {Path(address).absolute()}")


def test_a_callers_own_secret_is_from_elsewhere_and_its_own_address_is_trusted():
    write_env(CHOSEN="https://x.invalid", SECRET="shared")
    draft = Draft.read(config_with(api={**OPEN, "auth": BEARER}), None)

    assert "SECRET is not from that file" in draft.with_values({"SECRET": "own"}).validate().api.refusal[1]
    assert not draft.with_values({"SECRET": "own", "CHOSEN": "https://y.invalid"}).validate().api.unset


async def test_a_refused_login_fails_the_call_check_and_doctor_alike(monkeypatch):
    monkeypatch.setenv("SECRET", "canary-secret")
    async with https_service(tls=False) as service:
        write_env(PORT=service.url.rpartition(":")[2])
        box = {**BOX, "container_ip": "127.0.0.1", "ssh_port": "${PORT}"}
        path = saved(config_with(containers={"box": box}))
        async with agent_for(path) as agent:
            said = [(await agent.fails("run_command", command="true"))["error"]]
        for command in "check", "doctor":
            said.append((await asyncio.to_thread(aptl, command, path, code=1)).stdout)

    assert all("they trust it with: --env-file" in text for text in said)
    assert not service.connections


def test_a_commands_own_secret_follows_the_same_rules(monkeypatch):
    def require(env_file=None):
        names = {"secret": "KEY", "url": "URL", "ca_cert": "CA", "protected_network": "PROTECTED"}
        require_safe_to_send(command_variables(env_file), **names)

    write_env(URL="http://x.invalid")
    require()
    monkeypatch.setenv("KEY", "canary-secret")
    with pytest.raises(ConfigError, match="sets URL, but KEY is not from that file"):
        require()
    with pytest.raises(ConfigError, match="they say so with PROTECTED=true"):
        require(".env")
    monkeypatch.setenv("PROTECTED", "true")
    require(".env")
    write_env(CA='"ca.pem')
    with pytest.raises(ConfigError, match="The value of CA cannot be read"):
        require(".env")


@pytest.fixture
def elsewhere(monkeypatch):
    """Gives a service on loopback the name of another machine."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more)
    )
    return lambda service: service.url.replace("127.0.0.1", "service.test")


async def test_a_key_crosses_the_network_in_clear_only_if_the_operator_says_so(elsewhere, monkeypatch):
    async with https_service([], tls=False) as service:
        monkeypatch.setenv("CORTEX_URL", elsewhere(service))
        monkeypatch.setenv("CORTEX_API_KEY", "canary-secret")
        async with agent_for("cortex") as agent:
            assert "CORTEX_PROTECTED_NETWORK=true" in (await agent.fails("list_analyzers"))["error"]
        assert not service.connections

        monkeypatch.setenv("CORTEX_PROTECTED_NETWORK", "true")
        async with agent_for("cortex") as agent:
            await agent.ok("list_analyzers")
        assert service.last.headers["authorization"] == "Bearer canary-secret"


@pytest.mark.parametrize(
    ("api", "query", "is_sent"),
    [
        ({}, {}, True),
        ({"default_headers": {"X-Api-Key": "${NOT_SET:-}"}}, {}, True),
        ({"default_headers": {"Cookie": "sid=abc"}}, {}, False),
        ({}, {"params": {"api_key": "${SECRET}"}}, False),
        ({}, {"auth": BEARER}, False),
        ({}, {"auth": BEARER, "protected_network": True}, True),
        ({"auth": BEARER, "protected_network": True}, {}, True),
    ],
)
async def test_plain_http_is_refused_for_any_kind_of_credential(api, query, is_sent, elsewhere, monkeypatch):
    monkeypatch.setenv("SECRET", "canary-secret")
    async with https_service(tls=False) as service:
        config = config_with(api={"baseUrl": elsewhere(service), **api}, queries={"q": {"url": "/", **query}})
        async with agent_for(config) as agent:
            reply = await agent.call("q")

    assert bool(service.connections) is is_sent
    assert ('"protected_network": true' in reply.get("error", "")) is not is_sent


async def test_the_client_sends_no_login_or_header_in_clear(elsewhere):
    async with https_service() as secure, https_service(tls=False) as plain:
        login = {**JWT, "auth_url": elsewhere(plain) + TokenIssuer.LOGIN}
        for client, headers in [
            (HTTPClient(secure.url, auth=login, ca_cert_path=secure.ca_file), None),
            (HTTPClient(elsewhere(plain), auth=BEARER), None),
            (HTTPClient(elsewhere(plain)), {"X-Api-Key": "abc"}),
        ]:
            async with client:
                with pytest.raises(ToolError, match="in clear"):
                    await client.request("GET", "/", headers=headers)
        assert not plain.connections

        async with HTTPClient(elsewhere(plain), auth=BEARER, protected_network=True) as client:
            assert (await client.request("GET", "/")).status == 200


@pytest.mark.parametrize(
    ("host", "is_exposed"),
    [
        *(
            (host, False)
            for host in ["localhost", "LOCALHOST:80", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"]
        ),
        *((host, True) for host in ["192.0.2.1", "localhost.invalid", "127.0.0.1.invalid", "[2001:db8::1]"]),
    ],
)
def test_only_loopback_is_this_machine(host, is_exposed):
    assert crosses_network_in_clear(f" HTTP://{host}/") is is_exposed
    assert not crosses_network_in_clear(f"https://{host}/")


async def test_an_endpoints_credential_headers_stay_at_its_origin(monkeypatch):
    monkeypatch.setenv("SECRET", "canary-secret")
    headers = {"X-Api-Key": "abc", "X-Me": "${SECRET}", "X-Tenant": "lab"}
    token = {"data": {"token": "a-token"}}
    async with https_service(token, tls=False) as ours, https_service(token, tls=False) as other:
        queries = {
            "ours": {"url": f"{ours.url}/"},
            "other": {"url": other.url, "auth": {"type": "bearer", "token": "own"}},
            "login": {"url": "/", "auth": {**JWT, "auth_url": other.url}},
        }
        config = config_with(api={"baseUrl": ours.url, "default_headers": headers}, queries=queries)
        async with agent_for(config) as agent:
            for name in queries:
                await agent.ok(name)

    def sent(service):
        return [sorted(name for name in one.headers if name.startswith("x-")) for one in service.requests]

    assert sent(ours) == [["x-api-key", "x-me", "x-tenant"]] * 2
    assert sent(other) == [["x-tenant"]] * 2


@pytest.mark.parametrize(
    ("api", "named"),
    [
        ({"auth": {**JWT, "username": "${WHO}"}}, "WHO and SECRET"),
        ({"auth": {"type": "basic", "username": "me", "password": "${NOT_SET:-${SECRET}}"}}, "SECRET"),
        ({"auth": {"type": "apikey", "header": "Authorization", "apiKey": "Bearer ${SECRET}"}}, "SECRET"),
        ({"default_headers": {"X-Api-Key": "${SECRET}", "X-Tenant": "${WHO}"}}, "SECRET"),
        ({"auth": {"type": "bearer", "token": "literal"}}, "the credentials in the config"),
    ],
)
async def test_a_wrong_password_names_its_variable(api, named, monkeypatch):
    monkeypatch.setenv("WHO", "someone")
    monkeypatch.setenv("SECRET", "canary-secret")
    async with (
        https_service(Answer({}, 401)) as service,
        agent_for(config_with(api=service.api | api)) as agent,
    ):
        reply = await agent.fails("api_call", endpoint="/")

    assert reply["error"].endswith(f"The operator should check {named}.")


async def test_a_secret_that_only_its_variable_marks_is_sent_and_never_shown(monkeypatch):
    for name in "BOT_TOKEN", "MISP_KEY", "PROJECT_KEY":
        monkeypatch.setenv(name, f"value-of-{name}")
    query = {"url": "/bot${BOT_TOKEN}/${PROJECT_KEY}", "params": {"k": "${MISP_KEY}"}}
    async with api_agent(lambda request: {"got": request.target}, {"q": query}) as (agent, service):
        reply = await agent.ok("q")

    assert service.last.target == "/botvalue-of-BOT_TOKEN/value-of-PROJECT_KEY?k=value-of-MISP_KEY"
    assert reply["data"]["got"] == "/bot[hidden]/value-of-PROJECT_KEY?k=[hidden]"
    assert "BOT_TOKEN" not in reply["endpoint"]


async def test_a_key_is_redacted_without_the_prefix_that_the_config_gives_it(monkeypatch):
    monkeypatch.setenv("SITE_API_KEY", "canary-secret")
    auth = {"type": "apikey", "header": "Authorization", "apiKey": "SSWS ${SITE_API_KEY}"}
    async with api_agent({"key": "canary-secret"}, auth=auth) as (agent, _):
        assert (await agent.ok("api_call", endpoint="/"))["data"] == {"key": "[hidden]"}


@pytest.mark.parametrize("written", ["SSWS k3y9zq", "SSWS ${SITE}", "token=k3y9zq", "Token token=${SITE}"])
async def test_so_is_a_key_that_is_short_or_has_no_variable_named_as_a_secret(monkeypatch, written):
    monkeypatch.setenv("SITE", "k3y9zq")
    auth = {"type": "apikey", "header": "Authorization", "apiKey": written}
    async with api_agent({"note": "you are k3y9zq"}, auth=auth) as (agent, _):
        assert (await agent.ok("api_call", endpoint="/"))["data"] == {"note": "you are [hidden]"}
