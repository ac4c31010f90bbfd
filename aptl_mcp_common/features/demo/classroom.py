"""`aptl-mcp demo --console`: scripted students work in the embedded lab, while the console is served."""

import asyncio
import itertools
import os
import shlex
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aptl_mcp_common.concurrency.signals import cancel_on_stop_signal
from aptl_mcp_common.config.loading import load_config
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.features.classroom.console.front_end import LocalConsole
from aptl_mcp_common.features.classroom.console.state import ConsoleSettings
from aptl_mcp_common.features.exercise.file import editing_exercise
from aptl_mcp_common.record import switches
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.authenticator import TOKEN_VARIABLE
from aptl_mcp_common.serving.access.file import add_caller, editing

from .exercise import DemoExercise
from .lab import embedded_lab

_STUDENTS = ("red-1", "red-2", "red-3", "red-4", "blue-1")
_PAUSE_SECONDS = 2.5
_SESSION = "main"
_STEPS = {
    "red-1": ("T1595", "Look for hidden pages", ["/admin/login", "/old/config", "/backup/site.zip"]),
    "red-2": ("T1190", "Try the admin pages", ["/admin/users", "/admin/export", "/search"]),
    "red-3": ("T1595", "Read the public pages", ["/robots.txt", "/backup/", "/team"]),
}
"""Each red student's technique, its note, and the pages that it requests."""
_DEFINE_COLOUR = r"""colour() {
  tr -d '\r' | awk 'NF { printf "\033[%dm%s\033[0m\n", /OK/ ? 32 : /signature/ ? 33 : 36, $0 }'
}"""
_READ_ALERTS = "sleep 2; tail -n 2 eve.json | grep -o 'signature_id[^}]*' | colour"


def run_classroom() -> None:
    """Serve the console until a signal asks to stop. Everything is kept in a temporary folder."""
    with TemporaryDirectory(prefix="aptl-mcp-state-") as name, suppress(asyncio.CancelledError):
        os.environ["APTL_STATE_DIR"] = name
        os.environ.pop(TOKEN_VARIABLE, None)
        # In a folder of its own, the user's .env file cannot affect the demo.
        with chdir(name), switches.turned_on(switches.SESSIONS):
            asyncio.run(_serve(Path(name)))


async def _serve(folder: Path) -> None:
    exercise, access_file = DemoExercise(folder), folder / "access.json"
    os.environ["PATH"] = exercise.search_path()
    exercise.alerts.touch()
    with editing_exercise(exercise.file) as document:
        document["red"]["callers"], document["blue"] = ["red-*"], {"callers": ["blue-*"]}
    for name in _STUDENTS:
        add_caller(access_file, name, ["demo-shell"], [], False)
    with editing(access_file) as callers:
        callers["red-4"]["approve"] = ["run_command"]
    with cancel_on_stop_signal():
        async with embedded_lab() as configs, exercise.running() as url:
            runtime = Runtime(*configs, load_config("knowledge"), exercise=exercise.file)
            settings = ConsoleSettings(options={"alert_files": [exercise.alerts]})
            console = LocalConsole(runtime, settings, access_file=access_file)
            admitted = {one.name: one for one in console.front_end.gate.authenticator.callers}
            students = {name: _Student(runtime, admitted[name]) for name in _STUDENTS}
            scripts = [students[name].play_red(url) for name in _STEPS]
            scripts += [
                students["red-4"].ask_for_approval(url),
                students["blue-1"].play_blue(exercise.alerts),
            ]
            tasks = list(map(asyncio.create_task, scripts))
            try:
                await console.serve()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)


class _Student:
    """Makes one caller's calls through the dispatcher, so that pauses and approvals apply to them."""

    def __init__(self, runtime: Runtime, caller: Caller) -> None:
        self._runtime = runtime
        self._caller = caller

    async def play_red(self, url: str) -> None:
        technique, note, paths = _STEPS[self._caller.name]
        await self._call("exercise_set_step", technique=technique, note=note)
        for path in itertools.cycle(paths):
            await self._type(f"curl -si {url}{path} | colour")
            await asyncio.sleep(_PAUSE_SECONDS * len(path) / 8)

    async def play_blue(self, alerts: Path) -> None:
        await self._type(f"cd {shlex.quote(str(alerts.parent))}")
        for round_number in itertools.count():
            await self._type(_READ_ALERTS)
            if round_number % 20 == 1:
                await self._file_finding(alerts)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _file_finding(self, alerts: Path) -> None:
        """Cite the latest alerts. One in a file has the id of its line."""
        count = (await asyncio.to_thread(alerts.read_bytes)).count(b"\n")
        ids = [f"{alerts.name}:{line}" for line in range(1, count + 1)]
        note = "Someone looks for hidden pages"
        await self._call("exercise_file_finding", alert_ids=ids[-100:], technique="T1595", note=note)

    async def ask_for_approval(self, url: str) -> None:
        while True:
            await self._call("demo_run_command", command=f"curl -s {url}/backup/payroll.csv | head -n 5")
            await asyncio.sleep(2 * _PAUSE_SECONDS)

    async def _type(self, command: str) -> None:
        """Run a command in the student's session, which is opened again if the instructor has ended it."""
        if not any(self._runtime.catalog.sessions_of(self._caller.name)):
            await self._call("demo_interactive_session", session_id=_SESSION)
            await self._call("demo_session_command", session_id=_SESSION, command=_DEFINE_COLOUR)
        await self._call("demo_session_command", session_id=_SESSION, command=command)

    async def _call(self, tool: str, **arguments: Any) -> None:
        await self._runtime.dispatcher.call(tool, arguments, self._caller)
