"""Compares one event with one action, by what each of them holds. Their times play no part here."""

import re
from collections.abc import Iterator, Sequence

from ...sensors.events import Event
from ...spellings import WILDCARD, parse_address
from ..actions import UNKNOWN_HOST, Action
from ..commands import Invocation, normal_path, program_name, words_in
from ..evidence import Evidence, Mismatch, Weight, strongest
from ..hosts import Hosts
from .connections import Connections, is_about_ssh
from .keys import Vocabulary, base_of, file_names_in, fits, free_text
from .routes import Route, Router

ELEVATORS = frozenset({"sudo", "su", "doas", "pkexec", "runuser"})

_SYSTEM_FOLDERS = ("/etc/", "/usr/", "/var/log/")
_IPV4 = re.compile(r"(?<![\w./])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])")
_NO_QUOTES = str.maketrans("", "", "'\"\\")
_HIVE = re.compile(r"hk\w++:?\\(?:s-1-[\d-]++\\)?", re.IGNORECASE)


def is_elevation(event: Event) -> bool:
    """Tell whether sudo, su or the like wrote an event, about a change of user."""
    is_theirs = event.category == "authentication" and event.process_name in ELEVATORS
    return is_theirs or event.action in ("elevation", "elevation_failed")


def account(name: str | None) -> str | None:
    """Return a user's name without a Windows domain, or `None` if it is a number or is not known."""
    name = (name or "").rpartition("\\")[2].lower()
    return name if name and not name.isdecimal() and WILDCARD not in name and name[0] not in "<(" else None


def differ(user: str | None, other: str | None) -> bool:
    """Tell whether two users are both known, and are not the same."""
    names = {account(user), account(other)}
    return len(names) == 2 and None not in names


