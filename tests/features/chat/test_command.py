"""`aptl-mcp chat`: what it offers, what stops it from starting, a remote server, and `doctor`."""

import asyncio
from functools import partial
from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, Runtime, serve_http
from aptl_mcp_common.features.chat.agent import SHELL_TOOL_NAMES
from aptl_mcp_common.features.chat.settings import ChatSettings
from support.agent import config_with
from support.chat import (
    PROVIDER_KEY,
    Tools,
    calls,
    chunk,
    in_turn,
    offered,
    provider_variables,
    results,
    says,
    stream,
)
from support.command import aptl, saved
from support.https import Answer, https_service
from support.shared_lab import IDLE_API, TOKEN, recorded

BOX = {
    "container_ip": "127.0.0.1",
    "ssh_user": "tester",
    "ssh_password": "never-sent",
    "transfer_folder": ".",
}
SHELL = config_with(server={"name": "shell", "toolPrefix": "box"}, containers={"box": BOX})


def write_variables(**variables):
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))


async def run(*words, code=0):
    """Run the command in a thread, so that this test's servers can answer it."""
    return await asyncio.to_thread(partial(aptl, *words, code=code))


@pytest.fixture
async def provider():
    async with https_service(says("Hello.")) as service:
        write_variables(**provider_variables(service))
        yield service


@pytest.fixture
async def remote(provider):
    """A real MCP server, with shell tools beside the others."""
    tools, url = Tools(), asyncio.Future()
    runtime = Runtime(IDLE_API, SHELL, tools=tools.all)
    serving = asyncio.create_task(
        serve_http(runtime, "127.0.0.1:0", token=TOKEN, on_listening=url.set_result)
    )
    write_variables(**provider_variables(provider), MCP_URL=await url, MCP_SERVER_TOKEN=TOKEN)
    yield tools
    serving.cancel()
    await asyncio.wait([serving])


@pytest.mark.parametrize(("key", "url"), [("LLM_API_KEY", "LLM_BASE_URL"), ("MCP_SERVER_TOKEN", "MCP_URL")])
async def test_a_found_env_file_cannot_choose_where_our_key_goes(provider, monkeypatch, key, url):
    write_variables(**provider_variables(provider) | {url: provider.url})
    monkeypatch.setenv(key, "the-operators-own-key")

    result = await run("chat", saved(IDLE_API), "--ask", "What is there?", code=1)

    assert ("--env-file" in result.stderr, provider.requests) == (True, [])


@pytest.mark.parametrize(
    ("variables", "statement"),
    [
        ({"LLM_BASE_URL": "http://model.invalid/v1", "LLM_API_KEY": "k3y"}, "LLM_PROTECTED_NETWORK"),
        ({"LLM_BASE_URL": f"http://model.invalid/v1?key={TOKEN}"}, "LLM_PROTECTED_NETWORK"),
        ({"MCP_URL": "http://mcp.invalid/mcp", "MCP_SERVER_TOKEN": "k3y"}, "MCP_PROTECTED_NETWORK"),
    ],
)
def test_a_key_crosses_the_network_in_clear_only_if_the_operator_says_it_is_protected(variables, statement):
    keyless = {"LLM_BASE_URL": "http://model.invalid/v1", "LLM_MODEL": "some-model"}

    with pytest.raises(ConfigError, match=f"{statement}=true"):
        ChatSettings.read(keyless | variables)
    assert ChatSettings.read(keyless | variables | {statement: "true"}).secrets


async def test_ask_prints_the_answer_and_the_activity(provider):
    provider.answer = in_turn(calls("lab_api_info"), says("It is idle.\x1b[2J"))

    result = await run("chat", saved(IDLE_API), "--ask", "What is there?")

    assert result.stdout == "It is idle.\\u001b[2J\n\nTools used: lab_api_info.\n"
    assert result.stderr == "[Calling lab_api_info]\n"
    assert [(call["caller"], call["tool"]) for call in recorded()] == [("local", "lab_api_info")]


