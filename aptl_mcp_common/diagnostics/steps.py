"""The steps that most checks begin with: the variables are set, the name resolves, the port is open."""

import asyncio
import os
import socket
from collections.abc import Callable

import anyio
from anyio.abc import SocketStream

from ..config.base import Block
from ..errors import StepFailedError
from .report import Report

STEP_SECONDS = 10
"""How long one step may take."""


def require_variables(block: Block, key_of: Callable[[str], str]) -> None:
    """Fail if the block needs an unset variable. `key_of` turns a key of the block into its full path."""
    if refusal := block.refusal:
        key, reason = refusal
        raise StepFailedError("variables", reason, key_of(key))
    if block.unset:
        names = dict.fromkeys(name for needed in block.unset.values() for name in needed)
        detail = f"Set {', '.join(names)} in the environment or a .env file."
        raise StepFailedError("variables", detail, ", ".join(map(key_of, block.unset)))


async def reach(
    report: Report, host: str, port: int, *, host_config_key: str, port_config_key: str, hint: str = ""
) -> SocketStream:
    """Try the name and port steps, and return the TCP connection, which the caller must close.

    `host_config_key` and `port_config_key` are the config keys to blame if the name or the port fails.
    """
    try:
        async with asyncio.timeout(STEP_SECONDS):
            found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise StepFailedError("name", f"{host} does not resolve.", host_config_key) from None
    report.note("name", ", ".join(dict.fromkeys(address[0] for *_, address in found)))
    try:
        async with asyncio.timeout(STEP_SECONDS):
            stream = await anyio.connect_tcp(host, port)
    except OSError as error:
        raise StepFailedError(
            "port", f"{port}: {_root_cause(error)}. {hint}".strip(), port_config_key
        ) from None
    report.note("port", f"{port} is open")
    return stream


def _root_cause(error: BaseException) -> str:
    while cause := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = cause
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number else f"no answer within {STEP_SECONDS} s"
