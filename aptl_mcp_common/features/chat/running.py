"""Builds the agent for `chat`, and serves it or asks it one question."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import click

from aptl_mcp_common.cli.options import http_settings
from aptl_mcp_common.cli.output import say
from aptl_mcp_common.concurrency.signals import cancel_on_stop_signal
from aptl_mcp_common.config.variables import command_variables
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.dispatch.limits import Limits
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.text.cleaning import printable

from .agent import Agent, Chat
from .settings import KEY_VARIABLE, ChatSettings

# One key may stand for a whole class, and each chat may run several calls at once.
_CALLS_AT_ONCE = 256
_CALLS_PER_SECOND = 1000


def run_agent(
    use: Callable[[Agent], Awaitable[None]],
    targets: Sequence[str],
    env_file: str | None,
    *,
    allow_writes: bool,
    **options: Any,
) -> None:
    """Call `use` with an agent for the targets, or else for the remote server. `options` are `Runtime`'s."""
    settings = ChatSettings.read(command_variables(env_file))
    if bool(targets) == bool(settings.mcp_url):
        raise ConfigError("Give either targets, such as knowledge or wazuh, or the variable MCP_URL.")

    async def use_with(*sources: Any) -> None:
        runtime = Runtime(*sources, env_file=env_file, **options)
        await use(Agent(runtime, settings, allow_writes=allow_writes))

    async def main() -> None:
        with cancel_on_stop_signal():
            if targets:
                await use_with(*targets)
            else:
                from .remote import RemoteServer

                async with aclosing(RemoteServer(settings)) as server:
                    await use_with(await server.discover())

    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        raise click.Abort from None


async def serve(agent: Agent, address: str, flags: Mapping[str, Any]) -> None:
    """Serve the agent over HTTP until a signal asks to stop."""
    from aptl_mcp_common.serving.web.server import HttpServer

    from .http import ChatFrontEnd

    limits = Limits(calls=_CALLS_AT_ONCE, rate=_CALLS_PER_SECOND, body=flags["max_body"])
    settings = http_settings(address, flags, token_variable=KEY_VARIABLE, limits=limits)
    front_end = partial(ChatFrontEnd, agent=agent, chats_per_second=flags["max_rate"])
    server = HttpServer(agent.runtime, settings, [front_end])
    gc.freeze()  # see `start_server`
    await server.serve()


async def ask(agent: Agent, question: str) -> None:
    """Print the answer to stdout as it arrives, and the tools' activity to stderr."""
    agent.runtime.require_writable_record()
    terminal = _Terminal()
    chat = Chat(agent, Caller(), terminal, {"stream": True})
    try:
        async with aclosing(agent.provider), agent.runtime:
            await chat.answer([{"role": "user", "content": question}])
    finally:
        terminal.end_line()


class _Terminal:
    def __init__(self) -> None:
        self._is_mid_line = False

    def end_line(self, *, err: bool = False) -> None:
        if self._is_mid_line:
            say("", err=err)
        self._is_mid_line = False

    async def text(self, piece: str) -> None:
        click.echo(printable(piece).encode(), nl=False)
        self._is_mid_line = not piece.endswith("\n")

    async def activity(self, description: str, *, done: bool) -> None:
        if not done:
            self.end_line(err=True)
            say(f"[{description}]", err=True)
