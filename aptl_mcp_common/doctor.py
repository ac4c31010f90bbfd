"""Runs the checks of every block of some configs, all at the same time."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import chain

from . import plugins
from .blocks import checks_in
from .config.loading import Draft
from .diagnostics import Check, Report, Step
from .dispatch.catalog import Catalog
from .errors import AptlError, StepFailedError
from .lab import current_lab


def checks_of(variables: Mapping[str, str]) -> dict[str, Sequence[Check]]:
    """Return the checks of the services that variables name, with no config, under each feature's name."""
    found = {hook.name: list(hook.load()(variables)) for hook in plugins.ours("checks")}
    return {name: checks for name, checks in found.items() if checks}


async def run_checks(
    targets: Sequence[str], env_file: str | None, checks: Mapping[str, Sequence[Check]]
) -> list[Report]:
    """Return a report for each machine, service and store of the configs, and for `checks_of`."""
    checking = [_check_config(target, env_file) for target in targets]
    reports = await asyncio.gather(*checking, _check_without_config(checks))
    return list(chain.from_iterable(reports))


async def _check_config(target: str, env_file: str | None) -> list[Report]:
    try:
        draft = current_lab().read_config(target, env_file)
        config = draft.load()
        Catalog([config])
        checks = list(checks_in(config))
    except AptlError as error:
        return [Report(target, "", steps=[Step("config", "failed", str(error))])]
    with config.secrets.activate(), config.variable_secrets.activate():
        return await asyncio.gather(*(_run(check, target, draft) for check in checks))


async def _check_without_config(checks: Mapping[str, Sequence[Check]]) -> list[Report]:
    return await asyncio.gather(*(_run(check, name, None) for name in checks for check in checks[name]))


async def _run(check: Check, target: str, draft: Draft | None) -> Report:
    report = Report(target, check.block)
    try:
        await check.run(report)
    except StepFailedError as failure:
        key = failure.config_key
        # The message of the variables step already names the variables.
        variables = draft.variables_at(key) if draft and key and failure.step != "variables" else []
        report.steps.append(Step(failure.step, "failed", str(failure), key, variables))
    except AptlError as error:
        report.steps.append(Step("check", "failed", str(error)))
    return report
