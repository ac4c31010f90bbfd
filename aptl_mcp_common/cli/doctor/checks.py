"""Examines every machine and service of some configs, side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ...config.loading import Draft
from ...config.models import Config
from ...dispatch.catalog import Catalog
from ...errors import ConfigError
from .containers import examine_container
from .intel import examine_knowledge, examine_registry
from .report import Report, StepFailedError
from .services import examine_service, routes_of

Examination = Callable[[Report], Awaitable[None]]


async def examine(targets: Sequence[str], env_file: str | None) -> list[Report]:
    reports = await asyncio.gather(*(_examine_target(target, env_file) for target in targets))
    return list(chain.from_iterable(reports))


async def _examine_target(target: str, env_file: str | None) -> list[Report]:
    try:
        draft = Draft.read(target, env_file)
        config = draft.load()
        Catalog([config])
    except ConfigError as error:
        return [Report(target, "", steps=[StepFailedError("config", str(error), None).step])]
    return await asyncio.gather(*(_until_a_failure(draft, *one) for one in _examinations(target, config)))


def _examinations(target: str, config: Config) -> Iterator[tuple[Report, Examination]]:
    for name, container in config.served_containers.items():
        yield Report(target, f"containers.{name}"), partial(examine_container, container=container)
    for route in routes_of(config):
        yield Report(target, route.block), partial(examine_service, config=config, route=route)
    if config.knowledge:
        yield Report(target, "knowledge"), partial(examine_knowledge, block=config.knowledge)
    if config.registry:
        yield Report(target, "registry"), partial(examine_registry, block=config.registry)


async def _until_a_failure(draft: Draft, report: Report, examination: Examination) -> Report:
    try:
        await examination(report)
    except StepFailedError as failure:
        step = failure.step
        if step.config_key and step.step != "variables":  # which names its own
            step = replace(step, variables=draft.variables_at(step.config_key))
        report.steps.append(step)
    return report
