"""The steps of `aptl-mcp demo`: calls the embedded lab through an MCP client, and prints each result."""

import asyncio
import json
import os
import textwrap
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from click import echo
from mcp import Client, MCPError, StdioServerParameters

from aptl_mcp_common.concurrency.signals import cancel_on_stop_signal
from aptl_mcp_common.errors import AptlError
from aptl_mcp_common.serving.mcp.client import text_of
from aptl_mcp_common.text.invocation import program

from .exercise import CALLER, DemoExercise


def run_tour() -> None:
    """Run and print the tour. Raises `AptlError` if a call does not have the expected outcome."""
    echo("Starting a lab on loopback: an SSH server that runs your shell, and a SIEM with made-up alerts.")
    with TemporaryDirectory(prefix="aptl-mcp-state-") as state_folder:
        try:
            asyncio.run(_tour(state_folder))
        except* (AptlError, MCPError, OSError, asyncio.CancelledError) as failures:
            raise _error_to_raise(failures) from None
    echo("\nThe lab has stopped. To give it to your own agent, have its client run: aptl-mcp serve --demo")


async def _tour(state_folder: str) -> None:
    with cancel_on_stop_signal():
        exercise = DemoExercise(Path(state_folder))
        command, *arguments = program()
        arguments += ["serve", "--demo", "--exercise", str(exercise.file), "--caller", CALLER]
        variables = {**os.environ, "APTL_STATE_DIR": state_folder, "PATH": exercise.search_path()}
        server = StdioServerParameters(command=command, args=arguments, env=variables, cwd=state_folder)
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            echo(f"An MCP client is connected over stdio, and sees {len(tools)} tools.")
            await _use_the_tools(client)
            async with exercise.running() as url:
                await _play_red(client, url)
        echo("\nThe debrief matches the record of red's commands with the sensor's alerts.")
        _show(exercise.debrief())


async def _use_the_tools(client: Client) -> None:
    call = partial(_call, client)

    async def run_in_session(command: str) -> None:
        reply = await call("demo_session_command", session_id="tour", command=command)
        _show_output(reply["output"] + reply["stderr"], reply["exit_code"])

    echo("\nRun a command over SSH.")
    reply = await call("demo_run_command", command="echo hello from $(uname -s)")
    _show_output(reply["output"]["stdout"], reply["output"]["code"])

    echo("\nOpen a shell that keeps its folder and variables between calls.")
    reply = await call("demo_interactive_session", session_id="tour")
    _show(f"session {reply['session_id']} is open")
    await run_in_session("mkdir case-7 && cd case-7 && suspect=203.0.113.7")
    await run_in_session("echo watching $suspect in ${PWD##*/}")

    echo("\nA command that fails gives its real exit code.")
    await run_in_session("ls evidence")

    echo("\nQuery the SIEM over HTTPS, trusting only the lab's own CA.")
    for alert in (await call("siem_list_alerts", min_level=10))["data"]["alerts"]:
        _show("level {level}  {agent}  from {source}  {rule}".format_map(alert))

    echo("\nAn error says what was wrong, so that an agent can correct its call.")
    _show((await call("demo_close_session", fails=True, session="tour"))["error"])
    reply = await call("demo_close_session", session_id="tour")
    _show(f"session {reply['session_id']} is closed")


async def _play_red(client: Client, url: str) -> None:
    echo("\nAn exercise begins. Red names its step, and requests three pages of a web server with a sensor.")
    await _call(client, "exercise_set_step", technique="T1595", note="Look for hidden pages")
    _show("noted")
    for path in "/admin/login", "/old/config", "/backup/site.zip":
        reply = await _call(client, "demo_run_command", command=f"curl -s {url}{path}")
        _show(reply["output"]["stdout"].strip())


async def _call(client: Client, tool: str, *, fails: bool = False, **arguments: Any) -> Any:
    echo(f"  > {tool} {json.dumps(arguments)}")
    result = await client.call_tool(tool, arguments)
    if result.is_error != fails:
        raise AptlError(f"{tool} answered {text_of(result)}")
    return json.loads(text_of(result))


def _show(text: str) -> None:
    echo(textwrap.indent(text, "    "))


def _show_output(output: str, code: int) -> None:
    _show(f"{output.rstrip()}\n(exit code {code})".lstrip())


def _error_to_raise(failure: BaseException) -> BaseException:
    """Return the error to raise for the first failure in a group."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, BrokenPipeError):  # stdout was closed, and click exits quietly on this error
        return failure
    return AptlError(f"The demo stopped early. {failure}".strip())
