"""Serves one client over stdin and stdout."""

import argparse
import asyncio
import gc
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

from ...config.loading import ConfigSource, load_config
from ...dispatch.hooks import Hook
from ...errors import ConfigError
from ...record.files import require_record_folder
from ...tool import Tool
from ...util.logs import log_to_stderr
from .pipes import standard_pipes
from .server import create_mcp_server


def start_server(
    config: ConfigSource,
    *more: ConfigSource,
    tools: Iterable[Tool] = (),
    after_call: Hook | None = None,
    read_only: bool = False,
    record: bool = True,
    env_file: str | PathLike[str] | None = None,
) -> None:
    """Serve over stdio until the client leaves. This is all that an entry point calls.

    The arguments are those of `create_mcp_server`. The program's own `--env-file` and `--read-only`
    flags are read too. A config or a state folder that cannot be used ends the program with a message.
    """
    log_to_stderr()
    flags = _flags()
    env_file, read_only = env_file or flags.env_file, read_only or flags.read_only
    try:
        configs = [load_config(source, env_file=env_file) for source in (config, *more)]
        server = create_mcp_server(
            *configs, tools=tools, after_call=after_call, read_only=read_only, record=record
        )
        if record:
            require_record_folder()
    except ConfigError as error:
        sys.exit(f"aptl-mcp: {error}")
    gc.freeze()  # the SDK's many models never become garbage, so spare each collection the walk
    asyncio.run(serve_stdio(server))


async def serve_stdio(server: Server[None]) -> None:
    """Serve until the client leaves or a signal asks to stop; clean up either way."""
    with anyio.CancelScope() as serving:
        with suppress(NotImplementedError, AttributeError):  # Windows has no signal handlers
            for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
        async with (
            standard_pipes(on_client_gone=serving.cancel) as (stdin, stdout),
            stdio_server(stdin, stdout) as (incoming, outgoing),
        ):
            await server.run(incoming, outgoing, server.create_initialization_options())


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="An MCP server over stdio.", allow_abbrev=False)
    parser.add_argument("--env-file", metavar="FILE", help="read variables from this file")
    parser.add_argument("--read-only", action="store_true", help="offer only the tools that read")
    return parser.parse_known_args()[0]
