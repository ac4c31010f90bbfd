"""One client of a shared server cannot take the connections or the memory that the others need."""

import json
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from aptl_mcp_common.serving.web.gate import MAX_BODY_VALUES
from support.shared_lab import IDLE_API, INITIALIZE, add_caller, bearer, shared_lab

DESCRIPTORS = 100


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    tokens = {name: add_caller(folder, name, "--server", "*") for name in ("noisy", "quiet")}
    with shared_lab(folder, [IDLE_API], token=None) as lab:
        psutil.Process(lab.process.pid).rlimit(psutil.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        lab.tokens = tokens
        yield lab


@pytest.fixture
def connect(lab):
    address = urlsplit(lab.url)
    with ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection((address.hostname, address.port), 30))


def head(lab, *headers):
    lines = ["POST /mcp HTTP/1.1", "Host: localhost", f"X-API-Key: {lab.tokens['noisy']}", *headers, "", ""]
    return "\r\n".join(lines).encode()


def test_idle_connections_cannot_use_up_the_descriptors(lab, connect):
    for _ in range(3 * DESCRIPTORS):
        connection = connect()
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"200 OK" in connection.recv(1000)

    assert lab.post(bearer(lab.tokens["quiet"])).status_code == 200
    assert psutil.Process(lab.process.pid).num_fds() < DESCRIPTORS * 0.7


def test_a_request_with_too_many_values_is_refused_before_it_is_parsed(lab):
    headers = bearer(lab.tokens["quiet"])
    refusal = lab.post(headers, INITIALIZE | {"extra": [0] * MAX_BODY_VALUES})

    assert refusal.status_code == 413
    assert "30,000 JSON values" in refusal.json()["error"]["message"]
    assert lab.post(headers, INITIALIZE | {"extra": json.dumps([0] * MAX_BODY_VALUES)}).status_code == 200


def test_a_caller_whose_requests_hold_too_much_memory_is_refused_alone(lab, connect):
    size = 4 * 2**20
    for _ in range(8):
        (connection := connect()).sendall(head(lab, f"Content-Length: {size}", "Expect: 100-continue"))
        assert b"100 Continue" in connection.recv(100)

    refusal = lab.post(bearer(lab.tokens["noisy"]))
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
    assert refusal.json()["error"]["data"] == {"retry_after_ms": 1000}
    assert lab.post(bearer(lab.tokens["quiet"])).status_code == 200


def test_a_body_in_thousands_of_tiny_chunks_ends_its_connection(lab, connect):
    (connection := connect()).sendall(head(lab, "Transfer-Encoding: chunked") + b"1\r\n \r\n" * 5000)

    assert connection.recv(100) == b""
