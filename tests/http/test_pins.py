import asyncio
import hashlib
import os
import shlex
import ssl
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trustme

from aptl_mcp_common import HTTPClient, ToolError
from support.agent import agent_for, config_with
from support.command import aptl, saved
from support.https import TokenIssuer, https_service
from support.outside import program

AUTH = {"type": "bearer", "token": "a-token"}


@asynccontextmanager
async def rebuildable(answer=None):
    """Yield a service whose `rebuild` gives it a new certificate, and returns that in PEM form."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    async with https_service(answer, context=context) as service:

        async def rebuild():
            certificate = trustme.CA().issue_cert("another.name")
            certificate.configure_cert(context)
            await service.drop_connections()
            service.requests.clear()
            return certificate.cert_chain_pems[0].bytes().decode()

        service.rebuild, service.pem = rebuild, await rebuild()
        yield service


async def outcome(url, **keys):
    async with HTTPClient(url, verify_ssl="if_ca_given", **{"auth": AUTH, **keys}) as client:
        try:
            return (await client.request("GET", "/")).status
        except ToolError as error:
            return str(error)


def digest(pem):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).digest()


def run_remedy(error):
    words = shlex.split(error.rpartition("with: ")[2])
    aptl(*words[words.index("trust") :])


async def test_wazuh_pins_the_first_certificate_and_takes_a_new_one_without_a_restart(monkeypatch):
    async with rebuildable({"hits": {"hits": [], "total": {"value": 0}}}) as service:
        for name in "WAZUH_INDEXER_URL", "WAZUH_API_URL":
            monkeypatch.setenv(name, service.url)
        for name in "INDEXER_USERNAME", "INDEXER_PASSWORD":
            monkeypatch.setenv(name, "canary-login")
        async with agent_for("indexer") as agent:
            await agent.ok("query", body={})
            await service.rebuild()

            error = (await agent.fails("query", body={}))["error"]
            assert "has changed" in error
            assert not service.requests

            run_remedy(error)
            await agent.ok("query", body={})
    assert Path(os.environ["APTL_STATE_DIR"], "known_certificates").read_text().count("\n") == 1


async def test_a_login_at_another_address_has_a_pin_of_its_own():
    async with rebuildable() as service, rebuildable({"data": {"token": "issued"}}) as issuer:
        url = issuer.url + TokenIssuer.LOGIN
        login = {"type": "wazuh-jwt", "username": "me", "password": "a-password", "auth_url": url}
        assert await outcome(service.url, auth=login) == 200
        await issuer.rebuild()

        assert f"The certificate of {issuer.url} has changed" in await outcome(service.url, auth=login)
        assert not issuer.requests


async def test_first_uses_at_once_lose_no_pin():
    async with rebuildable() as one, rebuildable() as other:
        urls = [one.url, other.url]
        assert await asyncio.gather(*(outcome(url, pin_file="a/pins") for url in urls * 6)) == [200] * 12

    assert sorted(line.split()[0] for line in Path("a/pins").read_text().splitlines()) == sorted(urls)


async def test_a_ca_file_or_an_opt_out_takes_the_place_of_the_pin():
    async with https_service() as service:
        aptl("trust", service.url, "00" * 32)

        assert "has changed" in await outcome(service.url)
        assert await outcome(service.url, ca_cert_path=service.ca_file) == 200
        async with HTTPClient(service.url, verify_ssl=False) as client:
            assert (await client.request("GET", "/")).status == 200


async def test_each_server_name_at_an_address_has_its_own_pin():
    async with rebuildable() as service:
        assert await outcome(service.url, tls_server_name="one.lab") == 200
        await service.rebuild()
        assert await outcome(service.url, tls_server_name="other.lab") == 200

        run_remedy(await outcome(service.url, tls_server_name="one.lab"))
        assert await outcome(service.url, tls_server_name="one.lab") == 200


async def test_what_openssl_prints_pins_a_certificate_in_advance():
    async with rebuildable() as service:
        command = [program("openssl"), "x509", "-noout", "-fingerprint", "-sha256"]
        printed = subprocess.run(
            command, input=service.pem, text=True, capture_output=True, check=True
        ).stdout
        aptl("trust", f"{service.url.upper()}/a/path", *printed.split(), "--file", "pins")
        assert Path("pins").read_text() == f"{service.url} {digest(service.pem).hex(':').upper()}\n"

        await service.rebuild()
        assert "has changed" in await outcome(service.url, pin_file="pins")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_pin_holds_after_its_file_is_edited_and_comments_are_kept(encoding):
    async with rebuildable() as service:
        text = f"# the läb\r\n\r\n  {service.url}/\t{digest(service.pem).hex()}  # indexer"
        saved(text.encode(encoding), "pins")
        assert await outcome(service.url, pin_file="pins") == 200
        await service.rebuild()

        run_remedy(await outcome(service.url, pin_file="pins"))
    assert Path("pins").read_text().startswith("# the läb\n")


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (
            lambda path: path.write_text("# pins\nhttps://127.0.0.1:1 AB:CD"),
            "line 2: write https://HOST:PORT",
        ),
        (lambda path: path.write_text("#" * 2**21), "larger than the limit"),
        (os.mkfifo, "not a file"),
        (lambda path: Path(f"{path}.lock").mkdir(), "Cannot change"),
    ],
    ids=["cut short", "huge", "pipe", "cannot be written"],
)
async def test_nothing_is_sent_while_the_pins_cannot_be_used(make, fault):
    make(Path("pins"))
    async with https_service() as service:
        assert fault in await outcome(service.url, pin_file="pins")
        assert not service.requests


@pytest.mark.parametrize(
    ("host", "key", "fault"),
    [
        ("http://lab", "00" * 32, "https://HOST:PORT"),
        ("https://lab:port", "00" * 32, "https://HOST:PORT"),
        ("https://lab", "00" * 20, "not a SHA-256 fingerprint"),
    ],
)
def test_trust_refuses_what_is_not_a_pin(host, key, fault):
    assert fault in aptl("trust", host, key, code=1).output


async def test_doctor_shows_the_pin_and_sends_nothing_after_a_change():
    async with rebuildable() as service:
        path = saved(config_with(api={"baseUrl": service.url, "auth": AUTH, "verify_ssl": "if_ca_given"}))
        first = await asyncio.to_thread(aptl, "doctor", path)
        assert f"{digest(service.pem).hex(':').upper()}, trusted on first use" in first.stdout
        await service.rebuild()

        assert " trust --file " in (await asyncio.to_thread(aptl, "doctor", path, code=1)).stdout
        assert not service.requests
