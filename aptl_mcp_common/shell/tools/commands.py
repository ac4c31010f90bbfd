"""The tools that need no session."""

from ...channels.recording_ids import fresh_id
from ...tool import CallContext, Reply, Tool
from ..job import DEFAULT_TIMEOUT, Job
from .context import Arguments, Milliseconds, Workbench
from .reports import record_its_end, report, short, wait_for_job


class RunCommand(Arguments):
    command: str
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """Then the command is ended, and its output so far is returned."""


def command_tools(bench: Workbench) -> list[Tool]:
    config = bench.config

    async def info(arguments: Arguments, context: CallContext) -> Reply:
        container = bench.container(arguments)
        return {
            **bench.target(arguments).describe(),
            "lab_name": config.lab.name,
            "lab_network": config.lab.network_subnet,
            "target_name": config.target_name,
            "shell": container.shell,
        }

    async def run_command(arguments: RunCommand, context: CallContext) -> Reply:
        target, recording_id = bench.target(arguments), fresh_id("exec")
        job = bench.manager.start(
            target, Job(arguments.command, arguments.timeout / 1000), recording_id, context.caller
        )
        await wait_for_job(job, bench.container(arguments).max_wait / 1000, context)
        if not job.finished:
            record_its_end(job, context)
        context.facts.exit_code = job.exit_code
        reply = {
            "target": target.host,
            "command": short(job.command, context.reply_limit // 10),
            "username": target.user,
        }
        told = report(job, bench.store, context, reply)
        output = {
            "stdout": told.stdout,
            "stderr": told.stderr,
            "code": job.exit_code,
            "signal": job.signal,
            "sessionId": recording_id,
            "mode": "normal",
        }
        return {**told.state, **reply, "output": output}

    return [
        Tool(
            "info",
            f"The address, user and shell of {config.target_name}, and the lab's network.",
            info,
            arguments=bench.choosing_container(Arguments),
            read_only=True,
            open_world=False,
        ),
        Tool(
            "run_command",
            f"Run one command on {config.target_name}, in a new shell with no input. If the reply says "
            "running or omitted, pass its output_id to read_output.",
            run_command,
            arguments=bench.choosing_container(RunCommand),
        ),
    ]
