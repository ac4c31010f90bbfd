"""A server with more connections or protocol sessions than it has room for answers each of them."""

import json
import resource
import socket
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from aptl_mcp_common.serving.mcp import protocol_sessions
from support.shared_lab import ACCEPT, HELLO, INITIALIZE, add_caller, bearer, shared_lab

DESCRIPTORS, PLACES = 100, 40
HEADERS = ACCEPT | {"content-type": "application/json"}
PING = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
# It is never dialled. Only a server with shells keeps protocol sessions.
SHELLS = {
    "server": {"name": "shells", "toolPrefix": "box"},
    "containers": {"box": {"container_ip": "box.invalid", "ssh_user": "me"}},
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    tokens = [add_caller(folder, f"caller-{number}", "--server", "*") for number in range(PLACES)]
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, before[1]))
        try:
            lab = stack.enter_context(shared_lab(folder, [SHELLS], token=None))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)
        lab.tokens, lab.server = tokens, psutil.Process(lab.process.pid)
        lab.raised_limit, _ = lab.server.rlimit(psutil.RLIMIT_NOFILE)
        lab.server.rlimit(psutil.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        yield lab


@pytest.fixture
def connect(lab):
    def connect():
        connection = HTTPConnection(urlsplit(lab.url).netloc, timeout=30)
        stack.callback(connection.close)
        connection.connect()
        return connection

    with ExitStack() as stack:
        yield connect


def send(connection, token, body=INITIALIZE, session=None):
    headers = HEADERS | bearer(token) | ({"mcp-session-id": session} if session else {})
    connection.request("POST", "/mcp", json.dumps(body), headers)


def answer(connection):
    response = connection.getresponse()
    response.read()
    return response


def ask(connection, *request):
    send(connection, *request)
    return answer(connection)


def test_the_server_raises_its_soft_limit(lab):
    assert lab.raised_limit == min(25_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def test_past_the_limit_a_request_gets_429_and_no_connection_is_reset(lab, connect):
    connections = [(connect(), token) for token in lab.tokens * 2]
    for connection, token in connections:
        send(connection, token)
    statuses = [answer(connection).status for connection, _ in connections]

    assert sorted(statuses) == [200] * PLACES + [429] * PLACES
    for (connection, token), status in zip(connections, statuses, strict=True):
        assert status == 429 or ask(connection, token).status == 200
    assert lab.get("/health").status_code == 200
    assert "ulimit -Hn" in lab.log


def test_a_refused_connection_is_closed_in_order_so_that_a_retry_is_never_reset(lab, connect):
    for token in lab.tokens:
        assert ask(connect(), token).status == 200
    refusal = ask(connect(), lab.tokens[0], PING | {"params": {"text": "a" * 2_500_000}})

    assert (refusal.status, refusal.headers["connection"]) == (429, "close")


def test_one_callers_idle_connections_make_room_for_another(lab, connect):
    for _ in range(PLACES + 5):
        assert ask(connect(), lab.tokens[0]).status == 200

    assert ask(connect(), lab.tokens[1]).status == 200


def test_connections_that_never_finish_a_request_cannot_lock_callers_out(lab, connect):
    slow = [connect().sock for _ in range(PLACES * 3 // 2)]
    for one in slow:
        one.sendall(b"POST /mcp HTTP/1.1\r\n")

    assert ask(connect(), lab.tokens[0]).status == 200
    assert slow[0].recv(100, socket.MSG_WAITALL).startswith(b"HTTP/1.1 429")


def test_a_session_cannot_be_opened_with_a_large_request(lab, connect):
    hello = HELLO | {"clientInfo": {"name": "a" * 3_000_000, "version": "1"}}

    assert ask(connect(), lab.tokens[2], INITIALIZE | {"params": hello}).status == 413


def test_sessions_do_not_keep_their_large_messages(lab, connect):
    connection, token, before = connect(), lab.tokens[3], lab.server.memory_info().rss
    for _ in range(20):
        session = ask(connection, token).headers["mcp-session-id"]
        assert ask(connection, token, PING | {"params": {"text": "a" * 2_500_000}}, session).status == 200

    assert lab.server.memory_info().rss - before < 20 * 2_500_000  # each would keep twice its size


def test_a_caller_with_too_many_sessions_loses_its_own_longest_idle_one(lab, connect):
    connection, token = connect(), lab.tokens[4]
    large = INITIALIZE | {"params": HELLO | {"clientInfo": {"name": "a" * 60_000, "version": "1"}}}
    others = ask(connection, lab.tokens[5]).headers["mcp-session-id"]
    idle, used = (ask(connection, token).headers["mcp-session-id"] for _ in range(2))
    for _ in range(protocol_sessions.MEMORY_PER_CALLER // 300_000):
        assert ask(connection, token, large).status == 200
        assert ask(connection, token, PING, used).status == 200

    assert ask(connection, token, PING, idle).status == 404
    assert ask(connection, lab.tokens[5], PING, others).status == 200
