import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from mcp import Client, StdioServerParameters

from aptl_mcp_common.serving.mcp.stdio import MAX_MESSAGE_BYTES
from support.command import aptl

PROGRAM = """
import asyncio, subprocess, sys, threading
from aptl_mcp_common import Tool, start_server

async def noisy(arguments, context):
    print("stray print", flush=True)
    subprocess.run("cat; echo stray child", shell=True)
    return {"text": "é" * 200_000}

async def hang(arguments, context):
    try:
        print("hanging", file=sys.stderr, flush=True)
        await asyncio.Event().wait()
    finally:
        print("tidied", file=sys.stderr)

start_server(
    {
        "server": {"name": "${NAME:-test}", "toolPrefix": "lab", "max_reply_chars": 300_000},
        "api": {"baseUrl": "https://siem.invalid"},
    },
    tools=[Tool("noisy", "Prints.", noisy), Tool("hang", "Hangs.", hang)],
    after_call=lambda call: threading.Event().wait(),
)
"""
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


def request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"


def send(server, line):
    server.stdin.write(line)
    server.stdin.flush()


def ask(server, line):
    send(server, line)
    return json.loads(server.stdout.readline())


@contextmanager
def started(*flags, stdin=PIPE, stdout=PIPE):
    command = [sys.executable, "-c", PROGRAM, *flags]
    with subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=PIPE, encoding="utf-8") as server:
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def greeted():
    with started() as server:
        ask(server, request(0, "initialize", **HELLO))
        send(server, '{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        yield server


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_both_eras_of_the_protocol_carry_a_long_reply(mode, version):
    server = StdioServerParameters(command=sys.executable, args=["-c", PROGRAM], env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        result = await client.call_tool("lab_noisy", {})

        assert client.protocol_version == version
    assert json.loads(result.content[0].text)["text"] == "é" * 200_000


def test_stray_output_goes_to_stderr():
    with greeted() as server:
        assert ask(server, request(1, "tools/call", name="lab_noisy"))["id"] == 1
        assert server.communicate() == ("", "stray print\nstray child\n")


@pytest.mark.parametrize("stop", ["stdin", "stdout", signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_the_server_tidies_up_and_ends_in_mid_call(stop):
    with greeted() as server:
        send(server, request(1, "tools/call", name="lab_hang"))
        assert server.stderr.readline() == "hanging\n"
        if stop == "stdin":
            server.stdin.close()
        elif stop == "stdout":
            server.stdout.close()
            send(server, request(2, "ping"))
        else:
            server.send_signal(stop)

        assert server.stderr.read() == "tidied\n"
        assert server.wait() == 0


def test_stdin_may_be_a_file_and_the_env_file_flag_is_read():
    Path("lab.env").write_text("NAME=from-flag")
    Path("requests").write_text(request(0, "initialize", **HELLO))
    with Path("requests").open() as requests, started("--env-file", "lab.env", stdin=requests) as server:
        assert json.loads(server.stdout.read())["result"]["serverInfo"]["name"] == "from-flag"
        assert server.wait() == 0


def test_sigterm_ends_a_server_whose_stdout_is_a_file():
    with Path("replies").open("w") as replies, started(stdout=replies) as server:
        send(server, request(0, "initialize", **HELLO) + request(1, "tools/call", name="lab_hang"))
        assert server.stderr.readline() == "hanging\n"
        server.terminate()

        assert server.wait(timeout=30) == 0
    assert json.loads(Path("replies").read_text().splitlines()[0])["id"] == 0


def test_an_oversized_message_gets_one_error_and_the_next_is_served():
    params = f'"params":{{"name":"lab_noisy","arguments":{{"id":5,"a":"{"x" * MAX_MESSAGE_BYTES}","id":6}}}}'
    with greeted() as server:
        for line, number in [
            (f'{{"jsonrpc": "2.0", "id": 7, "method": "tools/call", {params}}}\n', 7),
            (f'{{"method":"tools/call",{params},"jsonrpc":"2.0","id":"é-8"}}\r\n', "é-8"),
            (f"{{{params}}}\n", None),
        ]:
            reply = ask(server, line)

            assert (reply["id"], reply["error"]["code"]) == (number, -32600)
            assert str(MAX_MESSAGE_BYTES) in reply["error"]["message"]
        assert ask(server, request(9, "ping")) == {"jsonrpc": "2.0", "id": 9, "result": {}}


def test_each_line_gets_its_answer_when_all_arrive_at_once_with_the_end_of_input():
    other_revision = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    lines = [
        request(0, "initialize", **HELLO),
        '{"jsonrpc":"2.0","method":"notifications/initialized"}\n',
        "no JSON\n",
        request(None, "ping"),
        '{"jsonrpc":"1.0","id":1,"method":"ping"}\n',
        request(2, "tools/call", name="lab_noisy", _meta=other_revision),
        request(3, "tools/list"),
    ]
    with started() as server:
        replies = [json.loads(line) for line in server.communicate("".join(lines))[0].splitlines()]

    codes = [(reply["id"], reply.get("error", {}).get("code")) for reply in replies]
    assert codes == [(0, None), (None, -32600), (1, -32600), (2, -32600), (3, None)]


def test_a_cancel_that_arrives_with_its_request_stops_the_call():
    cancel = '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}\n'
    with greeted() as server:
        send(server, request(1, "tools/call", name="lab_hang") + cancel)

        assert [server.stderr.readline() for _ in range(2)] == ["hanging\n", "tidied\n"]
        assert ask(server, request(2, "ping"))["id"] == 2


def test_large_replies_stay_whole_while_the_client_is_not_reading():
    with greeted() as server:
        send(server, "".join(request(number, "tools/call", name="lab_noisy") for number in (1, 2, 3)))
        assert [server.stderr.readline() for _ in range(6)].count("stray child\n") == 3
        replies = [json.loads(server.stdout.readline()) for _ in range(3)]
    assert sorted(reply["id"] for reply in replies) == [1, 2, 3]


def test_a_shell_server_imports_asyncssh_before_any_call():
    box = {"container_ip": "127.0.0.1", "ssh_user": "nobody", "ssh_key": "unused"}
    config = {"server": {"name": "lab", "toolPrefix": "lab"}, "containers": {"box": box}}
    program = f"from aptl_mcp_common import start_server; start_server({config})"
    command = [sys.executable, "-X", "importtime", "-c", program]
    with subprocess.Popen(command, stdin=PIPE, stderr=PIPE, text=True) as server:
        try:
            assert any(line.endswith(" asyncssh\n") for line in server.stderr)
        finally:
            server.kill()


def test_an_entry_point_takes_the_flags_of_serve():
    with started("--tool", "noisy", "--approve", "noisy", "--caller", "red-1") as server:
        ask(server, request(0, "initialize", **HELLO))
        assert [tool["name"] for tool in ask(server, request(1, "tools/list"))["result"]["tools"]] == [
            "lab_noisy"
        ]
        send(server, request(2, "tools/call", name="lab_noisy"))
        while not (waiting := aptl("approvals", "list", "--json").stdout.splitlines()):
            assert server.poll() is None
        assert [(one["caller"], one["tool"]) for one in map(json.loads, waiting)] == [("red-1", "lab_noisy")]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--readonly"], "--read-only"),
        (["wazuh"], "wazuh"),
        (["--tool", "nosy"], "noisy"),
        (["--console"], "--http"),
    ],
)
def test_an_entry_point_refuses_what_it_would_not_honour(flags, named):
    ended = subprocess.run([sys.executable, "-c", PROGRAM, *flags], capture_output=True, text=True, input="")
    assert (bool(ended.returncode), named in ended.stderr, "Traceback" in ended.stderr) == (True, True, False)


def test_a_program_with_flags_of_its_own_passes_argv_and_keeps_its_own_guards():
    program = PROGRAM.replace("    tools=", "    argv=sys.argv[2:], read_only=True, tools=")
    requests = request(0, "initialize", **HELLO) + request(1, "tools/list")
    with subprocess.Popen(
        [sys.executable, "-c", program, "--mine", "--caller", "x"], stdin=PIPE, stdout=PIPE, text=True
    ) as server:
        ask(server, requests)
        names = [tool["name"] for tool in json.loads(server.stdout.readline())["result"]["tools"]]
    assert "lab_api_info" in names
    assert "lab_noisy" not in names
