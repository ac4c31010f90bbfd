"""Drives the lab through an MCP client, and tells what happens."""

import asyncio
import json
import os
import sys
import textwrap
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mcp import Client, MCPError, StdioServerParameters

from ...errors import AptlError
from ...util.signals import cancel_on_stop_signal
from ..call.client import text_of

Reply = dict[str, Any]


class _Step(NamedTuple):
    heading: str
    tool: str
    arguments: dict[str, Any]
    show: Callable[[Reply], str]
    succeeds: bool = True


def _ended(output: str, code: int) -> str:
    return f"{output.rstrip()}\n(exit code {code})".lstrip()


def _in_session(heading: str, command: str) -> _Step:
    return _Step(
        heading,
        "demo_session_command",
        {"session_id": "tour", "command": command},
        lambda reply: _ended(reply["output"] + reply["stderr"], reply["exit_code"]),
    )


def _alerts(reply: Reply) -> str:
    line = "level {level}  {agent}  from {source}  {rule}"
    return "\n".join(line.format_map(alert) for alert in reply["data"]["alerts"])


_STEPS = [
    _Step(
        "Run a command over SSH.",
        "demo_run_command",
        {"command": "echo hello from $(uname -s)"},
        lambda reply: _ended(reply["output"]["stdout"], reply["output"]["code"]),
    ),
    _Step(
        "Open a shell that keeps its folder and variables between calls.",
        "demo_interactive_session",
        {"session_id": "tour"},
        lambda reply: f"session {reply['session_id']} is open",
    ),
    _in_session("", "mkdir case-7 && cd case-7 && suspect=203.0.113.7"),
    _in_session("", "echo watching $suspect in ${PWD##*/}"),
    _in_session("A command that fails gives its real exit code.", "ls evidence"),
    _Step(
        "Query the SIEM over HTTPS, trusting only the lab's own CA.",
        "siem_list_alerts",
        {"min_level": 10},
        _alerts,
    ),
    _Step(
        "A mistake is named, so that an agent can correct it.",
        "demo_close_session",
        {"session": "tour"},
        lambda reply: str(reply["error"]),
        succeeds=False,
    ),
    _Step(
        "",
        "demo_close_session",
        {"session_id": "tour"},
        lambda reply: f"session {reply['session_id']} is closed",
    ),
]


def tell_story(say: Callable[[str], None]) -> None:
    """Raises `AptlError` if a call does not go as the story says."""
    say("Starting a lab on loopback: an SSH server over your own shell, and a SIEM with made-up alerts.")
    with TemporaryDirectory(prefix="aptl-mcp-state-") as state:
        try:
            asyncio.run(_tell_until_stopped(say, state))
        except* (AptlError, MCPError, OSError, asyncio.CancelledError) as failures:
            raise _explained(failures) from None
    say("\nThe lab is gone. To give it to your own agent, have its client run: aptl-mcp serve --demo")


async def _tell_until_stopped(say: Callable[[str], None], state: str) -> None:
    with cancel_on_stop_signal():
        await _tell(say, state)


async def _tell(say: Callable[[str], None], state: str) -> None:
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "aptl_mcp_common", "serve", "--demo"],
        env={**os.environ, "APTL_STATE_DIR": state},
        cwd=state,
    )
    async with Client(server) as client:
        say(
            f"An MCP client is connected over stdio, and sees {len((await client.list_tools()).tools)} tools."
        )
        for step in _STEPS:
            if step.heading:
                say(f"\n{step.heading}")
            say(f"  > {step.tool} {json.dumps(step.arguments)}")
            result = await client.call_tool(step.tool, step.arguments)
            text = text_of(result)
            if result.is_error == step.succeeds:
                raise AptlError(f"{step.tool} answered {text}")
            say(textwrap.indent(step.show(json.loads(text)), "    "))


def _explained(failure: BaseException) -> BaseException:
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, BrokenPipeError):  # the reader left, which the command line takes quietly
        return failure
    return AptlError(f"The demo stopped early. {failure}".strip())
