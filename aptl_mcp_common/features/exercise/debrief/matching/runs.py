"""Compares an event about a program that ran, or a change of user, with one action."""

from ...sensors.events import Event
from ...spellings import WILDCARD
from .. import programs
from ..actions import Action
from ..commands import Elevation, Invocation
from ..evidence import Evidence, Mismatch, Weight, strongest
from .keys import Vocabulary, comparable, fits, split_line
from .routes import Route, Router
from .users import Users, differ

ELEVATORS = frozenset({"sudo", "su", "doas", "pkexec", "runuser"})

_TELLING_LENGTH = 8
"""A pattern with less text of its own than this also fits other people's commands."""
_WITHOUT_A_COMMAND = programs.SHELLS | {"csh", "tcsh", "list", "validate"}
"""What sudo logs for a shell, for `-l` and for `-v`."""


def is_elevation(event: Event) -> bool:
    """Tell whether sudo, su or the like wrote an event, about a change of user."""
    is_theirs = event.category == "authentication" and event.process_name in ELEVATORS
    return is_theirs or event.action in ("elevation", "elevation_failed")


class Runs:
    """Weighs what an event says about programs."""

    def __init__(self, router: Router, users: Users, vocabulary: Vocabulary) -> None:
        self._router = router
        self._users = users
        self._invocations = vocabulary.invocations

    def elevation(self, action: Action, event: Event, route: Route) -> Weight:
        weights = [self._elevation(action, one, event, route) for one in action.command.elevations]
        return strongest([*weights, self._by_script(action, event, route)])

    def process(self, action: Action, event: Event, route: Route) -> Weight:
        weights = [self._by_script(action, event, route)]
        seen = self._invocations(event.process_command_line)
        parents = self._invocations(event.process_parent_command_line)
        for typed in action.command.invocations:
            if same := [one for one in seen if _is_run_of(typed, one)]:
                weights.append(self._run(action, typed, same, event, route))
            elif any(_is_run_of(typed, one) for one in parents) and self._router.is_at(typed.host, route):
                weights.append(Evidence.CHILD)
        return strongest(weights, Mismatch.COMMAND)

    def _by_script(self, action: Action, event: Event, route: Route) -> Weight:
        runs_here = self._router.may_be_at(action.command.scripts_on, route)
        is_possible = runs_here and not self._users.is_stranger(action, event.user_name)
        return Evidence.HIDDEN_WORK if is_possible else Mismatch.KIND

    def _elevation(self, action: Action, typed: Elevation, event: Event, route: Route) -> Weight:
        is_here, line = self._router.is_at(typed.host, route), event.process_command_line
        # When sudo refuses a password, it names the user whose password it was.
        names_target = event.action != "elevation_failed" or line or event.process_name == "su"
        if event.process_name in ELEVATORS and event.process_name != typed.service:
            return Mismatch.COMMAND
        if is_here is False and not (line and typed.invocation and _may_be_forwarded(action, typed.host)):
            return Mismatch.HOST
        if self._users.is_another(action, event.user_name, typed.user):
            return Mismatch.USER
        if names_target and differ(event.user_target_name, typed.target):
            return Mismatch.USER
        if line and typed.invocation:
            if not _is_logged_as(typed.invocation, split_line(line)):
                return Mismatch.COMMAND
            return Evidence.ELSEWHERE if is_here is False else Evidence.COMMAND
        if line and split_line(line).program not in _WITHOUT_A_COMMAND:
            return Mismatch.COMMAND
        return Evidence.ELEVATION if is_here else Evidence.UNSURE_SOURCE

    def _run(
        self, action: Action, typed: Invocation, seen: list[Invocation], event: Event, route: Route
    ) -> Weight:
        """Weigh an event that reports the same program and arguments."""
        is_another_user = self._users.is_another(action, event.user_name, typed.user)
        if is_another_user and not typed.is_elevated and event.user_name != "root":
            return Mismatch.USER
        is_here, operands = self._router.is_at(typed.host, route), "".join(typed.operands)
        if not operands or (WILDCARD in operands and len(operands.replace(WILDCARD, "")) < _TELLING_LENGTH):
            # Anyone may run `id`, so the host must agree too.
            unsure = Evidence.UNSURE_SOURCE if typed.host and is_here is None else Mismatch.HOST
            return Evidence.PROGRAM if is_here else unsure
        if is_here is False:
            return Evidence.ELSEWHERE if _may_be_forwarded(action, typed.host) else Mismatch.HOST
        is_same = any(len(one.arguments) == len(typed.arguments) for one in seen)
        return Evidence.COMMAND if is_same else Evidence.SIMILAR_COMMAND


def _may_be_forwarded(action: Action, host: str | None) -> bool:
    return host is None and action.may_be_forwarded


def _is_logged_as(typed: Invocation, seen: Invocation) -> bool:
    """Tell whether sudo would log an invocation so. It adds flags only to a shell that it starts itself."""
    adds_flags = len(seen.arguments) > len(comparable(typed).arguments) and WILDCARD not in typed.text
    return _is_run_of(typed, seen) and not adds_flags


def _is_run_of(typed: Invocation, seen: Invocation) -> bool:
    """Tell whether a reported command has the typed arguments, and besides them only an alias's flags."""
    typed = comparable(typed)
    if typed.program not in (seen.program, WILDCARD):
        return False
    if WILDCARD in seen.text:  # the sensor left a part out
        return fits(seen.text.replace(f" {WILDCARD}", WILDCARD), typed.text)
    flags = [one for one in typed.arguments if one.startswith("-")]
    added = [
        one for one in seen.arguments if one.startswith("-") and not any(fits(flag, one) for flag in flags)
    ]
    if not typed.operands and any(not one.startswith("--") for one in added):
        return False  # the flags are all that tells `id` from `id -u`
    has_flags = all(any(fits(flag, one) for one in seen.arguments) for flag in flags)
    return has_flags and fits(" ".join(typed.operands), " ".join(seen.operands))
