"""Compares an event about a file, a registry key or an account with one action."""

import re
from itertools import pairwise

from ...sensors.events import Event
from ...spellings import WILDCARD
from .. import programs
from ..actions import Action
from ..commands import FileUse, Invocation, real_path
from ..evidence import Evidence, Mismatch, Weight, strongest
from .keys import base_of, file_names_in, fits, program_of, registry_key
from .routes import Route, Router
from .users import Users, account

SYSTEM_FOLDERS = ("/etc/", "/usr/", "/var/log/")
"""Every machine has their files, so such a path says little about who is meant."""

_CANNOT_CAUSE = {"create": {"deleted"}, "change": {"created", "deleted"}, "delete": {"created"}}
_HOME = re.compile(r"/home/([^/]+)/")
_REGISTRY_READERS = ("query", "export", "save", "compare")
_VALUE_FLAGS = ("/v", "-name")


class Changes:
    """Weighs what an event says about the things on a host."""

    def __init__(self, router: Router, users: Users) -> None:
        self._router = router
        self._users = users

    def file(self, action: Action, event: Event, route: Route) -> Weight:
        command, path = action.command, real_path(event.file_path or "")
        if self._users.is_stranger(action, event.user_name) and not command.endpoints:
            return Mismatch.USER
        is_opaque = self._router.may_be_at(command.opaque_on, route)
        openers = {None, *programs.SHELLS, *(one.program for one in command.invocations)}
        if not (_is_change(event) or is_opaque or command.logins or program_of(event) in openers):
            return Mismatch.COMMAND
        weights = [self._use(action, one, event, route, path) for one in command.files]
        if self._router.may_be_at(command.scripts_on, route) and file_names_in(action) & {
            path,
            base_of(path),
        }:
            weights.append(Evidence.ELSEWHERE)
        return strongest([*weights, Evidence.HIDDEN_WORK if is_opaque else Mismatch.FILE])

    def registry(self, action: Action, event: Event, route: Route) -> Weight:
        path = registry_key(event.registry_path or "") or ""
        runs = [one for one in action.command.invocations if self._router.is_at(one.host, route) is not False]
        if weights := [
            _key_weight(one, key, path)
            for one in runs
            for word in one.arguments
            if (key := registry_key(word))
        ]:
            return strongest(weights)
        return (
            Evidence.HIDDEN_WORK if self._router.may_be_at(action.command.opaque_on, route) else Mismatch.FILE
        )

    def account(self, action: Action, event: Event, route: Route) -> Weight:
        command, is_at = action.command, self._router.is_at
        named = {account(event.user_target_name), account(event.group_name)} - {None}
        typed = {account(name) for host, name in command.accounts if is_at(host, route) is not False}
        runs_here = [one for one in command.invocations if is_at(one.host, route) is not False]
        is_its_log = any(one.program == program_of(event) for one in runs_here)
        if named & typed:
            return Evidence.NAME if is_its_log else Evidence.WORD  # such as adduser, which runs useradd
        if named and typed and None not in typed:
            return Mismatch.NAME
        if is_its_log:
            return Evidence.PROGRAM
        if not self._router.may_be_at(command.opaque_on, route):
            return Mismatch.NAME
        is_named = any(account(word) in named for one in runs_here for word in one.operands)
        return Evidence.WORD if is_named else Evidence.HIDDEN_WORK

    def _use(self, action: Action, use: FileUse, event: Event, route: Route, path: str) -> Weight:
        command, is_here = action.command, self._router.is_at(use.host, route)
        is_sent = not (is_here or command.logins) and any(
            one.host in route.hosts for one in command.endpoints
        )
        if is_sent and use.use == "read" and base_of(use.path) == base_of(path):
            return Evidence.ELSEWHERE  # an upload
        if not (fits(use.path, path) or (use.is_tree and fits(f"{use.path.rstrip('/')}/{WILDCARD}", path))):
            return Mismatch.KIND
        if _is_change(event) and use.use == "read":
            return Mismatch.ONLY_READS
        if event.action in _CANNOT_CAUSE.get(use.change, ()):
            return Mismatch.CHANGE
        if is_here is False:
            if use.host or use.path != path or not action.may_be_forwarded:
                return Mismatch.HOST
            return Evidence.UNSURE_SOURCE if path.startswith(SYSTEM_FOLDERS) else Evidence.ELSEWHERE
        if not use.path.strip(f"/{WILDCARD}") or (use.use == "unknown" and not fits(use.path, path)):
            return Evidence.HIDDEN_WORK
        if use.path == path:
            return _by_unknown_program(action, event) if use.use == "unknown" else Evidence.FILE
        is_deeper = not (use.is_tree or use.path.startswith(WILDCARD)) and path.count("/") > use.path.count(
            "/"
        )
        home = _HOME.match(path) if use.path.startswith(WILDCARD) else None
        is_found = any(one.program == "find" for one in command.invocations)
        if (is_deeper and not is_found) or (home and self._users.is_stranger(action, home[1])):
            return Evidence.HIDDEN_WORK  # a variable may lead there, but `*` and `~` do not
        # A name whose folder is not known says as much as a word, if it is a distinctive one.
        is_distinctive = use.path.startswith(WILDCARD) and base_of(path) in command.distinctive_words
        if is_distinctive:
            return Evidence.WORD
        # A short name in the folder where a user's shell starts, which is seldom anywhere but in a home.
        is_short = use.path == f"{WILDCARD}/{base_of(path)}"
        is_away = action.user and not (home or f"/{action.user}/".lower() in path.lower())
        return Evidence.HIDDEN_WORK if is_short and is_away else Evidence.FILE_PATTERN


def _by_unknown_program(action: Action, event: Event) -> Evidence:
    """Weigh an event about a file that an unknown program names. It may only read one that was there."""
    is_its_own = any(one.program == program_of(event) for one in action.command.invocations)
    is_sure = is_its_own or event.action == "created" or not _is_change(event)
    return Evidence.ELSEWHERE if is_sure else Evidence.HIDDEN_WORK


def _is_change(event: Event) -> bool:
    """A sensor that reports a file, but no program that opened it, watches for changes."""
    return event.action in ("created", "changed", "deleted") or not (event.action or event.process_name)


def _key_weight(run: Invocation, key: str, path: str) -> Weight:
    words = [one.lower() for one in run.arguments]
    if not f"{path}\\".startswith(f"{key}\\"):
        return Mismatch.FILE
    if run.program.startswith("get-") or words[0] in _REGISTRY_READERS:
        return Mismatch.ONLY_READS
    value = next((after for flag, after in pairwise(words) if flag in _VALUE_FLAGS), None)
    return (
        Mismatch.FILE if value and path != key and not path.startswith(f"{key}\\{value}") else Evidence.FILE
    )
