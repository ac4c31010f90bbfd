"""A real HTTPS service on loopback, which records what it is sent."""

import asyncio
import inspect
import json
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import trustme

from .agent import agent_for, config_with

HANG_UP = object()
"""An answer that closes the connection without sending a response."""


@dataclass
class Received:
    """A request that the service received."""

    method: str
    target: str
    headers: dict  # by lower-case name
    body: bytes
    connection: int

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return parse_qsl(self.target.partition("?")[2], keep_blank_values=True)

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Answer:
    """A response to send. `body` is bytes, text, a JSON value, or an async iterator of chunks."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class Service:
    """An HTTPS service that records its requests.

    `answer` is an `Answer`, a body, or a function (async or not) that takes the `Received` request.
    """

    def __init__(self, answer):
        self.answer = answer
        self.requests = []
        self.connections = 0
        self.url = self.ca_file = None
        self._open = {}

    @property
    def api(self):
        """The `api` block of a config that reaches this service."""
        return {"baseUrl": self.url, "ca_cert_path": self.ca_file}

    @property
    def last(self):
        return self.requests[-1]

    async def drop_connections(self):
        for task, writer in list(self._open.items()):
            writer.transport.abort()
            task.cancel()
            await asyncio.wait([task])

    async def _serve(self, reader, writer):
        self.connections += 1
        number = self.connections
        self._open[asyncio.current_task()] = writer
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while await self._exchange(reader, writer, number):
                pass
        writer.transport.abort()
        del self._open[asyncio.current_task()]

    async def _exchange(self, reader, writer, number):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().rstrip("\r\n").split("\r\n")
        method, target, _ = first.split(" ")
        headers = {name.lower(): value.strip() for name, value in (line.split(":", 1) for line in lines)}
        assert len(headers) == len(lines), "a header was sent twice"
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        self.requests.append(Received(method, target, headers, body, number))
        answer = self.answer(self.last) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        if answer is HANG_UP:
            return False
        await _write(writer, answer if isinstance(answer, Answer) else Answer(answer))
        return True


async def _write(writer, answer):
    body = answer.body
    head = f"HTTP/1.1 {answer.status} Status\r\n" + "".join(
        f"{k}: {v}\r\n" for k, v in answer.headers.items()
    )
    if inspect.isasyncgen(body):
        writer.write(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
        async for chunk in body:
            writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            await writer.drain()
            await asyncio.sleep(0)  # lets the client run while an endless body is sent
        writer.write(b"0\r\n\r\n")
    else:
        body = (
            body
            if isinstance(body, bytes)
            else (body if isinstance(body, str) else json.dumps(body)).encode()
        )
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    await writer.drain()


@asynccontextmanager
async def https_service(answer=None, *, ca=None, name="127.0.0.1", context=None, tls=True):
    """Yield a running service. Its certificate is for `name`, and is issued by `ca` or by a new CA."""
    ca = ca or trustme.CA()
    if tls and not context:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(name).configure_cert(context)
    service = Service({"ok": True} if answer is None else answer)
    server = await asyncio.start_server(service._serve, "127.0.0.1", 0, ssl=context)
    with ca.cert_pem.tempfile() as service.ca_file:
        service.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield service
        finally:
            server.close()
            await service.drop_connections()
            await server.wait_closed()


@asynccontextmanager
async def api_agent(answer=None, queries=None, **api):
    """Run a service, with an agent whose server has `queries` for that service."""
    async with (
        https_service(answer) as service,
        agent_for(config_with(api=service.api | api, queries=queries or {})) as agent,
    ):
        yield agent, service


def in_turn(*answers):
    remaining = iter(answers)
    return lambda request: next(remaining)


class TokenIssuer:
    """An answer that acts like Wazuh's manager: a login returns a token, which every other route needs."""

    LOGIN = "/security/user/authenticate"

    def __init__(self, basic):
        self.basic = basic
        self.logins = 0
        self.valid = set()

    def __call__(self, request):
        given = request.headers.get("authorization", "")
        if request.path.endswith(self.LOGIN):
            self.logins += 1
            if request.method != "POST" or given != self.basic:
                return Answer({"title": "Unauthorized", "detail": "Invalid credentials"}, 401)
            self.valid.add(token := f"jwt.number-{self.logins}.signed")
            return {"data": {"token": token}, "error": 0}
        if given.removeprefix("Bearer ") not in self.valid:
            return Answer({"title": "Unauthorized", "detail": "Invalid token"}, 401)
        return {"data": {"seen": given}, "error": 0}
