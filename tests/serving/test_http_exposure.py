"""A server puts no token on the network in the clear, and admits no caller that its operator did not name."""

from pathlib import Path

import httpx2
import pytest
import trustme

from aptl_mcp_common import ConfigError, Runtime
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings
from support.classroom import add, classroom
from support.command import aptl, saved
from support.shared_lab import ACCEPT, IDLE_API, INITIALIZE, TOKEN, bearer


def make_server(address, **settings):
    """Check the settings. Nothing listens."""
    return HttpServer(Runtime(IDLE_API), HttpSettings(address=address, **{"token": TOKEN, **settings}), [])


@pytest.mark.parametrize("address", ["0.0.0.0:8000", "[::]:8000", "192.0.2.1:8000", "0:8000"])
def test_plain_http_beyond_loopback_needs_the_operators_word(address):
    trustme.CA().issue_cert("lab.example").private_key_and_cert_chain_pem.write_to_path("chain.pem")

    with pytest.raises(ConfigError, match=r"--tls-cert.*--protected-network"):
        make_server(address)
    make_server(address, protected_network=True)
    make_server(address, tls_cert=Path("chain.pem"))


@pytest.mark.parametrize("command", ["serve", "chat"])
def test_the_commands_pass_the_statement_on(command, monkeypatch):
    variables = {"APTL_MCP_TOKEN": TOKEN, "AGENT_API_KEY": TOKEN, "LLM_MODEL": "m"}
    for name, value in (variables | {"LLM_BASE_URL": "https://llm.invalid"}).items():
        monkeypatch.setenv(name, value)
    # No machine has this address, so a server that is allowed to listen there fails to.
    arguments = [command, saved(IDLE_API), "--http", "192.0.2.1:8000"]

    assert "in the clear" in aptl(*arguments, code=1).stderr
    assert "Cannot listen" in aptl(*arguments, "--protected-network", code=1).stderr


def test_a_stray_env_file_adds_no_caller_to_an_access_file():
    add("red-1")
    Path(".env").write_text(f"APTL_MCP_TOKEN={TOKEN}\n")

    with pytest.raises(ConfigError, match="--env-file"):
        make_server("localhost:0", token=None, access_file=Path("access.json"))


@pytest.mark.anyio
async def test_a_client_with_a_wrong_token_is_told_so_even_if_it_falls_back_on_oauth():
    add("red-1")
    async with classroom(IDLE_API) as lab, httpx2.AsyncClient(trust_env=False) as client:
        refusal = await client.post(lab.url, headers=ACCEPT | bearer(), json=INITIALIZE)
        registration = await client.post(lab.url.replace("/mcp", "/register"), json={})

    assert 'error="invalid_token"' in refusal.headers["www-authenticate"]
    assert "token is wrong" in refusal.json()["error"]["message"]
    assert "token is wrong" in registration.json()["error_description"]
