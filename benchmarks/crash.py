"""Kills a busy class's server at random moments, starts it again, and checks what the crashes leave.

The run fails unless every command that ran is in the record, the record verifies, no command ran twice, each
caller is told of its lost session, and no process is left on the target unless it was detached. A second
server shares the state folder throughout, and its jobs must survive.
"""

import argparse
import asyncio
import json
import os
import random
import re
import secrets
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from load import Client, Served, expect, serving
from targets import KINDS, BenchTarget, bench_target

from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.reading import Filter, RecordReader
from aptl_mcp_common.record.verification import verify_record
from aptl_mcp_common.serving.access.file import add_caller

CALLERS = 8
LONGEST_LIFE_SECONDS = 1.5
EARLY_KILLS = 0.3
"""The share of servers that are killed as they start up and clean up, before their class is busy."""
CLEAN_UP_SECONDS = 60
QUIET = ">/dev/null 2>&1 &"
# Each command first appends its id to a file. SLEEP is a process that shows which server it came from.
QUICK = ["true", "seq 5000", f"SLEEP {QUIET}", f"(sleep 0.5; SLEEP) {QUIET}"]
ENDLESS = ["SLEEP", "env -i SLEEP; true", "trap : HUP INT TERM; while :; do SLEEP; done", "SLEEP | cat"]
# Nothing can identify this one if its one-shot's first answer is on its way at the crash (docs/shells.md).
QUICK_IN_SESSION = [*QUICK, f"(env -i SLEEP {QUIET})"]
DETACHED = [f"nohup SLEEP {QUIET} sleep 0.3", f"setsid SLEEP {QUIET} sleep 0.3"]


class Run:
    """The commands that were sent, and what was seen of them."""

    def __init__(self, target: BenchTarget, seed: int) -> None:
        self.target = target
        self.seed = seed
        self.ran_file = f"{target.scratch}/ran"
        self.sent = 0
        self.succeeded: set[str] = set()
        self.detached: dict[str, str] = {}
        """The tool and the command of each detached process, by its suffix."""
        self.open_sessions: dict[str, str] = {}
        self.told_of_loss = 0
        self._mark = f"3000.{secrets.randbelow(10**6):06}"

    def sleep(self, *suffix: object) -> str:
        """Return a command that no other run has. A suffix's first digit is its kind."""
        return f"sleep {self._mark}{''.join(map(str, suffix))}"

    def sleeps(self) -> dict[psutil.Process, str]:
        """Return our `sleep` processes, with their suffixes."""
        lines = {one: " ".join(one.info["cmdline"] or []) for one in psutil.process_iter(["cmdline"])}
        start = self.sleep()
        return {one: line.removeprefix(start) for one, line in lines.items() if line.startswith(start)}

    def left_before(self, life: int) -> list[str]:
        return [one for one in self.sleeps().values() if one[0] == "1" and int(one[1:]) < life]

    async def work(self, client: Client, life: int) -> None:
        """Send one caller's random commands until the server dies."""
        choices, session = random.Random(f"{self.seed} {life} {client.name}"), f"s{life}"
        if lost := self.open_sessions.pop(client.name, None):
            error = (await call(client, "get_session_output", session_id=lost))["error"]
            expect("was lost in a restart" in error, error)
            self.told_of_loss += 1
        for tool, name in ("interactive_session", session), ("background_session", f"b{life}"):
            expect((reply := await call(client, tool, session_id=name))["success"], reply)
        self.open_sessions[client.name] = session
        while True:
            tool, arguments = choices.choice(
                [("run_command", {}), ("session_command", {"session_id": session})]
            )
            kind = choices.choices(
                [QUICK_IN_SESSION if arguments else QUICK, ENDLESS, DETACHED], [80, 16, 4]
            )[0]
            if kind is ENDLESS and choices.random() < 0.7:
                tool, arguments = "session_command", {"session_id": f"b{life}"}
            self.sent += 1
            name, suffix = f"id-{self.sent}", f"2{self.sent}" if kind is DETACHED else f"1{life}"
            command = (
                f"echo {name} >> {self.ran_file}; {choices.choice(kind).replace('SLEEP', self.sleep(suffix))}"
            )
            reply = await call(client, tool, command=command, timeout=600_000, **arguments)
            expect(reply["success"], reply)
            if not (reply.get("queued") or reply.get("running")):
                self.succeeded.add(name)
            if kind is DETACHED:
                self.detached[suffix] = f"{tool} {command}"


async def call(client: Client, tool: str, **arguments: object) -> Any:
    return json.loads(await client.call(f"box_{tool}", **arguments))


async def seconds_until(condition: Callable[[], bool], problem: Callable[[], object]) -> float:
    began = time.monotonic()
    while not condition():
        expect(time.monotonic() - began < CLEAN_UP_SECONDS, problem())
        await asyncio.sleep(0.05)
    return time.monotonic() - began


