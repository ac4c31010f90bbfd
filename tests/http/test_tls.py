import os
import ssl
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trustme

from aptl_mcp_common import HTTPClient, ToolError
from support.agent import agent_for, config_with
from support.https import https_service
from support.outside import program


async def outcome(url, **tls):
    async with HTTPClient(url, **tls) as client:
        try:
            return (await client.request("GET", "/")).status
        except ToolError as error:
            return str(error)


async def test_by_default_the_system_is_trusted_and_no_one_else(monkeypatch):
    async with https_service() as service:
        assert "Set ca_cert_path" in await outcome(service.url)
        assert not service.requests

        monkeypatch.setenv("SSL_CERT_FILE", service.ca_file)
        assert await outcome(service.url) == 200


async def test_a_pinned_ca_is_the_only_one_trusted_whatever_the_environment_says(monkeypatch):
    async with https_service() as ours, https_service() as foreign:
        for name in "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
            monkeypatch.setenv(name, foreign.ca_file)

        assert await outcome(ours.url, ca_cert_path=ours.ca_file) == 200
        assert f"Only {ours.ca_file} is trusted" in await outcome(foreign.url, ca_cert_path=ours.ca_file)
        assert not foreign.requests


async def test_each_query_has_its_own_tls_and_an_opt_out_reaches_no_other():
    auth = {"type": "bearer", "token": "a-token"}
    async with https_service() as ours, https_service() as foreign:
        queries = {
            "pinned": {"url": "/"},
            "unchecked": {"url": foreign.url, "auth": auth, "verify_ssl": False},
            "inherits": {"url": foreign.url, "auth": auth},
            "own_ca": {"url": foreign.url, "auth": auth, "ca_cert_path": foreign.ca_file},
            "system": {"url": "/", "ca_cert_path": None},
        }
        async with agent_for(config_with(api=ours.api, queries=queries)) as agent:
            worked = [name for name in queries if (await agent.call(name))["success"]]

    assert worked == ["pinned", "unchecked", "own_ca"]


async def test_if_ca_given_verifies_exactly_when_there_is_a_ca():
    async with https_service() as ours, https_service() as foreign:
        assert await outcome(foreign.url, verify_ssl="if_ca_given", ca_cert_path="") == 200
        assert "refused" in await outcome(foreign.url, verify_ssl="if_ca_given", ca_cert_path=ours.ca_file)


async def test_a_certificate_for_another_name_needs_that_name():
    async with https_service(name="indexer.lab") as service:
        pin = {"ca_cert_path": service.ca_file}

        assert "Set tls_server_name" in await outcome(service.url, **pin)
        assert "Set tls_server_name" in await outcome(service.url, **pin, tls_server_name="other.lab")
        assert await outcome(service.url, **pin, tls_server_name="indexer.lab") == 200


async def test_an_expired_certificate_is_refused():
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1, tzinfo=UTC)).configure_cert(context)
    async with https_service(ca=ca, context=context) as service:
        assert "Renew" in await outcome(service.url, ca_cert_path=service.ca_file)


async def test_a_certificate_from_a_bare_openssl_command_can_be_pinned():
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab -keyout key -out cert"
    subprocess.run([program("openssl"), *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    async with https_service(context=context) as service:
        assert await outcome(service.url, ca_cert_path="cert") == 200


async def test_a_server_starts_without_its_ca_and_works_once_the_file_is_right():
    async with (
        https_service() as service,
        agent_for(config_with(api={**service.api, "ca_cert_path": "ca.pem"})) as agent,
    ):
        assert "ca.pem: No such file" in (await agent.fails("api_call", endpoint="/"))["error"]
        Path("ca.pem").write_text("not a certificate")
        assert "holds no certificate" in (await agent.fails("api_call", endpoint="/"))["error"]
        Path("ca.pem").write_bytes(trustme.CA().cert_pem.bytes())
        assert "refused" in (await agent.fails("api_call", endpoint="/"))["error"]
        Path("ca.pem").write_bytes(Path(service.ca_file).read_bytes())
        await agent.ok("api_call", endpoint="/")


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace("\n", "\r\n").encode(),
        lambda pem: pem.encode("utf-8-sig"),
        lambda pem: f"Émis par le labo\n{pem}".rstrip().encode(),
        lambda pem: trustme.CA().cert_pem.bytes() + pem.encode(),
    ],
    ids=["crlf", "bom", "comment", "bundle"],
)
async def test_a_ca_file_works_as_people_save_it(saved):
    async with https_service() as service:
        Path("ca.crt").write_bytes(saved(Path(service.ca_file).read_text()))
        assert await outcome(service.url, ca_cert_path="ca.crt") == 200


@pytest.mark.parametrize(
    ("make", "fault"),
    [(lambda path: path.write_bytes(bytes(2**22 + 1)), "larger than the limit"), (os.mkfifo, "not a file")],
    ids=["huge", "pipe"],
)
async def test_a_ca_file_without_an_end_is_refused(make, fault):
    make(Path("ca.pem"))
    async with https_service() as service:
        assert fault in await outcome(service.url, ca_cert_path="ca.pem")


async def test_plain_http_needs_no_ca_even_if_one_is_configured():
    async with (
        https_service(tls=False) as service,
        agent_for(config_with(api={"baseUrl": service.url, "ca_cert_path": "${NO_SUCH_CA}"})) as agent,
    ):
        await agent.ok("api_call", endpoint="/")
