"""The steps that every target shares: its variables, its name and its port."""

import asyncio
import os
import socket
from collections.abc import Callable

import anyio
from anyio.abc import SocketStream

from ...config.base import Block
from .report import Report, StepFailedError

STEP_SECONDS = 10


def require_variables(block: Block, key_of: Callable[[str], str]) -> None:
    if block.unset:
        names = dict.fromkeys(name for needed in block.unset.values() for name in needed)
        detail = f"Set {', '.join(names)} in the environment or a .env file."
        raise StepFailedError("variables", detail, ", ".join(map(key_of, block.unset)))


async def reach(
    report: Report, host: str, port: int, *, host_key: str, port_key: str, hint: str = ""
) -> SocketStream:
    """A connection, which the caller closes."""
    try:
        async with asyncio.timeout(STEP_SECONDS):
            found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise StepFailedError("name", f"{host} does not resolve.", host_key) from None
    report.note("name", ", ".join(dict.fromkeys(address[0] for *_, address in found)))
    try:
        async with asyncio.timeout(STEP_SECONDS):
            stream = await anyio.connect_tcp(host, port)
    except OSError as error:
        raise StepFailedError("port", f"{port}: {_reason(error)}. {hint}".strip(), port_key) from None
    report.note("port", f"{port} is open")
    return stream


def _reason(error: BaseException) -> str:
    while cause := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = cause
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number else f"no answer within {STEP_SECONDS} s"