async def test_ask_starts_a_new_line_for_activity_and_for_an_error(provider):
    half = stream(chunk(content="Half"), done=False)
    provider.answer = in_turn(calls("lab_api_info", text="Let me look."), half)

    result = await run("chat", saved(IDLE_API), "--ask", "What is there?", code=1)

    assert result.stdout == "Let me look.\n\nHalf\n"
    assert result.stderr.startswith("\n[Calling lab_api_info]\nError: ")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["lab_api_info"]),
        (["--tool", "*"], ["lab_api_info"]),
        (["--allow-writes"], ["lab_api_call", "lab_api_info"]),
        (["--tool", "read_file"], ["box_read_file"]),
        (["--tool", "box_run_command", "--allow-writes"], ["box_run_command"]),
    ],
)
async def test_a_shell_servers_tools_are_offered_only_by_name(provider, flags, expected):
    await run("chat", saved(IDLE_API), saved(SHELL, "shell.json"), *flags, "--ask", "Hi")

    assert sorted(offered(provider.last)) == expected


def test_the_names_of_the_shell_tools_are_all_known():
    assert {entry.tool.name for entry in Runtime(SHELL).catalog.entries.values()} == {
        "info",
        *SHELL_TOOL_NAMES,
    }


async def test_a_remote_servers_reads_are_used_and_recorded_on_both_sides(provider, remote):
    provider.answer = in_turn(calls("lab_echo", "lab_change", arguments='{"text": "hi"}'), says("Done."))

    await run("chat", "--ask", "Hi")

    assert offered(provider.last) == ["lab_api_info", "lab_echo", "lab_wait"]
    assert results(provider.last)[0] == {"success": True, "text": "hi"}
    assert remote.ran == [{"text": "hi"}]
    assert {call["caller"] for call in recorded() if call["tool"] == "lab_echo"} == {"local", "token"}
    provider.answer = says("Hello.")
    assert "of them only read" in (await run("doctor")).stdout


async def test_a_remote_tool_that_is_not_marked_as_a_read_is_a_write(provider, remote, monkeypatch):
    monkeypatch.setattr("mcp.types.ToolAnnotations", lambda **hints: None)

    assert "No tool is left" in (await run("chat", "--ask", "Hi", code=1)).stderr


async def test_bomhorts_key_is_never_sent_to_the_remote_server(provider):
    async with https_service(Answer(status=401), tls=False) as server:
        write_variables(**provider_variables(provider), MCP_URL=server.url, MCP_API_KEY="bomhorts-key")
        result = await run("chat", "--ask", "Hi", code=1)

    assert "MCP_SERVER_TOKEN" in result.stderr
    assert server.requests
    assert "bomhorts-key" not in str(server.requests)


@pytest.mark.parametrize(
    ("variables", "words", "cause"),
    [
        ({"LLM_BASE_URL": ""}, ["--ask", "Hi"], "Set LLM_BASE_URL"),
        ({"MAX_TOOL_ROUNDS": "many"}, ["--ask", "Hi"], "MAX_TOOL_ROUNDS: "),
        ({"LLM_CA_CERT": "absent.pem"}, ["--http", "127.0.0.1:0"], "LLM_CA_CERT: cannot read absent.pem"),
        ({"MCP_URL": "http://127.0.0.1:1"}, ["--ask", "Hi"], "either targets"),
        ({"APTL_MCP_TOKEN": TOKEN}, ["--http", "127.0.0.1:0"], "Set AGENT_API_KEY"),
        ({"AGENT_API_KEY": "short"}, ["--http", "127.0.0.1:0"], "AGENT_API_KEY must have at least 32"),
        ({}, ["--ask", "Hi", "--tool", "api_call"], "--allow-writes"),
    ],
)
def test_a_bad_setting_stops_the_start(variables, words, cause):
    write_variables(**{"LLM_BASE_URL": "https://llm.invalid/v1", "LLM_MODEL": "m", **variables})

    assert cause in aptl("chat", saved(IDLE_API), *words, code=1).stderr


def test_more_than_128_tools_stop_the_start():
    write_variables(LLM_BASE_URL="https://llm.invalid/v1", LLM_MODEL="m")
    queries = {f"q{n}": {"url": "/", "read_only": True} for n in range(129)}

    error = aptl("chat", saved({**IDLE_API, "queries": queries}), "--ask", "Hi", code=1).stderr

    assert "129 tools" in error
    assert "--tool" in error


async def test_doctor_checks_the_provider(provider):
    provider.answer = in_turn(calls("ping"), says("No."), Answer({"error": {"message": PROVIDER_KEY}}, 404))

    assert "It calls a tool" in (await run("doctor")).stdout
    assert "did not call the tool" in (await run("doctor")).stdout
    failed = (await run("doctor", code=1)).stdout
    assert "answered 404" in failed
    assert PROVIDER_KEY not in failed
