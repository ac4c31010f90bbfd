"""Runs the checks of every block of some configs, all at the same time."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from . import plugins
from .blocks import checks_in
from .diagnostics import Check, Report, Step, run_check
from .dispatch.catalog import Catalog
from .errors import AptlError
from .lab import current_lab


def checks_of(variables: Mapping[str, str]) -> dict[str, Sequence[Check]]:
    """Return the checks of the services that variables name, with no config, under each feature's name."""
    found = {hook.name: list(hook.load()(variables)) for hook in plugins.ours("checks")}
    return {name: checks for name, checks in found.items() if checks}


async def run_checks(
    targets: Sequence[str],
    env_file: str | None,
    checks: Mapping[str, Sequence[Check]],
    is_used: Callable[[str, str], bool] = lambda target, block: True,
) -> list[Report]:
    """Return a report for each used machine, service and store of the configs, and for `checks_of`."""
    checking = [_check_config(target, env_file, is_used) for target in targets]
    reports = await asyncio.gather(*checking, _check_without_config(checks))
    return list(chain.from_iterable(reports))


async def _check_config(
    target: str, env_file: str | None, is_used: Callable[[str, str], bool]
) -> list[Report]:
    try:
        draft = current_lab().read_config(target, env_file)
        config = draft.load()
        Catalog([config])
        checks = [check for check in checks_in(config) if is_used(target, check.block)]
    except AptlError as error:
        return [Report(target, "", steps=[Step("config", "failed", str(error))])]
    with config.secrets.activate(), config.variable_secrets.activate():
        return await asyncio.gather(*(run_check(check, target, draft.variables_at) for check in checks))


async def _check_without_config(checks: Mapping[str, Sequence[Check]]) -> list[Report]:
    return await asyncio.gather(*(run_check(check, name, None) for name in checks for check in checks[name]))
