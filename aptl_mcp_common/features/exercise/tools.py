"""The tools that `serve --exercise` adds. Each team has its own, and no reply tells of the other team."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from aptl_mcp_common.errors import ConfigError, ToolError
from aptl_mcp_common.files.watching import FileWatch
from aptl_mcp_common.logs import logger
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.toolset import RoleToolset, Server

from .blue_tools import blue_tools
from .entries import STEP_TOOL, TOOL_PREFIX, Step
from .file import load_exercise
from .model import Exercise, TeamName

_BRIEFING = "briefing"
_STEP = STEP_TOOL.removeprefix(f"{TOOL_PREFIX}_")
_INSTRUCTIONS = "You are taking part in an exercise. Read your team's briefing first."


@dataclass(frozen=True)
class ExerciseWithAlerts:
    """The path of an exercise file, with what `--alerts` and `--map` add to the sources of its debrief."""

    path: str | PathLike[str]
    alert_files: Sequence[Path] = ()
    maps: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return fspath(self.path)


class ServedExercise(RoleToolset):
    """The teams' tools, which follow an exercise file. While it cannot be used, its last good state holds.

    Raises:
        ConfigError: The file cannot be used at the start.
    """

    def __init__(self, file: str | PathLike[str]) -> None:
        path = Path(file)
        self._given = file if isinstance(file, ExerciseWithAlerts) else ExerciseWithAlerts(file)
        self._watch = FileWatch(path.absolute())
        self._watch.changed()
        self._exercise = load_exercise(path)
        self.problem: str | None = None
        """Why the file, as it is now, cannot be used."""
        blue = blue_tools(self.current, self.require_running)
        self._tools_of_team = {"red": {_BRIEFING, _STEP}, "blue": {_BRIEFING, *(one.name for one in blue)}}
        super().__init__([*_tools(self), *blue], _INSTRUCTIONS, server=Server(TOOL_PREFIX, TOOL_PREFIX))

    @classmethod
    def of(cls, runtime: Runtime) -> Self | None:
        """Return the exercise that the runtime serves, if it serves one."""
        return next((role for role in runtime.catalog.roles if isinstance(role, cls)), None)

    @property
    def path(self) -> Path:
        return self._watch.path

    def current(self) -> Exercise:
        """Return the exercise. Its file is read again if it has changed."""
        if self._watch.changed():
            try:
                self._exercise, self.problem = load_exercise(self.path), None
            except ConfigError as error:
                self.problem = str(error)
                logger.error("The exercise stays as it was until its file is fixed. %s", error)
        return self._exercise

    def team_of(self, caller: str) -> TeamName | None:
        """Return the caller's team, or `None` if it is on neither team or on both."""
        teams = self.current().teams_of(caller)
        return teams[0] if len(teams) == 1 else None

    def admit(self, caller: str) -> None:
        """Raise `ToolError` for a caller that is on both teams, since its calls could not be graded."""
        if len(self.current().teams_of(caller)) > 1:
            raise ToolError(
                f"The caller {caller} matches both teams of the exercise, so it is refused. "
                "The instructor must change red.callers or blue.callers in the exercise file."
            )

    def check_only_caller(self, caller: str) -> None:
        """Raise `ConfigError` if a server's one caller is on both teams, and warn if it is on neither."""
        try:
            self.admit(caller)
        except ToolError as error:
            raise ConfigError(str(error)) from None
        if not self.team_of(caller):
            logger.warning("The caller %s is on neither team of the exercise. Name it with --caller.", caller)

    def require_running(self) -> None:
        """Raise `ToolError` outside the exercise's times, as the debrief would not see what was written."""
        exercise, now = self.current(), datetime.now(UTC)
        if exercise.end and exercise.record_heads:  # the clock may have been set back since the stop
            now = max(now, exercise.record_heads.until)
        if exercise.start and now < exercise.start:
            raise ToolError(f"The exercise starts at {exercise.start:%Y-%m-%dT%H:%M:%SZ}. Nothing was noted.")
        if exercise.end and now >= exercise.end:
            raise ToolError("The exercise has ended. Nothing was noted.")

    def is_offered(self, tool: str, caller: str) -> bool:
        team = self.team_of(caller)
        return bool(team and tool in self._tools_of_team[team])

    def instructor_tools(self, runtime: Runtime, roster: Callable[[], list[str]]) -> list[Tool]:
        """Return the tools that the exercise gives to instructors. `roster` returns the students' names."""
        from .debrief_tool import debrief_tool  # most servers have no instructor

        given = self._given
        return [debrief_tool(self.current, runtime.catalog.configs, roster, given.alert_files, given.maps)]


def _tools(served: ServedExercise) -> list[Tool]:
    """Return the briefing, and red's tool.

    A step is kept only as the line of its call. So its tool counts as read-only, and its reply is withheld
    if that line cannot be written.
    """

    async def briefing(arguments: object, context: CallContext) -> Reply:
        exercise, team_name = served.current(), served.team_of(context.caller)
        if not (team := team_name and getattr(exercise, team_name)):
            raise ToolError("You are no longer on a team of the exercise.")
        times = exercise.model_dump(mode="json", include={"start", "end"})
        return {"exercise": exercise.name, "team": team_name, **times, "briefing": team.briefing}

    async def set_step(step: Step, context: CallContext) -> Reply:
        served.require_running()
        return {"step": step.model_dump(exclude_none=True)}

    return [
        Tool(
            _BRIEFING,
            "Read your team's briefing, and when the exercise starts and ends.",
            briefing,
            read_only=True,
            open_world=False,
        ),
        Tool(
            _STEP,
            "Say what you are about to do. It labels your commands in the debrief, until your next step.",
            set_step,
            arguments=Step,
            read_only=True,
            open_world=False,
        ),
    ]
