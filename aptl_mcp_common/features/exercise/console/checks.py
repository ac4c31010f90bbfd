"""Finds out in the background whose target is down.

All viewers share the results, and nothing is checked while no page is open.
"""

import asyncio
import json
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aptl_mcp_common.blocks import checks_in
from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics import Check, Report, Watch, run_check
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.authenticator import Authenticator
from aptl_mcp_common.serving.access.grants import Grant
from aptl_mcp_common.serving.access.targets import check_own_targets, has_own, is_granted

from .builds import cancel
from .watches import Watches

REST_SECONDS = 30
MAX_TARGET_SECONDS = 120
MIN_SECONDS_BETWEEN_LOGINS = 10
MAX_FALSE_ALARMS = 3
"""How often a watch or a call may tell of a change that the check does not find, as each costs a login."""
_BEFORE_CONNECTING = "values", "variables", "name", "port", "program", "container"
_NOT_REACHED = re.compile(rb'"error":"(?:Cannot connect to |The connection to |[^" ]+ refused the login)')
_COMMAND_RAN = re.compile(rb'"caller":"([^"]+)"[^{]*?"target":"([^"]+)"[^{]*?"exit_code":\d')

Place = tuple[str | None, str]
"""The student whose own target it is, or `None` for a shared one, and its address."""


class Result(NamedTuple):
    """What a check found, and when it began."""

    time: float
    problem: str | None
    is_known: bool = True
    """It is false for a check that was given up, which shows nothing either way."""
    was_unseen: bool = False
    """Whether it reached no machine, so that it can be repeated without raising an alert."""
    watches: Mapping[Watch, bool] = {}
    """The watches on its machines, each with whether the check found its machine up."""
    is_watched: bool = False
    """Whether the watches would tell of any change, so that it still holds."""
    refused_at: frozenset[Place] = frozenset()
    """The machines that it reached and could not use."""