async def live_and_die(run: Run, served: Served, life: int) -> float | None:
    """Keep a server busy, and kill it. Return how long it took to end earlier jobs, if we waited."""

    async def work(client: Client) -> None:
        with suppress(ConnectionError, EOFError, ValueError):  # how a reply is cut short
            await run.work(client, life)
        expect(killed, "a call failed while the server was running")

    choices, killed, seconds = random.Random(f"{run.seed} {life}"), False, None
    busy_at = run.sent + 2 * CALLERS
    async with asyncio.TaskGroup() as callers:
        for client in served.clients:
            callers.create_task(work(client))
        if choices.random() > EARLY_KILLS:
            seconds = await seconds_until(lambda: not run.left_before(life), lambda: run.left_before(life))
            await seconds_until(lambda: run.sent >= busy_at, lambda: "the class is not at work")
        await asyncio.sleep(choices.uniform(0, LONGEST_LIFE_SECONDS))
        killed = True
        served.process.kill()
    await seconds_until(lambda: not served.process.is_running(), lambda: "the server was not killed")
    return seconds


def check_record(run: Run) -> int:
    """Check the record against what the commands themselves wrote. Return how many ran."""
    ran = Counter(run.target.read(run.ran_file).split())
    lines = RecordReader(record_folder(), Filter()).new_calls()
    recorded = {
        name for line in lines for name in re.findall(r"id-\d+", line["arguments"].get("command", ""))
    }
    expect(not (twice := [name for name, count in ran.items() if count > 1]), f"ran twice: {twice}")
    expect(not (missing := ran.keys() - recorded), f"not in the record: {missing}")
    expect(not (untrue := run.succeeded - ran.keys()), f"reported, but never ran: {untrue}")
    expect(not (verification := verify_record(record_folder())).problem_count, verification.problems)
    return len(ran)


async def main(folder: Path, run: Run, crashes: int) -> None:
    config, access = folder / "box.json", folder / "access.json"
    server = {"name": "box", "toolPrefix": "box"}
    config.write_text(json.dumps({"server": server, "containers": {"box": run.target.container}}))
    tokens = [add_caller(access, f"caller-{n}", ["*"], [], False) for n in range(CALLERS)]

    def started(callers: int) -> AbstractAsyncContextManager[Served]:
        flags = ["--http", "127.0.0.1:PORT", "--access-file", str(access)]
        return serving(["-m", "aptl_mcp_common", "serve", str(config), *flags], tokens[:callers])

    def undetached() -> list[str]:
        kept = {process for process, suffix in run.sleeps().items() if suffix[0] == "2"}
        return [str(process) for process in {*run.target.processes(), *run.sleeps()} - kept]

    waits, found = [], 0
    async with started(1) as bystander:
        await call(bystander.clients[0], "interactive_session", session_id="kept")
        for tool, arguments in ("run_command", {}), ("session_command", {"session_id": "kept"}):
            reply = await call(bystander.clients[0], tool, command=f"{run.sleep(3)} {QUIET}", **arguments)
            expect(reply["success"], reply)
        for life in range(crashes):
            with suppress(ProcessLookupError):  # the end of the block would stop the server
                async with started(CALLERS) as served:
                    if (seconds := await live_and_die(run, served, life)) is not None:
                        waits.append(seconds)
            found += sum(suffix == f"1{life}" for suffix in run.sleeps().values())
        async with started(1):
            await seconds_until(lambda: not run.left_before(crashes), lambda: run.left_before(crashes))
            await seconds_until(
                lambda: len(list(folder.glob("state/running/*.jsonl"))) == 1, lambda: "journals"
            )
        expect(list(run.sleeps().values()).count("3") == 2, "the other server's jobs were ended")
    await seconds_until(lambda: not undetached(), undetached)
    ended = [run.detached[suffix] for suffix in run.detached.keys() - run.sleeps().values()]
    expect(not ended, f"detached, but ended: {ended}")
    print(
        f"{crashes} crashes: {check_record(run):,} of {run.sent:,} commands ran, each once and in the record."
    )
    print(
        f"The crashes left {found:,} jobs, and all were ended. {len(run.detached)} detached ones were kept."
    )
    print(f"Callers were told of {run.told_of_loss} lost sessions.")
    print(f"Ending them took {statistics.median(waits):.1f} s, and {max(waits):.1f} s at worst.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--crashes", type=int, default=50)
    parser.add_argument("--target", choices=KINDS, default="bash")
    options = parser.parse_args()
    with TemporaryDirectory() as name, bench_target(options.target) as bench:
        os.environ["APTL_STATE_DIR"] = f"{name}/state"
        this_run = Run(bench, options.seed)
        try:
            asyncio.run(main(Path(name), this_run, options.crashes))
        finally:
            for sleeper in this_run.sleeps():
                with suppress(psutil.NoSuchProcess):
                    sleeper.kill()
