"""Compares an event that is not understood, or that names no source, with one action."""

from ...sensors.events import Event
from ..actions import UNKNOWN_HOST, Action
from ..commands import words_in
from ..evidence import Evidence, Mismatch, Weight
from .changes import SYSTEM_FOLDERS
from .connections import Connections, is_about_ssh
from .keys import Vocabulary, program_of
from .routes import Route, Router
from .users import Users

_UNDERSTOOD = ("iam", "authentication", "file", "registry")


class Texts:
    """Weighs free text, and the mere fact that an event is about an action's host."""

    def __init__(
        self, router: Router, users: Users, vocabulary: Vocabulary, connections: Connections
    ) -> None:
        self._router = router
        self._users = users
        self._vocabulary = vocabulary
        self._reaches = connections.reaches

    def words(self, action: Action, route: Route, text: str) -> Weight:
        command, is_at = action.command, self._router.is_at
        mentioned = self._vocabulary.mentions(text)
        is_aimed = mentioned.has_red and any(one.host in mentioned.hosts for one in command.endpoints)
        hosts = {*action.ran_on, *(one.host or UNKNOWN_HOST for one in command.endpoints)}
        is_own_too = action.may_be_forwarded and not hosts
        if not (is_aimed or is_own_too) and all(is_at(one, route) is False for one in (*hosts, None)):
            return Mismatch.HOST
        paths = {one.url.partition("?")[0] for one in command.endpoints if one.url}
        shared = (command.distinctive_words | paths).intersection(words_in(text))
        if any(one.operands and one.text in text for one in command.invocations):
            return Evidence.COMMAND
        written = {one.path for one in command.files if one.host and one.use == "write"}
        if any(word in written or not word.startswith(SYSTEM_FOLDERS) for word in shared):
            return Evidence.WORD
        return Evidence.UNSURE_SOURCE if is_aimed else Mismatch.KIND

    def presence(self, action: Action, event: Event, route: Route) -> Weight:
        """Weigh an event in which there is nothing to compare but its host, program and user."""
        command, router = action.command, self._router
        runs_here = [one for one in command.invocations if router.is_at(one.host, route)]
        is_its_log = any(one.program == program_of(event) for one in runs_here) and not is_about_ssh(event)
        is_aimed = any(self._reaches(one, route) for one in command.endpoints)
        if event.action.endswith("_failed"):  # a helper, such as unix_chkpwd, does not say for whom it works
            is_asked = any(
                self._reaches(one, route) and not one.requests_only_url for one in command.endpoints
            )
            if is_asked or any(router.is_at(one.host, route) for one in command.elevations):
                return Evidence.NO_SOURCE
        if event.category in _UNDERSTOOD and not event.other_text:
            return Evidence.PROGRAM if is_its_log and event.category == "authentication" else Mismatch.KIND
        if is_its_log:
            return Mismatch.USER if self._users.is_stranger(action, event.user_name) else Evidence.PROGRAM
        if (
            event.category == "process"
            and event.process_name
            and not router.may_be_at(command.scripts_on, route)
        ):
            return Mismatch.COMMAND
        works_here = runs_here or router.may_be_at(
            {one.host for one in command.files} | command.opaque_on, route
        )
        return Evidence.NO_SOURCE if is_aimed or works_here else Mismatch.HOST
