"""The steps of `aptl-mcp demo`: calls the embedded lab through an MCP client, and prints each result."""

import asyncio
import json
import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from click import echo
from mcp import Client, MCPError, StdioServerParameters

from aptl_mcp_common.concurrency.signals import cancel_on_stop_signal
from aptl_mcp_common.errors import AptlError
from aptl_mcp_common.serving.mcp.client import text_of
from aptl_mcp_common.text.invocation import program

from .exercise import CALLER, DemoExercise

Reply = dict[str, Any]


class _Step(NamedTuple):
    """One tool call of the tour. `show` formats its reply, and `succeeds` is the expected outcome."""

    heading: str
    tool: str
    arguments: dict[str, Any]
    show: Callable[[Reply], str]
    succeeds: bool = True


def _format_output(output: str, code: int) -> str:
    return f"{output.rstrip()}\n(exit code {code})".lstrip()


def _session_step(heading: str, command: str) -> _Step:
    return _Step(
        heading,
        "demo_session_command",
        {"session_id": "tour", "command": command},
        lambda reply: _format_output(reply["output"] + reply["stderr"], reply["exit_code"]),
    )


def _format_alerts(reply: Reply) -> str:
    line = "level {level}  {agent}  from {source}  {rule}"
    return "\n".join(line.format_map(alert) for alert in reply["data"]["alerts"])


_STEPS = [
    _Step(
        "Run a command over SSH.",
        "demo_run_command",
        {"command": "echo hello from $(uname -s)"},
        lambda reply: _format_output(reply["output"]["stdout"], reply["output"]["code"]),
    ),
    _Step(
        "Open a shell that keeps its folder and variables between calls.",
        "demo_interactive_session",
        {"session_id": "tour"},
        lambda reply: f"session {reply['session_id']} is open",
    ),
    _session_step("", "mkdir case-7 && cd case-7 && suspect=203.0.113.7"),
    _session_step("", "echo watching $suspect in ${PWD##*/}"),
    _session_step("A command that fails gives its real exit code.", "ls evidence"),
    _Step(
        "Query the SIEM over HTTPS, trusting only the lab's own CA.",
        "siem_list_alerts",
        {"min_level": 10},
        _format_alerts,
    ),
    _Step(
        "An error says what was wrong, so that an agent can correct its call.",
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


def _exercise_steps(url: str) -> list[_Step]:
    def request(path: str) -> _Step:
        arguments = {"command": f"curl -s {url}{path}"}
        return _Step("", "demo_run_command", arguments, lambda reply: str(reply["output"]["stdout"]).strip())

    return [
        _Step(
            "An exercise begins. Red names its step, and requests three pages of a web server with a sensor.",
            "exercise_set_step",
            {"technique": "T1595", "note": "Look for hidden pages"},
            lambda reply: "noted",
        ),
        *map(request, ["/admin/login", "/old/config", "/backup/site.zip"]),
    ]


def run_tour() -> None:
    """Run and print the tour. Raises `AptlError` if a call does not have the expected outcome."""
    echo("Starting a lab on loopback: an SSH server that runs your shell, and a SIEM with made-up alerts.")
    with TemporaryDirectory(prefix="aptl-mcp-state-") as state_folder:
        try:
            asyncio.run(_run_until_stopped(state_folder))
        except* (AptlError, MCPError, OSError, asyncio.CancelledError) as failures:
            raise _error_to_raise(failures) from None
    echo("\nThe lab has stopped. To give it to your own agent, have its client run: aptl-mcp serve --demo")


async def _run_until_stopped(state_folder: str) -> None:
    with cancel_on_stop_signal():
        await _run_steps(state_folder)


async def _run_steps(state_folder: str) -> None:
    exercise = DemoExercise(Path(state_folder))
    command, *arguments = program()
    server = StdioServerParameters(
        command=command,
        args=[*arguments, "serve", "--demo", "--exercise", str(exercise.file), "--caller", CALLER],
        env={**os.environ, "APTL_STATE_DIR": state_folder, "PATH": exercise.search_path()},
        cwd=state_folder,
    )
    async with Client(server) as client:
        echo(
            f"An MCP client is connected over stdio, and sees {len((await client.list_tools()).tools)} tools."
        )
        for step in _STEPS:
            await _run_step(client, step)
        async with exercise.running() as url:
            for step in _exercise_steps(url):
                await _run_step(client, step)
    echo("\nThe debrief matches the record of red's commands with the sensor's alerts.")
    echo(textwrap.indent(exercise.debrief(), "    "))


async def _run_step(client: Client, step: _Step) -> None:
    if step.heading:
        echo(f"\n{step.heading}")
    echo(f"  > {step.tool} {json.dumps(step.arguments)}")
    result = await client.call_tool(step.tool, step.arguments)
    text = text_of(result)
    if result.is_error == step.succeeds:
        raise AptlError(f"{step.tool} answered {text}")
    echo(textwrap.indent(step.show(json.loads(text)), "    "))


def _error_to_raise(failure: BaseException) -> BaseException:
    """Return the error to raise for the first failure in a group."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, BrokenPipeError):  # stdout was closed, and click exits quietly on this error
        return failure
    return AptlError(f"The demo stopped early. {failure}".strip())
