"""MCP over stdin and stdout, for one client."""

import argparse
import asyncio
import gc
import sys
from collections.abc import Iterable
from os import PathLike

import anyio

from ...config.loading import ConfigSource
from ...dispatch.hooks import Hook
from ...errors import ConfigError
from ...runtime import Runtime
from ...tool import LOCAL_CALLER, Tool
from ...util.logs import log_to_stderr
from ...util.signals import on_stop_signal
from .pipes import standard_streams
from .server import local_server


def start_server(
    config: ConfigSource,
    *more: ConfigSource,
    tools: Iterable[Tool] = (),
    after_call: Hook | None = None,
    read_only: bool = False,
    record: bool = True,
    env_file: str | PathLike[str] | None = None,
) -> None:
    """Serve over stdio until the client leaves. A server's entry point needs no other call.

    The arguments are those of `create_mcp_server`, and `env_file`. The `--env-file` and `--read-only`
    flags on the program's command line are read too. If a config or the state folder cannot be used,
    the program exits with a message.
    """
    log_to_stderr()
    flags = _flags()
    env_file, read_only = env_file or flags.env_file, read_only or flags.read_only
    try:
        runtime = Runtime(config, *more, tools=tools, after_call=after_call, record=record, env_file=env_file)
        # The SDK's many models live as long as the process. Freezing them makes each collection faster.
        gc.freeze()
        asyncio.run(serve_stdio(runtime, read_only=read_only))
    except ConfigError as error:
        sys.exit(f"aptl-mcp: {error}")


async def serve_stdio(runtime: Runtime, *, read_only: bool = False, caller: str = LOCAL_CALLER) -> None:
    """Serve until the client leaves or a signal asks to stop, and then close the runtime.

    The record names the client `caller`.

    Raises:
        ConfigError: The record cannot be written, or the caller is on both teams of the exercise.
    """
    runtime.require_writable_record()
    if runtime.exercise:
        runtime.exercise.check_only_caller(caller)
    server = local_server(runtime, read_only=read_only, caller=caller)
    runtime.preload_soon()
    with anyio.CancelScope() as serving, on_stop_signal(serving.cancel):
        async with standard_streams(on_client_gone=serving.cancel) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="An MCP server over stdio.", allow_abbrev=False)
    parser.add_argument("--env-file", metavar="FILE", help="read variables from this file")
    parser.add_argument("--read-only", action="store_true", help="offer only the tools that read")
    return parser.parse_known_args()[0]
