"""Runs `doctor`'s checks on the targets that callers have of their own, side by side."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path

from ...blocks import checks_in
from ...config.loading import Draft
from ...config.models import Config
from ...config.shipped import shipped_configs
from ...diagnostics import Check, Report, Step, run_check
from ...errors import AptlError
from .grants import Grant
from .values import env_file_path, own_values, require_no_secret

MAX_CHECKS = 64
MAX_LOGINS_AT_ONE_PORT = 8
"""By default, sshd starts to drop connections once ten have not yet logged in."""


async def check_own_targets(
    drafts: Mapping[str, Draft], grants: Mapping[str, Grant], access_file: Path
) -> list[Report]:
    """Return a report, with its `caller`, for each block of a config that a caller's own values change.

    `drafts` are the configs, by what the reports call them. Each check logs in, which sensors may see.
    """
    checker = _Checker(access_file)
    checking = [
        checker.check(name, grant, target, draft)
        for name, grant in grants.items()
        for target, draft in drafts.items()
        if (grant.values or grant.env_file) and is_granted(grant, draft)
    ]
    return [report for reports in await asyncio.gather(*checking) for report in reports]


def is_granted(grant: Grant, draft: Draft) -> bool:
    """Tell whether a caller may use a config, which must be valid."""
    short = (name for name, path in shipped_configs().items() if str(path) == draft.label)
    return not {"*", draft.document["server"]["name"], *short}.isdisjoint(grant.servers)


def has_own(grant: Grant, draft: Draft, block: str, access_file: Path) -> bool:
    """Tell whether a caller does without the shared target of a block, such as `containers.kali`."""
    try:
        return not _values_of(grant, access_file).keys().isdisjoint(draft.variables_at(block))
    except AptlError:  # its calls are refused
        return True


def _values_of(grant: Grant, access_file: Path) -> dict[str, str]:
    return own_values(grant.values, env_file_path(grant.env_file, access_file) if grant.env_file else None)


class _Checker:
    """Checks callers' targets, and one that several callers share only once."""

    def __init__(self, access_file: Path) -> None:
        self._access_file = access_file
        self._running: dict[Hashable, asyncio.Task[Report]] = {}
        self._slots = asyncio.Semaphore(MAX_CHECKS)
        self._slots_at = defaultdict[Hashable, asyncio.Semaphore](
            lambda: asyncio.Semaphore(MAX_LOGINS_AT_ONE_PORT)
        )

    async def check(self, caller: str, grant: Grant, target: str, draft: Draft) -> list[Report]:
        try:
            values = _values_of(grant, self._access_file)
            if values.keys().isdisjoint(draft.variables):
                return []
            config = draft.with_values(values).validate()
            require_no_secret(grant.values, values, [draft])
            checks = list(checks_in(config))
        except AptlError as error:
            detail = f"{error}\nThe server refuses the calls of {caller} until this is mended."
            return [Report(target, "", steps=[Step("values", "failed", detail)], caller=caller)]
        running = []
        for check in checks:
            if own := tuple(
                (name, values[name]) for name in draft.variables_at(check.block) if name in values
            ):
                if (key := (target, check.block, own)) not in self._running:
                    self._running[key] = asyncio.create_task(self._run(check, target, draft, config))
                running.append(self._running[key])
        return [_of_caller(report, caller, grant, values) for report in await asyncio.gather(*running)]

    async def _run(self, check: Check, target: str, draft: Draft, config: Config) -> Report:
        container = config.containers.get(check.block.removeprefix("containers."))
        login = container and (container.jump_host or container)
        port = (login.container_ip, login.ssh_port) if login else check.block
        async with self._slots_at[port], self._slots:
            with config.secrets.activate(), config.variable_secrets.activate():
                return await run_check(check, target, draft.variables_at)


def _of_caller(report: Report, caller: str, grant: Grant, values: Mapping[str, str]) -> Report:
    """Return a copy of a report in which a failure says where the caller's own value is set."""

    def with_remedy(step: Step) -> Step:
        if step.status != "failed":
            return step
        own = [name for name in step.variables if name in values] or list(values)
        places = {"the roster" if name in grant.values else str(grant.env_file) for name in own}
        where = " or ".join(sorted(places))
        remedy = f"Start or mend the target of {caller}, or correct {', '.join(own)} in {where}."
        return replace(step, detail=f"{step.detail}\n{remedy}")

    return replace(report, caller=caller, steps=[*map(with_remedy, report.steps)])