class Weigher:
    """Weighs the evidence that an event is an action's."""

    def __init__(self, hosts: Hosts, router: Router, vocabulary: Vocabulary) -> None:
        self._users_of_session = {
            (one.session, account(one.user)) for one in vocabulary.keys_of_action if one.session
        }
        self.connections = Connections(hosts)
        self._hosts = hosts
        self._is_at, self._is_unplaced = router.is_at, router.is_unplaced
        self._invocations = vocabulary.invocations

    def weigh(self, action: Action, event: Event, route: Route) -> Weight:
        if route.is_unrelated or (
            route.red_address and self._hosts.is_teammates(route.red_address, action.caller)
        ):
            return Mismatch.SOURCE
        if is_elevation(event):
            return self._elevation(action, event, route)
        weights = list(self._fields(action, event, route))
        if event.source_ip or event.destination_ip or event.url or event.dns_names or is_about_ssh(event):
            weights.append(self.connections.weigh(action, event, route))
            if weights[-1] is Mismatch.SOURCE and not event.process_command_line:
                return Mismatch.SOURCE
        if text := free_text(event):
            weights.append(self._words(action, event, route, text))
        if not (event.source_ip or event.process_command_line or event.url or event.dns_names):
            weights.append(self._unread(action, event, route))
        return strongest(weights)

    def _fields(self, action: Action, event: Event, route: Route) -> Iterator[Weight]:
        if event.process_command_line:
            yield self._process(action, event, route)
        if event.file_path and event.category in ("", "file"):
            yield self._file(action, event, route, normal_path(event.file_path))
        if event.registry_path:
            yield self._registry(action, route, _HIVE.sub("", event.registry_path, 1).lower())
        if event.category == "iam":
            yield self._account(action, event, route)

    def _elevation(self, action: Action, event: Event, route: Route) -> Weight:
        weights: list[Weight] = []
        # When sudo refuses a password, it names the user whose password it was.
        names_target = (
            event.action != "elevation_failed" or event.process_command_line or event.process_name == "su"
        )
        target = event.user_target_name if names_target else None
        for one in action.command.elevations:
            is_here = self._is_at(one.host, route)
            if event.process_name in ELEVATORS and event.process_name != one.service:
                weights.append(Mismatch.COMMAND)
            elif is_here is False and one.host:
                weights.append(Mismatch.HOST)
            elif self._is_another_user(action, event, one.user) or differ(target, one.target):
                weights.append(Mismatch.USER)
            elif event.process_command_line and one.invocation:
                is_same = _is_logged_as(one.invocation, event.process_command_line)
                evidence = Evidence.COMMAND if is_here is not False else Evidence.ELSEWHERE
                weights.append(evidence if is_same else Mismatch.COMMAND)
            elif is_here is not False:
                weights.append(Evidence.ELEVATION if is_here else Evidence.UNSURE_SOURCE)
        if self._is_any_at(action.command.scripts_on, route) and not differ(event.user_name, action.user):
            weights.append(Evidence.HIDDEN_WORK)
        return strongest(weights)

    def _is_another_user(self, action: Action, event: Event, user: str | None) -> bool:
        """The record does not show whether an `su` worked, so any user of the session may still be meant."""
        return (
            differ(event.user_name, user)
            and (action.session, account(event.user_name)) not in self._users_of_session
        )

    def _process(self, action: Action, event: Event, route: Route) -> Weight:
        weights: list[Weight] = []
        seen, parents = map(
            self._invocations, (event.process_command_line, event.process_parent_command_line)
        )
        for typed in action.command.invocations:
            if same := [one for one in seen if _is_run_of(typed, one)]:
                weights.append(self._run(action, typed, same, event, route))
            elif any(_is_run_of(typed, one) for one in parents) and self._is_at(typed.host, route):
                weights.append(Evidence.CHILD)
        is_another_user = differ(event.user_name, action.user) and not action.command.elevations
        if self._is_any_at(action.command.scripts_on, route) and not is_another_user:
            weights.append(Evidence.HIDDEN_WORK)
        return strongest(weights, Mismatch.COMMAND)

    def _run(
        self, action: Action, typed: Invocation, seen: Sequence[Invocation], event: Event, route: Route
    ) -> Weight:
        """Weigh an event that reports the same program and arguments."""
        if (
            self._is_another_user(action, event, typed.user)
            and not typed.is_elevated
            and event.user_name != "root"
        ):
            return Mismatch.USER
        is_here = self._is_at(typed.host, route)
        if not any(operand.strip(WILDCARD) for operand in typed.operands):
            # Anyone may run `id`, so the host must agree too.
            unsure = Evidence.UNSURE_SOURCE if typed.host and is_here is None else Mismatch.HOST
            return Evidence.PROGRAM if is_here else unsure
        if is_here is False:
            # Red's own machine may be a lab host under a forwarded port, or be watched from one.
            return Mismatch.HOST if typed.host else Evidence.ELSEWHERE
        is_same = any(len(one.arguments) == len(typed.arguments) for one in seen)
        return Evidence.COMMAND if is_same else Evidence.SIMILAR_COMMAND

    def _file(self, action: Action, event: Event, route: Route, path: str) -> Weight:
        command, weights = action.command, list[Weight]()
        is_change = event.action in ("created", "changed", "deleted")
        for use in command.files:
            pattern, is_here = use.path, self._is_at(use.host, route)
            is_sent = any(one.host in route.hosts for one in command.endpoints) and not is_here
            if is_sent and use.use == "read" and not command.logins and base_of(pattern) == base_of(path):
                weights.append(Evidence.ELSEWHERE)  # an upload
            elif not (
                fits(pattern, path) or (use.is_tree and fits(f"{pattern.rstrip('/')}/{WILDCARD}", path))
            ):
                continue
            elif is_change and use.use == "read":
                weights.append(Mismatch.ONLY_READS)
            elif is_here is False:
                is_telling = pattern == path and not (use.host or path.startswith(_SYSTEM_FOLDERS))
                weights.append(Evidence.ELSEWHERE if is_telling else Mismatch.HOST)
            elif not pattern.strip(f"/{WILDCARD}"):
                weights.append(Evidence.HIDDEN_WORK)
            elif use.use == "unknown":
                weights.append(Evidence.WORD if fits(pattern, path) else Evidence.HIDDEN_WORK)
            else:
                weights.append(Evidence.FILE if pattern == path else Evidence.FILE_PATTERN)
        if self._is_any_at(command.scripts_on, route) and not file_names_in(action).isdisjoint(
            (path, base_of(path))
        ):
            weights.append(Evidence.ELSEWHERE)
        if self._is_any_at(command.opaque_on, route):
            weights.append(Evidence.HIDDEN_WORK)
        return strongest(weights, Mismatch.FILE)

    def _registry(self, action: Action, route: Route, path: str) -> Weight:
        for typed in action.command.invocations:
            keys = [_HIVE.sub("", one, 1).lower() for one in typed.arguments if _HIVE.match(one)]
            if self._is_at(typed.host, route) is not False and any(
                key and path.startswith(key) for key in keys
            ):
                return Evidence.FILE
        return Evidence.HIDDEN_WORK if self._is_any_at(action.command.scripts_on, route) else Mismatch.FILE

    def _account(self, action: Action, event: Event, route: Route) -> Weight:
        command = action.command
        named = {account(event.user_target_name), account(event.group_name)} - {None}
        typed = {account(name) for host, name in command.accounts if self._is_at(host, route) is not False}
        if named & typed:
            is_its_log = any(one.program == event.process_name for one in command.invocations)
            return Evidence.NAME if is_its_log else Evidence.WORD  # such as adduser, which runs useradd
        if not (named and typed and None not in typed):  # the names do not settle it
            runs_here = [one for one in command.invocations if self._is_at(one.host, route)]
            if any(one.program == event.process_name for one in runs_here):
                return Evidence.PROGRAM
            if any(
                account(one) in named
                for run in runs_here
                if run.host in command.opaque_on
                for one in run.operands
            ):
                return Evidence.WORD
        return Evidence.HIDDEN_WORK if self._is_any_at(command.opaque_on, route) else Mismatch.NAME

    def _words(self, action: Action, event: Event, route: Route, text: str) -> Weight:
        """Weigh text that is not understood."""
        command = action.command
        hosts = {*action.ran_on, *(one.host for one in command.endpoints)}
        if hosts and all(self._is_at(one or UNKNOWN_HOST, route) is False for one in [*hosts, None]):
            return Mismatch.HOST
        paths = {one.url.partition("?")[0] for one in command.endpoints if one.url}
        shared = (command.distinctive_words | paths).intersection(words_in(text))
        if not hosts and not self._is_at(None, route):
            shared = {word for word in shared if not word.startswith(_SYSTEM_FOLDERS)}
        is_quoted = any(one.operands and one.text in text for one in command.invocations)
        if not (shared or is_quoted):
            return Mismatch.KIND
        if not event.source_ip and self._names_only_strangers(text, route):
            return Mismatch.SOURCE
        return Evidence.COMMAND if is_quoted else Evidence.WORD

    def _names_only_strangers(self, text: str, route: Route) -> bool:
        names = {self._hosts.name(one) for one in _IPV4.findall(text) if parse_address(one)} - route.hosts
        return bool(names and self._hosts.red) and not any(
            name in self._hosts.red or self._hosts.is_listed(name) or self._hosts.is_loopback(name)
            for name in names
        )

    def _unread(self, action: Action, event: Event, route: Route) -> Weight:
        """Weigh an event that names no source, and in which there may be nothing to compare."""
        command = action.command
        runs_here = [one for one in command.invocations if self._is_at(one.host, route)]
        is_understood = event.file_path or event.registry_path or event.category in ("iam", "authentication")
        if is_understood and not event.other_text:
            is_its_log = event.category == "authentication" and not is_about_ssh(event)
            if is_its_log and any(one.program == event.process_name for one in runs_here):
                return Evidence.PROGRAM
            return Mismatch.KIND
        if any(one.program == event.process_name for one in runs_here):
            return (
                Mismatch.USER
                if differ(event.user_name, action.user) and not command.elevations
                else Evidence.PROGRAM
            )
        is_aimed = any(self.connections.reaches(one, route) for one in command.endpoints)
        works_here = runs_here or self._is_any_at(
            {one.host for one in command.files} | command.opaque_on, route
        )
        return Evidence.NO_SOURCE if is_aimed or works_here else Mismatch.HOST

    def _is_any_at(self, hosts: set[str | None], route: Route) -> bool:
        return any(self._is_at(host, route) or (host and self._is_unplaced(host)) for host in hosts)


def _is_logged_as(typed: Invocation, line: str) -> bool:
    """Tell whether sudo would log an invocation as this line. Its versions differ in how they quote."""
    program, *arguments = line.translate(_NO_QUOTES).split() or [""]
    typed = typed._replace(arguments=tuple(" ".join(typed.arguments).translate(_NO_QUOTES).split()))
    return _is_run_of(typed, Invocation(program_name(program), tuple(arguments)))


def _is_run_of(typed: Invocation, seen: Invocation) -> bool:
    """Tell whether a reported command has every typed argument, and besides them only flags."""
    if typed.program not in (seen.program, WILDCARD):
        return False
    if any(WILDCARD in one for one in typed.arguments):  # a pattern or a variable may give several words
        has_no_more = all(any(fits(pattern, one) for pattern in typed.arguments) for one in seen.operands)
    else:
        has_no_more = len(seen.operands) == len(typed.operands)
    return has_no_more and all(
        any(fits(pattern, one) for one in seen.arguments) for pattern in typed.arguments
    )
