"""One thing that a caller did in a shell."""

from collections.abc import Hashable
from dataclasses import dataclass

from ..entries import Step
from .commands import UNKNOWN_HOST, Command


@dataclass(eq=False, slots=True, kw_only=True)
class Action:
    """A command that a caller ran, or a line that it typed. Times are seconds since the epoch."""

    call_id: str
    caller: str
    tool: str
    text: str
    command: Command
    start: float
    end: float
    may_run_until: float
    """Later than `end` if the work can outlast the call, as a background job does."""
    is_running: bool
    may_not_have_run: bool
    """Whether the call failed or was cancelled, with nothing to show that its command started."""
    exit_code: int | None
    ran_on: frozenset[str]
    """The machines other than red's own on which it runs, or is thought to."""
    step: Step | None
    is_in_exercise: bool
    """Whether it is red's and inside the exercise. No other is graded, but each explains its own alerts."""
    is_red: bool
    shell_host: str | None
    """The host of the shell that read it. It is `None` for red's own machine."""
    user: str | None
    session: Hashable | None
    executor: str
    """The kind of shell that read it, as far as the record shows."""
    may_be_forwarded: bool = False
    """Whether its shell, which is taken for red's own, may be on a lab host that is forwarded or unlisted."""
    is_secret: bool = False
    """Whether it is input that the record hides."""
    answers: "Action | None" = None
    """For secret input, or a word that is likely to be a password, the command that was in the foreground."""
    leaves: "Action | None" = None
    """For a typed `exit`, the action that started the shell which it ends."""

    @property
    def hosts(self) -> list[str]:
        """The machines that it is aimed at."""
        named = [one.host for one in self.command.endpoints if one.host]
        return list(dict.fromkeys(named or sorted(self.ran_on - {UNKNOWN_HOST})))