class TargetChecks:
    """Logs in to the students' targets, as `doctor` does.

    Sensors may see such a login, so only a target that cannot be reached is tried on a timer. Any other is
    tried again if an instructor asks, if its settings change, if its watch tells of a change, once a
    student's call could not reach it, or once a command has run on one that refused its check.
    """

    def __init__(self, runtime: Runtime, authenticator: Authenticator) -> None:
        self._runtime = runtime
        self._authenticator = authenticator
        self._results: dict[str, Result | None] = {}
        """`None` is for a student who has no target."""
        self._settings: dict[str, object] = {}
        self._doubted: set[str] = set()
        self._command_ran_at: dict[Place, float] = {}
        self._watches = Watches()
        self._false_alarms: Counter[str] = Counter()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        runtime.recorder.listeners.append(self._note_call)

    def results(self, students: Collection[str]) -> dict[str, Result | None]:
        """Return at once what is known of these students' targets, and start the checks that are due."""
        self._start([name for name in students if self._is_due(name)])
        checked = (self._results.get(name) for name in self._authenticator.grants)
        self._watches.follow(
            {watch: was_up for one in checked if one for watch, was_up in one.watches.items()}
        )
        return {name: self._as_of_now(name) for name in students if self._results.get(name, True)}

    def is_checking(self, students: Collection[str]) -> bool:
        return not self._tasks.keys().isdisjoint(students)

    def start(self, students: Collection[str]) -> None:
        """Check these students' targets at an instructor's request, and watch them again."""
        for name in students:
            del self._false_alarms[name]
        self._start(students)

    async def close(self) -> None:
        self._runtime.recorder.listeners.remove(self._note_call)
        await cancel(list(self._tasks.values()))
        await self._watches.close()

    def _start(self, students: Collection[str]) -> None:
        grants = self._authenticator.grants
        if chosen := {name: grants[name] for name in students if name not in self._tasks}:
            self._settings |= {name: self._settings_of(name) for name in chosen}
            self._tasks |= dict.fromkeys(chosen, in_background(self._check(chosen)))

    def _settings_of(self, name: str) -> object:
        grant = self._authenticator.grants[name]
        return grant.servers, grant.values, grant.env_file, self._authenticator.values_of(name)

    def _as_of_now(self, name: str) -> Result | None:
        result = self._results.get(name)
        if not (result and result.is_watched):
            return result
        if self._has_changed(result):
            return result._replace(is_watched=False)
        return result._replace(
            time=min(self._watches.confirmed_at.get(one, result.time) for one in result.watches)
        )

    def _has_changed(self, result: Result) -> bool:
        has_recovered = any(self._command_ran_at.get(one, 0) > result.time for one in result.refused_at)
        return has_recovered or not self._watches.changed.isdisjoint(result.watches)

    def _note_call(self, line: bytes) -> None:
        if _NOT_REACHED.search(line):
            self._doubted.add(json.loads(line)["caller"])
        elif ran := _COMMAND_RAN.search(line):
            for owner in None, ran[1].decode():
                self._command_ran_at[owner, ran[2].decode()] = time.time()

    def _is_due(self, name: str) -> bool:
        if self._settings.get(name) != self._settings_of(name):
            self._results.pop(name, None)
            del self._false_alarms[name]
            return True
        if not (result := self._results.get(name)):
            return False
        age = time.time() - result.time
        if result.was_unseen:
            return age > REST_SECONDS
        is_doubted = self._has_changed(result) or (name in self._doubted and not result.problem)
        return is_doubted and age > MIN_SECONDS_BETWEEN_LOGINS

    async def _check(self, grants: Mapping[str, Grant]) -> None:
        began = time.time()
        results: dict[str, Result | None] = dict.fromkeys(
            grants, Result(began, "Its check did not finish.", is_known=False)
        )
        try:
            with suppress(TimeoutError):
                reports = await asyncio.wait_for(self._reports(grants), MAX_TARGET_SECONDS)
                results = {name: _result_of(reports[name], began) for name in grants}
        finally:
            for name, result in results.items():
                self._keep(name, result)
            self._doubted -= grants.keys()
            self._tasks = {name: task for name, task in self._tasks.items() if name not in grants}

    def _keep(self, name: str, result: Result | None) -> None:
        before = self._results.get(name)
        if result and before and self._has_changed(before) and result.problem == before.problem:
            self._false_alarms[name] += 1
        if result and self._false_alarms[name] >= MAX_FALSE_ALARMS:
            result = result._replace(watches={}, is_watched=False, refused_at=frozenset())
        self._results[name] = result

    async def _reports(self, grants: Mapping[str, Grant]) -> dict[str, list[Report]]:
        """Return each student's reports. A target that several of them share is tried once."""
        file, drafts = self._authenticator.file, self._runtime.drafts
        assert file, "students come from an access file"
        reports: dict[str, list[Report]] = {name: [] for name in grants}

        async def check_own() -> None:
            for report in await check_own_targets(drafts, grants, file):
                reports[str(report.caller)].append(report)

        async def check_shared(config: Config, draft: Draft | None, check: Check) -> None:
            if users := [name for name, one in grants.items() if _shares(one, config, draft, check, file)]:
                with config.secrets.activate(), config.variable_secrets.activate():
                    report = await run_check(check, config.server.name, None)
                for name in users:
                    reports[name].append(report)

        shared = [
            check_shared(config, drafts.get(config.server.name), check)
            for config in self._runtime.catalog.configs
            for check in (checks_in(config) if config.containers else ())
            if check.block.startswith("containers.")
        ]
        await asyncio.gather(check_own(), *shared)
        return reports


def _shares(grant: Grant, config: Config, draft: Draft | None, check: Check, access_file: Path) -> bool:
    if not draft:  # a config that was given ready-made is the same for everyone
        return not {"*", config.server.name}.isdisjoint(grant.servers)
    return is_granted(grant, draft) and not has_own(grant, draft, check.block, access_file)


def _result_of(reports: Sequence[Report], began: float) -> Result | None:
    failures = [
        f"At {report.address or report.target}, the {step.step} check failed. {step.detail}"
        for report in reports
        for step in report.steps
        if step.status == "failed"
    ]
    if not (reports := [one for one in reports if any(step.status != "skipped" for step in one.steps)]):
        return None
    result = Result(began, " ".join(failures) or None)
    if all(map(_was_not_reached, reports)):
        return result._replace(was_unseen=True)
    watches = {one.watch: one.ok for one in reports if one.watch and (one.ok or _was_not_reached(one))}
    refused_at = frozenset(
        (one.caller, one.address) for one in reports if not (one.ok or _was_not_reached(one))
    )
    return result._replace(watches=watches, is_watched=len(watches) == len(reports), refused_at=refused_at)


def _was_not_reached(report: Report) -> bool:
    last = report.steps[-1]
    was_entered = last.step == "container" and not last.detail.startswith("Cannot connect to ")
    return not report.ok and last.step in _BEFORE_CONNECTING and not was_entered
