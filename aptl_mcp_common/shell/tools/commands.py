"""The `info` and `run_command` tools, which need no session."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from ...channels.base import Target
from ...channels.recording_ids import collecting_recordings, fresh_id
from ...errors import ToolError
from ...tool import CallContext, Reply, Tool
from ..job import DEFAULT_TIMEOUT, Job
from ..output.asciicast import Cast, sessions_are_recorded
from .context import Arguments, LastState, Milliseconds, ShellContext
from .reports import note_if_timed_out, record_result, report_job, wait_for_job
from .state import Offsets, shorten

_TIMEOUT_NOTE = "For a long job, pass a longer timeout or use background_session."


class RunCommand(Arguments):
    """The arguments of `run_command`."""

    command: str
    timeout: Milliseconds = Field(
        int(DEFAULT_TIMEOUT * 1000),
        description="Milliseconds until the command is stopped. Its output so far is returned.",
    )
    last_state: LastState = False


def command_tools(shells: ShellContext) -> list[Tool]:
    config = shells.config

    async def info(arguments: Arguments, context: CallContext) -> Reply:
        container = shells.container(arguments)
        return {
            **shells.target(arguments).describe(),
            "lab_name": config.lab.name,
            "lab_network": config.lab.network_subnet,
            "target_name": config.target_name,
            "shell": container.shell,
        }

    async def run_command(arguments: RunCommand, context: CallContext) -> Reply:
        target, recording_id = shells.target(arguments), fresh_id("exec")
        job = Job(arguments.command, arguments.timeout / 1000)
        prepare = (
            _record_as_asciicast(job, recording_id, target, context) if sessions_are_recorded() else None
        )
        with collecting_recordings() as recordings:
            shells.manager.start(target, job, recording_id, context.caller, prepare=prepare)
        if sidecar := shells.container(arguments).capture_container_name:
            job.on_finish.append(lambda: shells.harvester.add(sidecar, recordings))
        note_if_timed_out(job, arguments.timeout, _TIMEOUT_NOTE)
        await wait_for_job(job, shells.container(arguments).max_wait / 1000, context)
        record_result(job, context)
        output = {
            "stdout": "",
            "stderr": "",
            "code": job.exit_code,
            "signal": job.signal,
            "sessionId": recording_id,
            "mode": "normal",
        }
        reply = {
            "target": target.host,
            "command": shorten(arguments.command, context.reply_limit // 10),
            "username": target.user,
            "output": output,
        }
        report = report_job(job, shells.store, context, reply, Offsets(), last_state=arguments.last_state)
        output.update(stdout=report.stdout, stderr=report.stderr)
        return {**report.status, **reply}

    return [
        Tool(
            "info",
            f"Get the address, user and shell of {config.target_name}, and the lab network.",
            info,
            arguments=shells.with_container_argument(Arguments),
            read_only=True,
            open_world=False,
        ),
        Tool(
            "run_command",
            f"Run one command on {config.target_name}, in a new shell with no input. If the reply says "
            "running or omitted, pass its output_id to read_output.",
            run_command,
            arguments=shells.with_container_argument(RunCommand),
            action="command",
        ),
    ]


def _record_as_asciicast(
    job: Job, recording_id: str, target: Target, context: CallContext
) -> Callable[[], Awaitable[None]]:
    """Open the job's recording. Return a function that writes its command, which may be slow to redact."""

    async def write_command() -> None:
        cast.redacted_command(await cast.bounded_redacted(job.command))

    try:
        cast = Cast(context.caller, recording_id, target)
    except ToolError as error:
        job.finish(error)
        raise
    context.facts.recording = cast.position()
    job.on_output = cast.plain_output
    job.on_finish.append(cast.close)
    return write_command
