"""The one call that a server's entry point makes."""

import asyncio
import gc
import sys
from collections.abc import Iterable, Sequence
from os import PathLike

from .config.loading import ConfigSource
from .dispatch.hooks import Hook
from .errors import ConfigError
from .lab import current_lab
from .logs import log_to_stderr
from .serving.mcp.stdio import serve_stdio
from .tool import Tool


def start_server(
    config: ConfigSource,
    *more: ConfigSource,
    tools: Iterable[Tool] = (),
    after_call: Hook | None = None,
    read_only: bool = False,
    record: bool = True,
    env_file: str | PathLike[str] | None = None,
    argv: Sequence[str] | None = None,
) -> None:
    """Serve until the client leaves. A server's entry point needs no other call.

    The arguments are those of `create_mcp_server`, and `env_file`. The program's command line may have
    the flags of `aptl-mcp serve`, and nothing else. A program with flags of its own passes those that
    are meant for the server as `argv`. If a flag, a config or the state folder cannot be used, the program
    exits with a message.
    """
    log_to_stderr()
    argv = sys.argv[1:] if argv is None else argv
    if argv:
        from .cli.program import Program, serve_program  # most starts need no command line

        serve_program(Program((config, *more), tools, after_call, read_only, record, env_file), argv)
        return
    try:
        runtime = current_lab().runtime(
            config, *more, tools=tools, after_call=after_call, record=record, env_file=env_file
        )
        # The SDK's many models live as long as the process. Freezing them makes each collection faster.
        gc.freeze()
        asyncio.run(serve_stdio(runtime, read_only=read_only))
    except ConfigError as error:
        sys.exit(f"aptl-mcp: {error}")
