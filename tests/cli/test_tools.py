"""`list`, `tools` and `call`."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from mcp import Client, StdioServerParameters

from aptl_mcp_common.config.shipped import shipped_configs
from support.agent import config_with
from support.command import aptl, aptl_json, saved
from support.https import Answer

KINDS = {"text": "string", "count": "integer", "all": "boolean", "tags": "array", "extra": "object"}
ECHO = {
    "description": "Echoes.",
    "method": "POST",
    "url": "/echo",
    "arguments": {name: {"type": kind} for name, kind in KINDS.items()},
    "body": {name: f"{{{name}}}" for name in KINDS},
}
OFFLINE = {"baseUrl": "https://siem.invalid"}


def test_list_names_each_shipped_server_whatever_the_env_file_holds():
    Path(".env").write_bytes(b"\xff")

    servers = {one["name"]: one for one in aptl_json("list")}

    assert list(servers) == list(shipped_configs())
    assert servers["red"]["variables"] == [
        *["RED_EXEC", "RED_CONTAINER", "RED_EXEC_USER", "RED_NAMESPACE", "RED_POD_CONTAINER"],
        *["RED_SSH_HOST", "RED_SSH_PORT", "RED_SSH_USER", "RED_SSH_KEY"],
    ]
    assert [line.split()[0] for line in aptl("list").stdout.splitlines()[1:]] == list(servers)


def test_tools_shows_arguments_and_their_cost():
    query = {
        "description": "Gets é.",
        "url": "/{id}",
        "read_only": True,
        "arguments": {"id": {"type": "integer"}},
    }
    path = saved(config_with(api=OFFLINE, queries={"get": query}, server={"instructions": "Hi."}))
    sent = (
        '{"name":"lab_get","description":"Gets é.","inputSchema":{"additionalProperties":false,'
        '"properties":{"id":{"type":"integer"}},"required":["id"],"type":"object"}}'
    )

    listing = aptl_json("tools", path)
    assert listing["instructions"].endswith("lab_*: Hi.")
    assert listing["received_characters"] > listing["characters"] + len('"readOnlyHint":true')
    assert aptl("tools", path).stdout.splitlines()[:-1] == [
        f"lab_get  (reads, {len(sent)} characters)",
        "  Gets é.",
        "    id (integer, required)",
        "",
        f"1 tool, {len(sent) + len(listing['instructions'])} characters with the server's instructions",
    ]


def test_tools_shows_what_serve_offers_for_several_targets_and_patterns():
    flags = ["registry", "knowledge", "--tool", "search_v*,get_cve"]

    async def served():
        command = StdioServerParameters(
            command=sys.executable, args=["-m", "aptl_mcp_common", "serve", *flags], env=dict(os.environ)
        )
        async with Client(command) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            return names, client.instructions, await client.call_tool("knowledge_index_status", {})

    names, instructions, hidden = asyncio.run(served())

    listing = aptl_json("tools", *flags)
    assert names == ["registry_search_vulnerabilities", "registry_search_vendors", "knowledge_get_cve"]
    assert ([tool["name"] for tool in listing["tools"]], listing["instructions"]) == (names, instructions)
    assert "There is no tool" in hidden.content[0].text
    assert "Did you mean get_cve?" in aptl("tools", "knowledge", "--tool", "get_cv", code=1).stderr


def test_a_tool_that_is_switched_off_is_neither_listed_nor_called():
    queries = {name: {"url": "/"} for name in ("one", "two", "three")}
    path = saved(config_with(api=OFFLINE, queries=queries, server={"disabled_tools": ["one", "lab_two"]}))

    assert [tool["name"] for tool in aptl_json("tools", path)["tools"]] == ["lab_three"]
    assert "no tool named lab_one" in aptl_json("call", path, "one", code=1)["error"]


@pytest.mark.parametrize("tool", ["echo", "lab_echo"])
def test_call_reads_each_value_as_its_declared_type(tool, serve_https):
    service = serve_https(lambda request: request.json)
    path = saved(config_with(api=service.api, queries={"echo": ECHO}))

    reply = aptl_json("call", path, tool, "text=007=x", "count=7", "all=true", 'tags=["é"]', 'extra={"a":1}')

    assert reply["data"] == {"text": "007=x", "count": 7, "all": True, "tags": ["é"], "extra": {"a": 1}}


def test_a_failed_call_fails_the_command_and_its_text_stays_text(serve_https):
    service = serve_https(Answer({"error": "no \x1b[2J\x9b"}, 404))
    path = saved(config_with(api=service.api, queries={"echo": ECHO}))

    printed = aptl("call", path, "echo", code=1).stdout

    assert not {"\x1b", "\x9b"} & set(printed)
    assert json.loads(printed)["data"] == {"error": "no \x1b[2J\x9b"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eco"], "Did you mean lab_echo?"),
        (["echo", "cont=1"], "Did you mean count?"),
        (["echo", "count=many"], "count: the value is not of type 'integer'"),
        (["echo", "text=ls", "hunter2"], "Argument 2 is not key=value"),
        (["echo", "text=caf\udce9"], "not UTF-8"),
        (["echo", "text=a", "text=b"], "text is given twice"),
    ],
)
def test_a_mistake_in_a_call_is_named(words, message):
    path = saved(config_with(api=OFFLINE, queries={"echo": ECHO}))

    assert message in aptl("call", path, *words, code=1).output


def test_call_runs_a_command_over_ssh(box):
    path = saved(config_with(containers={"box": box.container()}))

    output = aptl_json("call", path, "run_command", "command=echo é; exit 3")["output"]

    assert (output["stdout"], output["code"]) == ("é\n", 3)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_call_ends_its_command(stop, box):
    path, pipe = saved(config_with(containers={"box": box.container()})), box.home / f"started-{stop}"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    words = ["call", path, "run_command", f"command=sh -c 'echo $$ > {pipe}; exec sleep 600'"]

    with subprocess.Popen([sys.executable, "-m", "aptl_mcp_common", *words], stderr=subprocess.PIPE) as call:
        remote = psutil.Process(int(pipe.read_text()))
        call.send_signal(stop)

        assert (call.stderr.read().strip(), call.wait()) == (b"Aborted!", 1)
    assert not psutil.wait_procs([remote], timeout=30)[1]
