"""The demo lab's SIEM, which is an HTTPS service with a few made-up alerts."""

import asyncio
import json
import secrets
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPException, parse_headers
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import trustme

_HOST = "127.0.0.1"
_ALERTS: list[dict[str, Any]] = [
    {"id": "1", "level": 3, "agent": "web-01", "source": "192.0.2.10", "rule": "Login accepted"},
    {"id": "2", "level": 5, "agent": "web-01", "source": "203.0.113.7", "rule": "Login as an unknown user"},
    {"id": "3", "level": 10, "agent": "web-01", "source": "203.0.113.7", "rule": "Many failed logins"},
    {"id": "4", "level": 7, "agent": "db-01", "source": "192.0.2.10", "rule": "A watched file changed"},
    {"id": "5", "level": 12, "agent": "web-01", "source": "203.0.113.7", "rule": "Login after failures"},
]


@asynccontextmanager
async def siem_server(folder: Path) -> AsyncIterator[dict[str, Any]]:
    """Run the service with a new CA and token, and yield the `api` config block that connects to it."""
    ca_file, token = folder / "ca.pem", secrets.token_urlsafe()
    server = await asyncio.start_server(
        partial(_handle_request, token), _HOST, 0, ssl=certify(_HOST, ca_file)
    )
    with closing(server):
        yield {
            "baseUrl": f"https://{_HOST}:{server.sockets[0].getsockname()[1]}",
            "auth": {"type": "bearer", "token": token},
            "ca_cert_path": str(ca_file),
        }


def certify(address: str, ca_file: Path) -> ssl.SSLContext:
    """Write a new CA's certificate to `ca_file`, and return a server's TLS context, signed by that CA."""
    authority = trustme.CA(organization_name="aptl-mcp demo")
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(address).configure_cert(context)
    return context


async def _handle_request(token: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError, EOFError, ValueError, HTTPException, asyncio.LimitOverrunError):
        request = BytesIO(await reader.readuntil(b"\r\n\r\n"))
        method, target, _ = request.readline().decode().split()
        authorization = str(parse_headers(request)["Authorization"])
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            status, answer = HTTPStatus.UNAUTHORIZED, {"error": "The token is wrong."}
        elif method != "GET":
            status, answer = HTTPStatus.METHOD_NOT_ALLOWED, {"error": "Alerts can only be read."}
        else:
            status, answer = _look_up(target)
        body = json.dumps(answer)
        writer.write(
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()
        )
        await writer.drain()


def _look_up(target: str) -> tuple[HTTPStatus, dict[str, Any]]:
    url = urlsplit(target)
    if url.path == "/alerts":
        level = dict(parse_qsl(url.query)).get("min_level", "0")
        if not level.isdecimal():
            return HTTPStatus.BAD_REQUEST, {"error": "min_level must be a whole number."}
        return HTTPStatus.OK, {"alerts": [alert for alert in _ALERTS if alert["level"] >= int(level)]}
    for alert in _ALERTS:
        if url.path == f"/alerts/{alert['id']}":
            return HTTPStatus.OK, alert
    return HTTPStatus.NOT_FOUND, {"error": "There is no such alert."}
