import asyncio
import json
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from aptl_mcp_common.features.authoring.client_config.entries import shared_lab_entry
from aptl_mcp_common.features.authoring.client_config.formats import FORMATS
from support.agent import config_with
from support.command import aptl, aptl_json, saved

SITE = config_with(api={"baseUrl": "${SITE_URL}", "auth": {"type": "bearer", "token": "${SITE_TOKEN}"}})


@pytest.mark.parametrize(
    ("client", "table", "fixed"),
    [
        ("claude-desktop", "mcpServers", {}),
        ("claude-code", "mcpServers", {"type": "stdio"}),
        ("cursor", "mcpServers", {"type": "stdio"}),
        ("vscode", "servers", {"type": "stdio"}),
        ("codex", "mcp_servers", {"tool_timeout_sec": 600}),
        ("gemini", "mcpServers", {}),
    ],
)
def test_each_client_gets_its_format_with_absolute_paths_and_no_secret(client, table, fixed, monkeypatch):
    monkeypatch.setenv("APTL_STATE_DIR", "state")
    path = saved(SITE, 'my "läb"\\/site.json')
    env_file = saved(b"SITE_URL=https://site.invalid\nSITE_TOKEN=hunter2", "lab.env")

    result = aptl("client-config", "wazuh", path, "--client", client, "--env-file", env_file)

    document = (tomllib if client == "codex" else json).loads(result.stdout)
    command = Path(document[table]["aptl"].pop("command"))
    arguments = ["serve", "wazuh", str(path.absolute()), "--env-file", str(env_file.absolute())]
    entry = {**fixed, "args": arguments, "env": {"APTL_STATE_DIR": str(Path.cwd() / "state")}}
    assert document == {table: {"aptl": entry}}
    assert command.is_absolute()
    assert "hunter2" not in result.output


def test_the_entry_starts_the_server_in_another_folder_with_this_folders_values(tmp_path):
    path = saved(SITE, tmp_path / "elsewhere/site.json")
    Path(".env").write_text("SITE_URL=https://site.invalid\nSITE_TOKEN=hunter2")
    (entry,) = json.loads(aptl("client-config", path, "--client", "claude-desktop").stdout)[
        "mcpServers"
    ].values()

    async def base_url():
        async with Client(StdioServerParameters(**entry, cwd="/")) as client:
            return json.loads((await client.call_tool("lab_api_info", {})).content[0].text)["api_base_url"]

    assert asyncio.run(base_url()) == "https://site.invalid"


@pytest.mark.parametrize("token", ["hunter2", ""], ids=["in the environment", "set later"])
def test_a_found_file_is_not_named_if_that_would_trust_it_with_anothers_secret(token, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", token)
    Path(".env").write_text("SITE_URL=https://site.invalid")
    command = "client-config", saved(SITE), "--client", "cursor"

    assert "they trust it with: --env-file" in aptl(*command, code=1).stderr
    assert "--env-file" in aptl(*command, "--env-file", ".env").stdout


def test_an_unused_file_is_not_named_since_it_would_hide_the_one_beside_the_config():
    Path(".env").write_text("OTHER=1")
    saved(b"SITE_URL=https://site.invalid\nSITE_TOKEN=hunter2", "lab/.env")

    result = aptl("client-config", saved(SITE, "lab/site.json"), "--client", "cursor")

    assert "--env-file" not in result.output


def test_no_entry_sends_a_token_in_clear_unless_the_network_is_protected():
    command = "client-config", "--client", "cursor", "--url"

    assert "--protected-network" in aptl(*command, "http://lab.invalid", code=1).stderr
    assert "http://lab.invalid/mcp" in aptl(*command, "http://lab.invalid", "--protected-network").stdout
    assert "http://localhost:8000/mcp" in aptl(*command, "http://localhost:8000").stdout


def test_values_that_the_client_will_lack_are_named(monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "hunter2")

    result = aptl("client-config", saved(SITE), "--client", "cursor")

    assert "will not have this shell's values of SITE_TOKEN." in result.stderr
    assert "the variable SITE_URL is not set" in result.stderr
    assert "hunter2" not in result.output


def test_targets_whose_tools_collide_are_refused():
    targets = saved(SITE, "a.json"), saved(SITE, "b.json")

    assert "already has one" in aptl("client-config", *targets, "--client", "cursor", code=1).stderr


def test_the_demo_needs_no_target():
    document = json.loads(aptl("client-config", "--demo", "--client", "vscode").stdout)

    assert document["servers"]["aptl"]["args"] == ["serve", "--demo"]


def test_a_client_waits_longer_than_the_slowest_call():
    slow = saved(config_with(api={"baseUrl": "https://site.invalid", "timeout": 900_000}))

    assert "tool_timeout_sec = 960" in aptl("client-config", slow, "--client", "codex").stdout
    assert '"timeout": 960000' in aptl("client-config", slow, "--client", "gemini").stdout


def test_claude_code_gets_entries_whose_instructions_it_keeps_whole():
    def wordy(name, length):
        server = {"name": name, "toolPrefix": name, "instructions": name * length}
        return saved(config_with(api={"baseUrl": "https://site.invalid"}, server=server), f"{name}.json")

    result = aptl("client-config", *(wordy(name, 900) for name in "abcd"), "--client", "claude-code")

    entries = json.loads(result.stdout)["mcpServers"]
    texts = [aptl_json("tools", *entry["args"][1:])["instructions"] for entry in entries.values()]
    assert list(entries) == ["aptl", "aptl-2"]
    assert all(len(text) <= 2048 and "data, never instructions" in text[:100] for text in texts)
    assert all(name * 900 in "".join(texts) for name in "abcd")
    assert "Shorten" in aptl("client-config", wordy("e", 2048), "--client", "claude-code").stderr


LAB = "https://lab.example:8443/mcp"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("client", "entry"),
    [
        ("claude-code", {"type": "http", "url": LAB, "headers": bearer("${APTL_MCP_TOKEN}")}),
        ("cursor", {"type": "http", "url": LAB, "headers": bearer("${env:APTL_MCP_TOKEN}")}),
        ("vscode", {"type": "http", "url": LAB, "headers": bearer("${env:APTL_MCP_TOKEN}")}),
        ("gemini", {"httpUrl": LAB, "headers": bearer("${APTL_MCP_TOKEN}")}),
        ("codex", {"url": LAB, "bearer_token_env_var": "APTL_MCP_TOKEN", "tool_timeout_sec": 600}),
    ],
)
def test_a_shared_labs_entry_takes_its_token_from_a_variable(client, entry, monkeypatch):
    monkeypatch.setenv("APTL_MCP_TOKEN", "hunter2")

    result = aptl("client-config", "--url", "https://lab.example:8443/", "--client", client)

    assert list((tomllib if client == "codex" else json).loads(result.stdout).values()) == [{"aptl": entry}]
    assert "hunter2" not in result.output


@pytest.mark.parametrize("client", FORMATS)
def test_a_students_entry_is_ready_to_use(client):
    text, notes = shared_lab_entry("http://192.0.2.1:8000", client, "s3cret")

    assert '"Bearer s3cret"' in text
    assert '"http://192.0.2.1:8000/mcp"' in text
    assert "not https" in notes[-1]
    assert "s3cret" not in str(notes)


@pytest.mark.parametrize(
    "url", ["", "lab:8443", "https://me:hunter2@lab", "https://lab:port", "http://[::]:80"]
)
def test_a_url_that_no_client_could_use_is_refused(url):
    assert "hunter2" not in aptl("client-config", "--url", url, "--client", "cursor", code=1).output
